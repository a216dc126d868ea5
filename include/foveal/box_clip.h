#pragma once

#include "foveal/ragged.h"

namespace foveal {

struct BoxClipOptions {
  bool inclusive = true;  ///< Clips to size - 1, as Paddle does; false clips to the size.
};

/// Clips (x1, y1, x2, y2) boxes to their images. NaN stays NaN.
///
/// `boxes` holds [R, 4], [R, K, 4] or [R, 4K] values. `im_info` is [N, 3], rows of (height, width,
/// scale), or [N, 2] for a scale of 1. An image's size is round(height / scale) by
/// round(width / scale), with ties rounded away from zero.
FOVEAL_API RaggedTensor box_clip(const Context& context, const RaggedView& boxes,
                                 const ConstView& im_info, const BoxClipOptions& options = {});

/// Writes into `out`, which may be `boxes` for an in-place call.
FOVEAL_API void box_clip(const Context& context, const RaggedView& boxes, const ConstView& im_info,
                         const BoxClipOptions& options, const View& out);

/// Clips the boxes of a single image, given its row of `im_info`.
FOVEAL_API Tensor box_clip(const Context& context, const ConstView& boxes, const ConstView& im_info,
                           const BoxClipOptions& options = {});
FOVEAL_API void box_clip(const Context& context, const ConstView& boxes, const ConstView& im_info,
                         const BoxClipOptions& options, const View& out);

}  // namespace foveal
