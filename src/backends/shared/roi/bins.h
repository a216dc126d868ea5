#pragma once

// For the host backends: the pixels that each bin of each box reads, and their weights. Every kind
// of pooling here is separable, so a bin is a pair of sides, one along each axis.

#include <span>

#include "backends/shared/roi/geometry.h"
#include "backends/shared/roi/pixel_axis.h"
#include "foveal/backend/roi_pool.h"

namespace foveal {

/// What a bin computes, and so what the taps of its sides are.
enum class Pooling {
  MaxPixel,    ///< No taps: the largest pixel from `first` to `end`.
  MaxSample,   ///< The largest bilinear sample. Each sample is two taps in a row.
  MaxCorner,   ///< The largest weighted pixel.
  MeanPixel,   ///< The sum of the weighted pixels.
  MeanSample,  ///< The same. Samples that share a pixel are merged.
};

constexpr Pooling pooling_of(RoiAlignMode mode) {
  return mode == RoiAlignMode::Max ? Pooling::MaxSample : Pooling::MaxCorner;
}

constexpr bool is_mean(Pooling pooling) {
  return pooling == Pooling::MeanPixel || pooling == Pooling::MeanSample;
}

constexpr bool takes_pixels(Pooling pooling) {
  return pooling == Pooling::MaxPixel || pooling == Pooling::MeanPixel;
}

/// (x1, y1, x2, y2)
template <class Real>
std::array<Real, 4> corners_of(const backend::RoiSampling& rois, int64_t box) {
  const auto read = [&]<class T>(T) {
    const auto corner = [&](int i) {
      return convert<Real>(load<T>(rois.corners, offset_of(rois.corners, box, i)));
    };
    return std::array{corner(0), corner(1), corner(2), corner(3)};
  };
  // The rare types stay out of the loops that this is inlined in.
  const auto read_any = [&]() __attribute__((noinline)) {
    return visit_any(rois.corners.dtype, read);
  };
  return rois.corners.dtype == dtype_of<Real>() ? read(Real{}) : read_any();
}

/// The rows and the columns of a box on a map, as `pooling` cuts them.
template <bool kTakesPixels, class Real>
auto axes_of(Pooling pooling, BinRounding rounding, const backend::RoiSampling& rois, int64_t box,
             Size2d bins, Size2d map) {
  const auto axis = [&](Real from, Real to, int64_t count, int64_t length) {
    if constexpr (kTakesPixels) {
      return PixelAxis<Real>(from, to, static_cast<Real>(rois.spatial_scale), rounding,
                             pooling == Pooling::MaxPixel, count, length);
    } else {
      return RoiAxis<Real>(from, to, rois, count, length);
    }
  };
  const auto [left, top, right, bottom] = corners_of<Real>(rois, box);
  return std::array{axis(top, bottom, bins.height, map.height),
                    axis(left, right, bins.width, map.width)};
}

template <class Weight>
struct PixelTap {
  int32_t pixel;
  Weight weight;  ///< Positive, so that no infinite pixel becomes NaN.
};

template <class Weight>
struct BinSide {
  std::span<const PixelTap<Weight>> taps;
  int32_t first = 0;  ///< The pixels that it reads lie in [first, end).
  int32_t end = 0;
  /// Whether zero competes for the maximum, as a sample off the map or a corner without weight.
  bool has_zero = false;

  bool empty() const { return first == end; }
};

template <class Weight>
struct BoxBins {
  std::span<const BinSide<Weight>> rows;
  std::span<const BinSide<Weight>> columns;
};

/// The smallest part of one image that holds both.
inline Footprint enclosing(const Footprint& a, const Footprint& b) {
  if (a.top == a.bottom) return b;
  if (b.top == b.bottom) return a;
  return {a.image, std::min(a.top, b.top), std::max(a.bottom, b.bottom), std::min(a.left, b.left),
          std::max(a.right, b.right)};
}

/// The bins of all boxes, stored in `scratch`. Weight is the compute type of the features.
template <class Weight>
class Bins {
 public:
  /// `map` is [N, C, H, W] and `pooled` [R, C, Ph, Pw]. An invalid box has empty bins, in image 0.
  Bins(Pooling pooling, BinRounding rounding, const backend::RoiSampling& rois, const Dims& map,
       const Dims& pooled, Scratch& scratch);

  BoxBins<Weight> operator[](int64_t box) const {
    const auto sides = sides_.subspan(box * (size_.height + size_.width));
    return {sides.first(size_.height), sides.subspan(size_.height, size_.width)};
  }
  std::span<const Footprint> footprints() const { return footprints_; }

 private:
  Size2d size_;
  std::span<BinSide<Weight>> sides_;
  std::span<Footprint> footprints_;
};

}  // namespace foveal
