#pragma once

// Options that the operators on scored boxes share.

#include <cmath>

#include "foveal/box_format.h"
#include "ops/operator.h"

namespace foveal::ops {

inline constexpr std::array<std::string_view, 3> kBoxFormats{"xyxy", "xywh", "cxcywh"};
inline constexpr std::array<std::string_view, 3> kOverlaps{"iou", "ios", "iof"};

/// The largest float that is not above the threshold: a float exceeds both or neither.
inline float checked_iou_threshold(const Call& call, double threshold) {
  if (!(threshold >= 0 && threshold <= 1)) {
    call.refuse("iou_threshold must be from 0 to 1, got ", threshold);
  }
  const auto nearest = static_cast<float>(threshold);
  return nearest > threshold ? std::nextafter(nearest, 0.0F) : nearest;
}

/// Rounded as in `scores > threshold` on a float32 array, so that a score of 0.1 is not above 0.1.
inline double checked_score_threshold(const Call& call, double threshold, DType scores,
                                      std::string_view name = "score_threshold") {
  if (std::isnan(threshold)) call.refuse(name, " must be a number, got nan");
  return scores == DType::Float64 ? threshold : static_cast<float>(threshold);
}

}  // namespace foveal::ops
