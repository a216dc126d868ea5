#pragma once

// The arithmetic of crop_lines, on which the backends must agree to the bit.

#include "foveal/backend/ocr.h"

namespace foveal {

/// Positions are rounded to 1/128 of a pixel, so that the product of two weights fits int16.
inline constexpr int kSubpixelBits = 7;
inline constexpr int32_t kSubpixels = 1 << kSubpixelBits;

/// One coordinate of a row of samples. Sample i is at `first + i * step` subpixels, clamped to
/// 0..last and truncated.
struct SampleAxis {
  float first;
  float step;
  float last;
};

/// `axis` is 0 for x and 1 for y.
inline SampleAxis sample_axis(const backend::CropLines& call, const backend::CropLines::Line& line,
                              int64_t row, int axis) {
  const double first = line.first[axis] + static_cast<double>(row) * line.down[axis];
  return {static_cast<float>(first * kSubpixels + 0.5),
          static_cast<float>(line.along[axis] * kSubpixels),
          static_cast<float>((call.pixels.shape[1 - axis] - 1) * kSubpixels)};
}

/// An output is (sum - offset) * factor, for the weighted sum of all its samples' pixels.
struct SumScaling {
  float offset;
  float factor;
};

inline SumScaling sum_scaling(const backend::CropLines& call, const backend::CropLines::Line& line,
                              int channel) {
  const auto weight =
      static_cast<float>(kSubpixels * kSubpixels * line.samples_along * line.samples_down);
  return {call.mean[channel] * weight, 1 / (call.std[channel] * weight)};
}

}  // namespace foveal
