#pragma once

#include <optional>
#include <span>
#include <vector>

#include "foveal/ragged.h"

namespace foveal {

/// What a bin makes of its samples.
enum class RoiAlignMode {
  Avg,
  Max,        ///< The largest interpolated sample, as in mmcv.
  MaxCorner,  ///< The largest of the samples' weighted corner terms: ONNX's "max".
};

struct RoiAlignOptions {
  /// Output bins per box. If zero, the backward pass takes it from the gradient's shape.
  Size2d output_size{};
  /// Converts box coordinates to pixels of the feature map.
  double spatial_scale = 1.0;
  /// Samples per bin along each axis, at most 1024. Zero or less is adaptive: ceil(bin size).
  int64_t sampling_ratio = 0;
  /// Puts pixel centres at half-integers. False also widens boxes to at least one pixel.
  bool aligned = true;
  /// The memory layout of an allocated result. Default: that of `x`, or of `grad`.
  std::optional<Layout> layout{};
  /// Only roi_align has the maxima, and only on the host.
  RoiAlignMode mode = RoiAlignMode::Avg;
  /// The forward call's map. The backward pass of a maximum needs it.
  std::optional<ConstView> x{};
};

/// Averages bilinear samples of `x` [N, C, H, W] over a grid of bins in each box.
///
/// `boxes` are (x1, y1, x2, y2) of any type: a ragged batch of [R, 4] with one item per image,
/// or an array [R, 5] with the image's index first. Returns [R, C, output height, output width].
FOVEAL_API Tensor roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                            const RoiAlignOptions& options);
FOVEAL_API void roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                          const RoiAlignOptions& options, const View& out);

/// The gradient for `x`, whose shape is `input_shape`: the exact adjoint of roi_align.
FOVEAL_API Tensor roi_align_backward(const Context& context, const ConstView& grad,
                                     const MaybeRagged& boxes, const Dims& input_shape,
                                     const RoiAlignOptions& options);
FOVEAL_API void roi_align_backward(const Context& context, const ConstView& grad,
                                   const MaybeRagged& boxes, const Dims& input_shape,
                                   const RoiAlignOptions& options, const View& out);

struct MultiScaleRoiAlignOptions {
  /// Output bins per box. If zero, the backward pass takes it from the gradient's shape.
  Size2d output_size{};
  /// Convert box coordinates to pixels: one per feature map, from the finest to the coarsest.
  std::vector<double> spatial_scales{};
  /// This and `aligned` are as in RoiAlignOptions.
  int64_t sampling_ratio = 0;
  bool aligned = true;
  /// The side of a square box that belongs to `canonical_level`.
  double canonical_scale = 224;
  int64_t canonical_level = 4;
  /// The memory layout of allocated results. Default: that of the first map, or of `grad`.
  std::optional<Layout> layout{};
};

/// roi_align on a feature pyramid: each box is pooled from the map that suits its size.
///
/// `features` are 1 to 32 maps [N, C, H, W] with the same dtype, N and C. A map's level is
/// round(-log2(its scale)). A box's level is
/// floor(canonical_level + log2(sqrt(area) / canonical_scale) + 1e-6), and the box is pooled from
/// the highest map at or below that level, or from the first map if there is none.
/// Returns [R, C, output height, output width], in the order of `boxes`.
FOVEAL_API Tensor multi_scale_roi_align(const Context& context, std::span<const ConstView> features,
                                        const MaybeRagged& boxes,
                                        const MultiScaleRoiAlignOptions& options);
FOVEAL_API void multi_scale_roi_align(const Context& context, std::span<const ConstView> features,
                                      const MaybeRagged& boxes,
                                      const MultiScaleRoiAlignOptions& options, const View& out);

/// The gradient for each map, with shapes `input_shapes`. A map without boxes gets zeros.
FOVEAL_API std::vector<Tensor> multi_scale_roi_align_backward(
    const Context& context, const ConstView& grad, const MaybeRagged& boxes,
    std::span<const Dims> input_shapes, const MultiScaleRoiAlignOptions& options);
FOVEAL_API void multi_scale_roi_align_backward(const Context& context, const ConstView& grad,
                                               const MaybeRagged& boxes,
                                               std::span<const Dims> input_shapes,
                                               const MultiScaleRoiAlignOptions& options,
                                               std::span<const View> out);

}  // namespace foveal
