#pragma once

// The checks that RoIAlign on one map and on a pyramid share.

#include "foveal/backend/roi_align.h"
#include "foveal/roi_align.h"
#include "ops/call.h"

namespace foveal::ops {

inline Parameter rois_parameter(MaybeRagged* boxes) {
  return {.name = "boxes", .field = boxes, .length = 4, .has_image_column = true};
}

/// Checks the boxes and the options of a forward call on a batch of so many images.
backend::RoiSampling check_forward(Call& call, const MaybeRagged& boxes, int64_t images,
                                   const RoiAlignOptions& options);

/// Checks all arguments of a backward call.
backend::RoiSampling check_backward(Call& call, const ConstView& grad, const MaybeRagged& boxes,
                                    const Dims& input_shape, const RoiAlignOptions& options);

/// Declares the pooled result [R, C, Ph, Pw] of the map `x`.
View pooled_output(Call& call, const ConstView& x, const backend::RoiSampling& rois,
                   const RoiAlignOptions& options);

}  // namespace foveal::ops
