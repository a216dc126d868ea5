#pragma once

// The steps of YOLO post-processing on which every backend must agree to the bit.

#include <algorithm>
#include <array>
#include <span>

#include "core/elements.h"
#include "foveal/backend/rotated.h"
#include "foveal/backend/yolo_postprocess.h"
#include "foveal/context.h"
#include "math/yolo.h"

namespace foveal {

struct YoloCandidate {
  Box box;  ///< For Coding::Rotated, it holds (cx, cy, w, h).
  float score;
  int32_t label;
  int32_t row;
};

inline constexpr int64_t kMaxBoxFields = 4 * backend::YoloPostprocess::kMaxBins;

[[gnu::always_inline]] inline void apply_sigmoid(float* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) values[i] = portable_sigmoid(values[i]);
}

/// The class stored for a cell of a grid with labels, or -1.
inline int32_t label_of(const ConstView& labels, int64_t image, int64_t y, int64_t x) {
  return class_label(load_as<float>(labels, offset_of(labels, image, 0, y, x)));
}

inline bool passes_filter(const backend::YoloPostprocess& call, int32_t label) {
  const std::span<const uint32_t> words = call.class_filter;
  return words.empty() ||
         (label / 32 < std::ssize(words) && (words[label / 32] >> label % 32 & 1) != 0);
}

/// The expected bin of each side, under a softmax (DFL). `logits` is [bins][4], and is overwritten.
[[gnu::always_inline]] inline std::array<float, 4> mean_bins(float* logits, int bins) {
  std::array<float, 4> largest{logits[0], logits[1], logits[2], logits[3]};
  for (int bin = 1; bin < bins; ++bin) {
    for (int side = 0; side < 4; ++side)
      largest[side] = std::max(largest[side], logits[4 * bin + side]);
  }
  for (int bin = 0; bin < bins; ++bin) {
    for (int side = 0; side < 4; ++side) logits[4 * bin + side] -= largest[side];
  }
  for (int i = 0; i < 4 * bins; ++i) logits[i] = portable_exp(logits[i]);
  std::array<float, 4> total{};
  std::array<float, 4> moment{};
  for (int bin = 0; bin < bins; ++bin) {
    for (int side = 0; side < 4; ++side) {
      total[side] += logits[4 * bin + side];
      moment[side] += logits[4 * bin + side] * static_cast<float>(bin);
    }
  }
  for (int side = 0; side < 4; ++side) moment[side] /= total[side];
  return moment;
}

// Decoding has three steps, so that a backend can take many cells through each at once.

/// Reads the box fields of cell (y, x) as [bins][4].
void read_box_fields(const ConstView& boxes, int64_t image, int64_t y, int64_t x, float* t);

/// Takes the fields of any number of cells.
[[gnu::always_inline]] inline void activate_box_fields(const backend::YoloPostprocess& call,
                                                       float* t, int64_t count) {
  if (call.coding == backend::YoloPostprocess::Coding::Anchored && call.logits)
    apply_sigmoid(t, count);
}

/// The box of cell (y, x), in the network's pixels. It overwrites the fields.
[[gnu::always_inline]] inline Box box_of(const backend::YoloPostprocess& call,
                                         const backend::YoloPostprocess::Grid& grid, int64_t y,
                                         int64_t x, float* t) {
  using Coding = backend::YoloPostprocess::Coding;
  const auto column = static_cast<float>(x);
  const auto row = static_cast<float>(y);
  const float stride = grid.stride;
  const float unit_x = call.unit_width;
  const float unit_y = call.unit_height;
  switch (call.coding) {
    case Coding::Corners:
    case Coding::Rotated:
      return {t[0] * unit_x, t[1] * unit_y, t[2] * unit_x, t[3] * unit_y};
    case Coding::CenterAndSize:
      return box_from(kCxcywh, t[0] * unit_x, t[1] * unit_y, t[2] * unit_x, t[3] * unit_y);
    case Coding::Anchored:
      return anchored_box(t, column, row, stride, grid.anchor_width, grid.anchor_height);
    case Coding::Offsets:
      return offset_box(t, column, row, stride);
    case Coding::Distances:
      return distance_box(t, column, row, stride);
    default:
      const auto distances = mean_bins(t, static_cast<int>(grid.boxes.shape[1] / 4));
      return distance_box(distances.data(), column, row, stride);
  }
}

struct NmsKernels {
  void (*upright)(const Context&, const backend::Nms&);
  void (*rotated)(const Context&, const backend::RotatedNms&);
};

/// Suppresses one image's candidates with a backend's NMS, and writes that image's outputs.
void keep_best(const Context& context, const backend::YoloPostprocess& call, int64_t image,
               std::span<const YoloCandidate> candidates, NmsKernels nms);

}  // namespace foveal
