#pragma once

// Box arithmetic. On the host, boxes may be integers, which are treated as float64. A result has
// the dtype of the first array. It is computed in float64 if either array is float64, else float32.

#include <array>
#include <optional>

#include "foveal/box_format.h"
#include "foveal/overlap.h"
#include "foveal/tensor.h"

namespace foveal {

struct BoxIouOptions {
  BoxFormat box_format = BoxFormat::Xyxy;
  Overlap overlap = Overlap::Iou;
  /// Compares each box with the other array's box of the same row, and no others.
  bool paired = false;
};

/// The overlap of each of `boxes1` [M, 4] with each of `boxes2` [K, 4], as [M, K], or [M] if
/// paired. An empty or inverted box gives 0, and a non-finite one NaN.
FOVEAL_API Tensor box_iou(const Context& context, const ConstView& boxes1, const ConstView& boxes2,
                          const BoxIouOptions& options = {});
FOVEAL_API void box_iou(const Context& context, const ConstView& boxes1, const ConstView& boxes2,
                        const BoxIouOptions& options, const View& out);

/// Converts `boxes` [..., 4] to another format.
FOVEAL_API Tensor box_convert(const Context& context, const ConstView& boxes, BoxFormat in_fmt,
                              BoxFormat out_fmt);
/// Here and below, `out` may be the first array, for an in-place call.
FOVEAL_API void box_convert(const Context& context, const ConstView& boxes, BoxFormat in_fmt,
                            BoxFormat out_fmt, const View& out);

struct BoxCodingOptions {
  /// The divisors of the four deltas: the reciprocals of torchvision's weights.
  std::array<double, 4> variances{1, 1, 1, 1};
  /// [..., 4], broadcast like the priors. Overrides `variances`.
  std::optional<ConstView> prior_variances{};
  /// Adds 1 to widths and heights, as Paddle does with box_normalized=false.
  bool inclusive = false;
  /// For box_decode: clamps dw and dh before exp(). torchvision uses log(1000 / 16).
  std::optional<double> max_log_scale{};
};

/// Encodes `boxes` as deltas (dx, dy, dw, dh) from `priors`. Both are [..., 4], hold
/// (x1, y1, x2, y2), and broadcast against each other as in NumPy.
FOVEAL_API Tensor box_encode(const Context& context, const ConstView& boxes,
                             const ConstView& priors, const BoxCodingOptions& options = {});
FOVEAL_API void box_encode(const Context& context, const ConstView& boxes, const ConstView& priors,
                           const BoxCodingOptions& options, const View& out);

/// Applies `deltas` to `priors`, giving boxes (x1, y1, x2, y2), with the same broadcasting.
FOVEAL_API Tensor box_decode(const Context& context, const ConstView& deltas,
                             const ConstView& priors, const BoxCodingOptions& options = {});
FOVEAL_API void box_decode(const Context& context, const ConstView& deltas, const ConstView& priors,
                           const BoxCodingOptions& options, const View& out);

}  // namespace foveal
