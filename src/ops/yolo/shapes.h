#pragma once

// The output shapes that a preset accepts.

#include <span>
#include <vector>

#include "foveal/yolo_preset.h"
#include "ops/call.h"

namespace foveal::yolo {

using Outputs = std::span<const ConstView>;

enum class Form {
  Export,         ///< Rank 3: rows of boxes and scores.
  Suppressed,     ///< PaddleDetection's [K, 6] and counts.
  Heads,          ///< One raw head per stride.
  HeadsByAnchor,  ///< The same, as YOLOv5 reshapes them: [N, A, H, W, 5 + C].
  SeparateHeads,  ///< A box head and a class head per stride.
};

/// The row count of Ultralytics' end-to-end and RT-DETR exports. No grid has that many cells.
inline constexpr int64_t kUsualQueries = 300;

// Below, `outputs` holds at least one valid view, and `input` is the network's input size.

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

/// Throws for outputs whose shapes contradict the preset. The message says what they seem to be,
/// and only suggests a preset that their values are consistent with.
[[noreturn]] void refuse_shapes(Call& call, Outputs outputs, const Preset& preset, Size2d input);

}  // namespace foveal::yolo
