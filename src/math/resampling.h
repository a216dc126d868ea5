#pragma once

// The fixed-point resizing on which every backend must agree to the bit.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "core/arithmetic.h"
#include "foveal/yolo_preset.h"

namespace foveal {

/// An axis's weights add up to 2^11, so that a sum over both axes fits 32 bits, overshoot included.
inline constexpr int kWeightBits = 11;
inline constexpr int32_t kWholeWeight = 1 << kWeightBits;
inline constexpr int kMaxTaps = 4;

constexpr int tap_count(yolo::Interpolation interpolation) {
  return interpolation == yolo::Interpolation::Bicubic ? 4 : 2;
}

/// What one resized pixel reads along one axis.
struct Taps {
  int32_t first;  ///< Taps follow each other from here. Those outside the image read its edge.
  std::array<int32_t, kMaxTaps> weights;

  int64_t source(int tap, int64_t length) const {
    return std::clamp<int64_t>(first + tap, 0, length - 1);
  }
};

/// Pixel centres are at halves, and there is no antialiasing, as in OpenCV's resize.
inline Taps taps_of(yolo::Interpolation interpolation, int64_t index, int64_t length,
                    int64_t resized) {
  // The position in the source is numerator / denominator.
  const int64_t numerator = (2 * index + 1) * length - resized;
  const int64_t denominator = 2 * resized;
  const auto before = static_cast<int32_t>(floor_div(numerator, denominator));
  const float t =
      static_cast<float>(numerator - before * denominator) / static_cast<float>(denominator);
  const auto fixed = [](float weight) {
    return static_cast<int32_t>(weight * kWholeWeight + (weight < 0 ? -0.5F : 0.5F));
  };
  if (interpolation == yolo::Interpolation::Bilinear) {
    return {before, {kWholeWeight - fixed(t), fixed(t), 0, 0}};
  }
  // Keys' cubic, with a = -0.75.
  const float u = 1 - t;
  const int32_t far_before = fixed(-0.75F * t * u * u);
  const int32_t near_after = fixed((1.25F * u - 2.25F) * u * u + 1);
  const int32_t far_after = fixed(-0.75F * u * t * t);
  return {before - 1,
          {far_before, kWholeWeight - far_before - near_after - far_after, near_after, far_after}};
}

/// Rounds a sum that has been weighted along both axes.
constexpr int32_t grey_level_of(int32_t sum) {
  return std::clamp((sum + (1 << (2 * kWeightBits - 1))) >> (2 * kWeightBits), 0, 255);
}

}  // namespace foveal
