#pragma once

#include <span>
#include <string_view>

#include "foveal/backend/roi_align.h"

namespace foveal::backend {

/// One map of a pyramid. A box belongs to the last level whose `least_area` is at most its own
/// (x2 - x1) * (y2 - y1), computed in float64, and to the first level if there is none.
struct RoiLevel {
  double spatial_scale;  ///< Overrides RoiSampling's.
  double least_area;
};

/// RoiAlign of each box on its level's map. There are 1 to 32 levels, and `out` is not empty.
struct MultiScaleRoiAlign {
  static constexpr std::string_view kName = "multi_scale_roi_align";
  using Result = void;

  std::span<const ConstView> maps;  ///< [N, C, H, W] each, with the same dtype, N and C
  std::span<const RoiLevel> levels;
  RoiSampling rois;
  View out;  ///< [R, C, Ph, Pw]

  const ConstView& subject() const { return maps.front(); }
};

struct MultiScaleRoiAlignBackward {
  static constexpr std::string_view kName = "multi_scale_roi_align_backward";
  using Result = void;

  ConstView grad;  ///< [R, C, Ph, Pw]
  std::span<const RoiLevel> levels;
  RoiSampling rois;
  std::span<const View> out;  ///< [N, C, H, W] each, maybe empty; every element is written

  const ConstView& subject() const { return grad; }
};

}  // namespace foveal::backend
