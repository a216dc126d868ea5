#pragma once

// Bilinear and bicubic resizing of 8-bit images, in fixed point.

#include "math/portable.h"

BEGIN_MATH

enum {
  /// An axis's weights add up to 2^11, so that a sum over both axes fits 32 bits with overshoot.
  kWeightBits = 11,
  kMaxTaps = 4,
};

/// The source pixels that one resized pixel reads along one axis.
struct Taps {
  int32_t first;              ///< The others follow it.
  int32_t weights[kMaxTaps];  ///< Bilinear uses two, and the rest are zero.
};

FUNCTION int tap_count(bool is_bicubic) { return is_bicubic ? 4 : 2; }

/// Taps outside the image read its edge.
FUNCTION int64_t tap_source(struct Taps taps, int tap, int64_t length) {
  return clamped(taps.first + tap, 0, length - 1);
}

FUNCTION int32_t fixed_point(float weight) {
  return (int32_t)(weight * (1 << kWeightBits) + (weight < 0 ? -0.5F : 0.5F));
}

/// Pixel centres are at halves, and there is no antialiasing, as in OpenCV's resize.
FUNCTION struct Taps taps_of(bool is_bicubic, int64_t index, int64_t length, int64_t resized) {
  // The position in the source is numerator / denominator, which is above -1.
  const int64_t numerator = (2 * index + 1) * length - resized;
  const int64_t denominator = 2 * resized;
  const int32_t before = numerator < 0 ? -1 : (int32_t)(numerator / denominator);
  const float t = divide_f32((float)(numerator - before * denominator), (float)denominator);
  const int32_t one = 1 << kWeightBits;
  if (!is_bicubic) {
    const struct Taps linear = {before, {one - fixed_point(t), fixed_point(t), 0, 0}};
    return linear;
  }
  // Keys' cubic, with a = -0.75.
  const float u = 1 - t;
  const int32_t far_before = fixed_point(-0.75F * t * u * u);
  const int32_t near_after = fixed_point((1.25F * u - 2.25F) * u * u + 1);
  const int32_t far_after = fixed_point(-0.75F * u * t * t);
  const struct Taps cubic = {
      before - 1, {far_before, one - far_before - near_after - far_after, near_after, far_after}};
  return cubic;
}

/// Rounds a sum that has been weighted along both axes.
FUNCTION int32_t grey_level_of(int32_t sum) {
  const int32_t level = (sum + (1 << (2 * kWeightBits - 1))) >> (2 * kWeightBits);
  return clamped(level, 0, 255);
}

END_MATH
