#pragma once

// Where RoIAlign takes its samples. The host backends share this, because a sample one rounding
// error past the map's edge changes a result by much more than rounding.

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "core/elements.h"
#include "foveal/backend/roi_align.h"
#include "foveal/context.h"

namespace foveal {

/// One axis of one box, in the float type of the geometry.
template <class Real>
class RoiAxis {
 public:
  RoiAxis(Real from, Real to, const backend::RoiSampling& rois, int64_t bins, int64_t length)
      : bins_(bins), length_(length), adaptive_(rois.sampling_ratio == 0) {
    const auto scale = static_cast<Real>(rois.spatial_scale);
    const Real shift = rois.aligned ? 0.5 : 0;
    start_ = from * scale - shift;
    const Real extent = (to * scale - shift) - start_;
    bin_ = (rois.aligned ? extent : std::max<Real>(extent, 1)) / static_cast<Real>(bins);
    grid_ = adaptive_ ? std::ceil(bin_) : static_cast<Real>(rois.sampling_ratio);
    if (!(std::isfinite(extent) && grid_ > 0 && length > 0)) grid_ = 0;
  }

  /// Samples a bin, on the map or not; maybe far more than any integer type holds.
  Real grid() const { return grid_; }
  bool is_mirrored() const { return bin_ < 0; }

  /// The pixels that samples can touch, as [first, end).
  std::array<int32_t, 2> reach() const {
    if (grid_ == 0) return {0, 0};
    const auto [low, high] = std::minmax({position(0, 0), position(bins_ - 1, grid_ - 1)});
    if (!(high >= -1 && low <= static_cast<Real>(length_))) return {0, 0};
    const auto pixel = [&](Real t) {
      return static_cast<int32_t>(std::clamp<double>(t, 0, length_ - 1));
    };
    return {pixel(low), pixel(std::ceil(high)) + 1};
  }

  /// Calls visit(t) for the bin's samples that fall on the map, by rising t in [0, length - 1].
  /// The time is bounded by the map, however large the bin.
  template <class Visitor>
  void for_each_sample(int64_t bin, const Visitor& visit) const {
    const auto edge = static_cast<Real>(length_);
    Real first = 0;
    Real count = grid_;
    if (adaptive_ && grid_ > kFewSamples) {
      // Samples are between half a pixel and one apart. The margins cover rounding.
      const Real step = bin_ / grid_;
      const Real origin = start_ + static_cast<Real>(bin) * bin_;
      first = std::max<Real>(std::floor((-1 - origin) / step) - 4, 0);
      count = std::min({grid_ - first, (edge - origin) / step + 4 - first, 2 * edge + 12});
    }
    const int64_t samples = count > 0 ? static_cast<int64_t>(count) : 0;
    for (int64_t i = 0; i < samples; ++i) {
      const Real t = position(bin, first + static_cast<Real>(is_mirrored() ? samples - 1 - i : i));
      if (t >= -1 && t <= edge) visit(std::clamp<double>(t, 0, length_ - 1));
    }
  }

 private:
  static constexpr Real kFewSamples = 8;

  /// In torchvision's order of operations.
  Real position(int64_t bin, Real sample) const {
    const Real origin = start_ + static_cast<Real>(bin) * bin_;
    const Real middle = sample + Real{0.5};
    return origin +
           (std::isfinite(middle * bin_) ? middle * bin_ / grid_ : middle * (bin_ / grid_));
  }

  Real start_;
  Real bin_;
  Real grid_;
  int64_t bins_;
  int64_t length_;
  bool adaptive_;
};

/// Calls visit(rows, columns) with the two axes of a box.
template <class Visitor>
void visit_roi(const backend::RoiSampling& rois, int64_t box, DType features, Size2d bins,
               Size2d map, const Visitor& visit) {
  const auto in_type = [&]<class Real>(Real) {
    const auto corner = [&](int i) {
      return load_as<Real>(rois.corners, offset_of(rois.corners, box, i));
    };
    visit(RoiAxis<Real>(corner(1), corner(3), rois, bins.height, map.height),
          RoiAxis<Real>(corner(0), corner(2), rois, bins.width, map.width));
  };
  if (features == DType::Float64 || rois.corners.dtype == DType::Float64) return in_type(double{});
  in_type(float{});
}

/// Nothing, for an index that names no image.
std::optional<int64_t> image_of(const backend::RoiSampling& rois, int64_t box, int64_t image_count);

/// The check_rois kernel of the host backends.
std::optional<backend::RoiFault> check_rois(const Context& context, const backend::CheckRois& call);

}  // namespace foveal
