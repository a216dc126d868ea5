#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "core/buffer.h"
#include "foveal/backend/multi_scale_roi_align.h"

namespace foveal {

/// Some of a call's boxes, and how to sample them.
struct RoiSelection {
  /// All of them.
  explicit RoiSelection(const backend::RoiSampling& all) : rois(all), count(all.corners.shape[0]) {}

  /// The row of the boxes, and of the pooled array, that the selection's box `box` has.
  int64_t row_of(int64_t box) const { return rows != nullptr ? rows[box] : box; }

  backend::RoiSampling rois;
  int64_t count;
  const uint32_t* rows = nullptr;
};

/// The boxes of each level, in their order and with its scale. They live in `scratch`.
std::span<const RoiSelection> split_by_level(const backend::RoiSampling& rois,
                                             std::span<const backend::RoiLevel> levels,
                                             Scratch& scratch);

/// What a level calls once, when it has taken all its scratch and before it writes.
using WhenReady = std::function<void()>;

/// Calls work(level, when_ready) for each level. The later levels run inside `when_ready`, so every
/// level has its scratch before any writes, and running out of memory changes nothing.
template <class Work>
void for_each_level(size_t count, const Work& work, size_t level = 0) {
  if (level == count) return;
  const auto rest = [&] { for_each_level(count, work, level + 1); };
  work(level, WhenReady(std::cref(rest)));
}

}  // namespace foveal
