#pragma once

#include <optional>

#include "foveal/tensor.h"

namespace foveal {

struct YoloDecodeOptions {
  double offset = 0.0;  ///< 0.5 for an integer grid, 0 for one that includes the -0.5.
  bool logits = false;  ///< Applies the sigmoid to all of `x` first.
  /// A one-element array that receives max |out|: NaN if `out` holds a NaN, and 0 if it is empty.
  /// Its dtype is float64 if `x` is float64, and float32 otherwise.
  std::optional<View> max_abs{};
};

/// The fused YOLOv5 decode of `x` [..., F], F >= 4:
///
///     out[..., 0:2] = (2 x[..., 0:2] - offset + grid) * stride
///     out[..., 2:4] = (2 x[..., 2:4])^2 * anchor_grid
///     out[..., 4:]  = x[..., 4:]
///
/// `grid`, `stride` and `anchor_grid` are of any type, and broadcast against [..., 2].
FOVEAL_API Tensor yolo_decode(const Context& context, const ConstView& x, const ConstView& grid,
                              const ConstView& stride, const ConstView& anchor_grid,
                              const YoloDecodeOptions& options = {});

/// Writes into `out`, which may be `x` for an in-place call.
FOVEAL_API void yolo_decode(const Context& context, const ConstView& x, const ConstView& grid,
                            const ConstView& stride, const ConstView& anchor_grid,
                            const YoloDecodeOptions& options, const View& out);

}  // namespace foveal
