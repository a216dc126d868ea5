#pragma once

#include <cstdint>
#include <span>

#include "core/buffer.h"
#include "foveal/backend/multi_scale_roi_align.h"

namespace foveal {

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

/// The boxes of each level, in their original order and with the level's scale. Stored in
/// `scratch`.
std::span<const RoiSelection> split_by_level(const backend::RoiSampling& rois,
                                             std::span<const backend::RoiLevel> levels,
                                             Scratch& scratch);

}  // namespace foveal
