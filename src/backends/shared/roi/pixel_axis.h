#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "foveal/roi_pool.h"

namespace foveal {

/// One axis of one box, cut into bins of whole pixels. Neighbouring bins may share one.
template <class Real>
class PixelAxis {
 public:
  /// `is_inclusive`: whether the pixel at the box's far side belongs to it.
  PixelAxis(Real from, Real to, Real scale, BinRounding rounding, bool is_inclusive, int64_t bins,
            int64_t length)
      : rounding_(rounding), bins_(bins), length_(length) {
    const bool is_rfcn = rounding == BinRounding::Rfcn;
    start_ = is_rfcn ? round(from) * scale : round(from * scale);
    const double end =
        is_rfcn ? (round(to) + 1) * scale : round(to * scale) + (is_inclusive ? 1.0 : 0.0);
    is_finite_ = std::isfinite(end - start_);
    extent_ = std::max(end - start_, is_rfcn ? 0.1 : 1.0);
    if (rounding == BinRounding::Exact && extent_ < 0x1p62) {
      // From further away, no bin reaches the map.
      origin_ = static_cast<int64_t>(std::abs(start_) < 0x1p62 ? start_ : 0x1p62);
      rest_ = static_cast<int64_t>(extent_);
      if (rest_ > INT32_MAX) {
        whole_ = rest_ / bins;
        rest_ %= bins;
      }
    } else if (!is_rfcn) {
      rounding_ = BinRounding::Float;
      half_bin_ = static_cast<Real>(extent_ / 2) / static_cast<Real>(bins);
    }
  }

  /// The bin's pixels on the map, as [first, end).
  std::array<int32_t, 2> pixels(int64_t bin) const {
    if (!is_finite_) return {0, 0};
    const auto on_map = [&](double t) {
      return static_cast<int32_t>(std::min(std::max(t, 0.0), static_cast<double>(length_)));
    };
    if (rounding_ == BinRounding::Rfcn) {
      return {on_map(std::floor(edge(bin))), on_map(std::ceil(edge(bin + 1)))};
    }
    if (rounding_ == BinRounding::Exact) {
      const int64_t first = bin * whole_ + bin * rest_ / bins_;
      const int64_t end = (bin + 1) * whole_ + ((bin + 1) * rest_ + bins_ - 1) / bins_;
      return {static_cast<int32_t>(std::clamp<int64_t>(origin_ + first, 0, length_)),
              static_cast<int32_t>(std::clamp<int64_t>(origin_ + end, 0, length_))};
    }
    return {on_map(start_ + std::floor(2.0 * (static_cast<Real>(bin) * half_bin_))),
            on_map(start_ + std::ceil(2.0 * (static_cast<Real>(bin + 1) * half_bin_)))};
  }

 private:
  /// std::round(), which would be a call. A whole half would carry the number just below it to 1.
  static Real round(Real value) {
    constexpr Real kNearlyHalf = Real{0.5} - std::numeric_limits<Real>::epsilon() / 4;
    return std::trunc(value + std::copysign(kNearlyHalf, value));
  }

  /// Rounded to the corners' precision, so that their own rounding errors do not add a pixel.
  Real edge(int64_t bin) const {
    const double share = static_cast<double>(bin) / static_cast<double>(bins_);
    const double product = static_cast<double>(bin) * extent_;
    return static_cast<Real>(
        start_ + (std::isfinite(product) ? product / static_cast<double>(bins_) : share * extent_));
  }

  BinRounding rounding_;
  int64_t bins_;
  int64_t length_;
  double start_;
  double extent_;
  bool is_finite_;
  int64_t origin_ = 0;
  // A bin's exact size is whole_ + rest_ / bins_. They are apart so that no product overflows.
  int64_t whole_ = 0;
  int64_t rest_ = 0;
  Real half_bin_ = 0;  // Halved, which rounds alike, so that the extent cannot overflow Real.
};

}  // namespace foveal
