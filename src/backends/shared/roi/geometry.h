#pragma once

// For the host backends: each box's image, pyramid level and samples, which math/roi.h places.

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>

#include "core/buffer.h"
#include "core/elements.h"
#include "foveal/backend/multi_scale_roi_align.h"
#include "math/roi.h"

namespace foveal {

/// The part of the map that a box can touch. It is empty for a box without samples.
struct Footprint {
  int32_t image;
  int32_t top;
  int32_t bottom;  // exclusive, like `right`
  int32_t left;
  int32_t right;
};

/// The pixels of an axis that samples from `low` to `high` can touch, as [first, end).
template <class Real>
std::array<int32_t, 2> pixels_between(Real low, Real high, int64_t length) {
  if (!(high >= -1 && low <= static_cast<Real>(length))) return {0, 0};
  const auto pixel = [&](Real t) {
    return static_cast<int32_t>(std::clamp<double>(t, 0, length - 1));
  };
  return {pixel(low), pixel(std::ceil(high)) + 1};
}

/// One axis of one box, in the float type of the geometry.
template <class Real>
class RoiAxis {
 public:
  RoiAxis(Real from, Real to, const backend::RoiSampling& rois, int64_t bins, int64_t length)
      : axis_(sample_axis(from, to, static_cast<Real>(rois.spatial_scale), rois.aligned,
                          rois.sampling_ratio, bins, length)),
        bins_(bins),
        length_(length) {}

  /// Samples per bin, on the map or not. It can exceed every integer type.
  Real grid() const { return axis_.grid; }
  bool is_mirrored() const { return axis_.bin < 0; }

  /// The pixels that samples can touch, as [first, end).
  std::array<int32_t, 2> reach() const {
    if (grid() == 0) return {0, 0};
    const auto [low, high] = std::minmax(
        {sample_position(axis_, 0, Real{0}), sample_position(axis_, bins_ - 1, grid() - 1)});
    return pixels_between(low, high, length_);
  }

  /// Calls visit(t) for the bin's samples that fall on the map, in ascending order and clamped to
  /// [0, length - 1]. The time is bounded by the map, however large the bin.
  template <class Visitor>
  void for_each_sample(int64_t bin, const Visitor& visit) const {
    const SampleRange<Real> range = samples_near_map(axis_, bin);
    for (int64_t i = 0; i < range.count; ++i) {
      const Real t = rising_position(axis_, bin, range, i);
      if (is_on_map(axis_, t)) visit(std::clamp<double>(t, 0, length_ - 1));
    }
  }

 private:
  SampleAxis<Real> axis_;
  int64_t bins_;
  int64_t length_;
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

/// The box's image index as it is given.
double image_index(const backend::RoiSampling& rois, int64_t box);

/// The box's image, or nullopt if its index is not that of an image.
inline std::optional<int64_t> image_of(const backend::RoiSampling& rois, int64_t box,
                                       int64_t image_count) {
  const bool is_usual = rois.images && rois.images->dtype == DType::Float32;
  const double index =
      is_usual ? load<float>(*rois.images, offset_of(*rois.images, box)) : image_index(rois, box);
  if (!(index >= 0 && index < static_cast<double>(image_count))) return std::nullopt;
  const auto image = static_cast<int64_t>(index);
  return static_cast<double>(image) == index ? std::optional(image) : std::nullopt;
}

/// A subset of a call's boxes, and how to sample them.
struct RoiSelection {
  /// Selects all boxes.
  explicit RoiSelection(const backend::RoiSampling& all) : rois(all), count(all.corners.shape[0]) {}

  /// Maps an index within the selection to a row of the boxes and of the pooled array.
  int64_t row_of(int64_t box) const { return rows != nullptr ? rows[box] : box; }

  backend::RoiSampling rois;
  int64_t count;
  const uint32_t* rows = nullptr;
};

/// Each level's boxes, in their original order and with its scale. Stored in `scratch`.
std::span<const RoiSelection> split_by_level(const backend::RoiSampling& rois,
                                             std::span<const backend::RoiLevel> levels,
                                             Scratch& scratch);

}  // namespace foveal
