#pragma once

// In these, `rois.corners` is [R, 5]: (cx, cy, w, h, angle).

#include "foveal/backend/roi_align.h"

namespace foveal::backend {

struct RotatedRoiAlign : RoiAlign {
  static constexpr std::string_view kName = "rotated.roi_align";
};

struct RotatedRoiAlignBackward : RoiAlignBackward {
  static constexpr std::string_view kName = "rotated.roi_align_backward";
};

}  // namespace foveal::backend
