#pragma once

// The output shapes that a preset accepts.

#include <span>
#include <vector>

#include "foveal/yolo_preset.h"
#include "ops/call.h"

namespace foveal::yolo {

using Outputs = std::span<const ConstView>;

enum class Form {
  Export,         ///< Rank 3: rows of boxes and scores. The only form for a task.
  Suppressed,     ///< PaddleDetection's [K, 6] and counts.
  Heads,          ///< One raw head per stride.
  HeadsByAnchor,  ///< The same, as YOLOv5 reshapes them: [N, A, H, W, 5 + C].
  SeparateHeads,  ///< A box head and a class head per stride.
};

/// The row count of Ultralytics' end-to-end and RT-DETR exports. No grid has that many cells.
inline constexpr int64_t kUsualQueries = 300;

/// Floats, except for PaddleDetection's counts.
inline DTypeSet types_of_output(Outputs outputs, size_t index) {
  return index == 1 && outputs[index].rank() == 1 ? kIndexTypes : kFloatTypes;
}

/// Checks one output as an input of the call. Counts may be on the host whatever its device.
void check_output(Call& call, Outputs outputs, size_t index, DTypeSet dtypes);

// Below, `outputs` holds at least one valid view, and `input` is the network's input size.

/// Whether they are rows and the prototypes of masks, in either order.
bool has_prototypes(Outputs outputs);

/// The first output, or the second if the first holds prototypes.
inline const ConstView& rows_of(Outputs outputs) {
  return outputs[has_prototypes(outputs) && outputs[0].rank() == 4 ? 1 : 0];
}

/// Requires has_prototypes().
inline const ConstView& prototypes_of(Outputs outputs) {
  return outputs[outputs[0].rank() == 4 ? 0 : 1];
}

/// The preset's head. For Head::YoloV10, whichever of its two is closer to the outputs.
Head head_of(Outputs outputs, const Preset& preset);

/// The closest form, judged only by the number of outputs and their rank.
Form form_of(Outputs outputs, const Preset& preset);

/// The shapes of that form. `rows` applies to exports whose row count is free.
std::vector<Dims> expected_shapes(Outputs outputs, const Preset& preset, Size2d input,
                                  int64_t rows);

bool fits(Outputs outputs, const Preset& preset, Size2d input, int64_t rows = kAnySize);

/// The row count of an export that has every grid cell, or kAnySize for a preset without strides.
int64_t whole_rows(const Preset& preset, Size2d input);

/// The side of the square input that has this many cells at strides 8, 16 and 32, or 0.
int64_t square_side_with(int64_t cells);

inline Size2d grid_size(Size2d input, int64_t stride) {
  return {ceil_div(input.height, stride), ceil_div(input.width, stride)};
}

/// The index of `preset.strides[level]` among the raw heads, which come by ascending stride.
size_t head_position(const Preset& preset, size_t level);

}  // namespace foveal::yolo
