#pragma once

// RoI pooling over whole pixels, and position-sensitive pooling. `boxes` are as in roi_align.

#include <optional>

#include "foveal/roi_align.h"

namespace foveal {

/// How a box becomes bins of whole pixels.
enum class BinRounding {
  Exact,  ///< Corners are scaled and then rounded. Bin edges come from integer arithmetic.
  Float,  ///< The same in floats, as in torchvision, where an edge may stray by a pixel.
  Rfcn,   ///< Corners are rounded and then scaled, as in R-FCN and Paddle's psroi_pool.
};

struct RoiPoolOptions {
  /// Output bins per box. If zero, the backward pass takes it from the gradient's shape.
  Size2d output_size{};
  /// Converts box coordinates to pixels of the feature map.
  double spatial_scale = 1.0;
  BinRounding rounding = BinRounding::Exact;
  /// The memory layout of an allocated result. Default: that of `x`, or of `grad`.
  std::optional<Layout> layout{};
};

/// The largest pixel of `x` [N, C, H, W] in each bin of each box, or 0 for an empty bin. NaN is
/// skipped. Returns [R, C, output height, output width].
FOVEAL_API Tensor roi_pool(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                           const RoiPoolOptions& options);
FOVEAL_API void roi_pool(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                         const RoiPoolOptions& options, const View& out);

struct RoiMaxima {
  Tensor values;
  Tensor argmax;  ///< int32: y * W + x of the first largest pixel, or -1 if none is above -inf.
};

/// roi_pool, and what its backward pass needs. H * W must be below 2^31.
FOVEAL_API RoiMaxima roi_pool_with_argmax(const Context& context, const ConstView& x,
                                          const MaybeRagged& boxes, const RoiPoolOptions& options);
FOVEAL_API void roi_pool_with_argmax(const Context& context, const ConstView& x,
                                     const MaybeRagged& boxes, const RoiPoolOptions& options,
                                     const View& out, const View& argmax);

/// Adds each element of `grad` to the pixel that `argmax` names. An index outside the map names
/// none.
FOVEAL_API Tensor roi_pool_backward(const Context& context, const ConstView& grad,
                                    const MaybeRagged& boxes, const ConstView& argmax,
                                    const Dims& input_shape, const RoiPoolOptions& options);
FOVEAL_API void roi_pool_backward(const Context& context, const ConstView& grad,
                                  const MaybeRagged& boxes, const ConstView& argmax,
                                  const Dims& input_shape, const RoiPoolOptions& options,
                                  const View& out);

/// The mean of the pixels in each bin. `x` is [N, C * Ph * Pw, H, W], and bin (i, j) of channel c
/// reads its channel (c * Ph + i) * Pw + j. Returns [R, C, Ph, Pw].
FOVEAL_API Tensor ps_roi_pool(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                              const RoiPoolOptions& options);
FOVEAL_API void ps_roi_pool(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                            const RoiPoolOptions& options, const View& out);

/// The exact adjoint of ps_roi_pool.
FOVEAL_API Tensor ps_roi_pool_backward(const Context& context, const ConstView& grad,
                                       const MaybeRagged& boxes, const Dims& input_shape,
                                       const RoiPoolOptions& options);
FOVEAL_API void ps_roi_pool_backward(const Context& context, const ConstView& grad,
                                     const MaybeRagged& boxes, const Dims& input_shape,
                                     const RoiPoolOptions& options, const View& out);

/// roi_align's mean of samples, from the channels that ps_roi_pool reads.
FOVEAL_API Tensor ps_roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                               const RoiAlignOptions& options);
FOVEAL_API void ps_roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                             const RoiAlignOptions& options, const View& out);

/// The exact adjoint of ps_roi_align.
FOVEAL_API Tensor ps_roi_align_backward(const Context& context, const ConstView& grad,
                                        const MaybeRagged& boxes, const Dims& input_shape,
                                        const RoiAlignOptions& options);
FOVEAL_API void ps_roi_align_backward(const Context& context, const ConstView& grad,
                                      const MaybeRagged& boxes, const Dims& input_shape,
                                      const RoiAlignOptions& options, const View& out);

}  // namespace foveal
