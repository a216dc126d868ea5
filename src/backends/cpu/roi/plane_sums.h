#pragma once

// For backward passes that add their terms straight into the planes of the result.

#include <functional>

#include "backends/shared/roi/geometry.h"

namespace foveal::cpu {

/// Some channels of one image of the result, at zero, and that image's boxes in their order.
struct PlaneSums {
  std::span<const int32_t> boxes;
  int64_t channel;
  int64_t channels;
  void* data;  ///< Of the compute type.
  int64_t channel_stride;
  int64_t row_stride;
  int64_t pixel_stride;
};

struct PlaneTasks {
  int64_t channels;   ///< Per task. The last may have fewer, and a channels-last one all.
  Layout layout;      ///< Of the sums.
  int64_t min_width;  ///< The rows of a narrower, contiguous result are padded.
  int64_t cost;       ///< Of all terms, in the unit of workers_for().
};

/// Of a dense array.
void zero_in_parallel(const Context& context, const View& dense);

/// Zeroes `result`, and calls add(sums) for each part of it that has boxes.
void sum_in_planes(const Context& context, const backend::RoiSampling& rois, const View& result,
                   const PlaneTasks& tasks, const std::function<void(const PlaneSums&)>& add);

}  // namespace foveal::cpu
