#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "foveal/view.h"

namespace foveal::backend {

/// Boxes and how to sample them. Values may be unchecked: a box with a bad image index or a
/// non-finite corner takes no samples.
struct RoiSampling {
  ConstView corners;                 ///< [R, 4], or [R, 5] if rotated, of any float type
  std::optional<ConstView> images;   ///< [R], of the corners' type; else `offsets` gives the images
  std::span<const int64_t> offsets;  ///< [N + 1]
  double spatial_scale;
  int32_t sampling_ratio;  ///< 0: adaptive
  bool aligned;
};

struct RoiFault {
  enum class Kind { NonFiniteCorner, BadImageIndex };

  Kind kind;
  int64_t box;
  double value;
};

/// Finds the first invalid box.
struct CheckRois {
  static constexpr std::string_view kName = "check_rois";
  using Result = std::optional<RoiFault>;

  RoiSampling rois;
  int64_t image_count;

  const ConstView& subject() const { return rois.corners; }
};

/// Geometry is float64 if the features or the boxes are, else float32. R and the image axes are
/// below 2^30, and `out` is not empty.
struct RoiAlign {
  static constexpr std::string_view kName = "roi_align";
  using Result = void;

  ConstView x;  ///< [N, C, H, W]
  RoiSampling rois;
  View out;  ///< [R, C, Ph, Pw]

  const ConstView& subject() const { return x; }
};

struct RoiAlignBackward {
  static constexpr std::string_view kName = "roi_align_backward";
  using Result = void;

  ConstView grad;  ///< [R, C, Ph, Pw]
  RoiSampling rois;
  View out;  ///< [N, C, H, W], not empty; every element is written

  const ConstView& subject() const { return grad; }
};

}  // namespace foveal::backend
