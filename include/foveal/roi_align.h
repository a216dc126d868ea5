#pragma once

#include <optional>
#include <span>
#include <vector>

#include "foveal/ragged.h"

namespace foveal {

struct RoiAlignOptions {
  /// Bins a box. Backward takes them from the gradient if this is left at zero.
  Size2d output_size{};
  /// From box coordinates to pixels of the feature map.
  double spatial_scale = 1.0;
  /// Samples a bin and axis, at most 1024. Zero or less: ceil(bin size).
  int64_t sampling_ratio = 0;
  /// Puts pixel centres at half-integers. False also widens boxes to at least one pixel.
  bool aligned = true;
  /// The result's layout, where the call allocates it. Unset: that of `x`, or of `grad`.
  std::optional<Layout> layout{};
};

/// Averages bilinear samples of `x` [N, C, H, W] over a grid of bins in each box.
///
/// `boxes` are (x1, y1, x2, y2) of any type: a ragged batch of [R, 4] with one item an image,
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
  /// Bins a box. Backward takes them from the gradient if this is left at zero.
  Size2d output_size{};
  /// From box coordinates to pixels, one for each map, from the finest to the coarsest.
  std::vector<double> spatial_scales{};
  /// As in RoiAlignOptions, like `aligned`.
  int64_t sampling_ratio = 0;
  bool aligned = true;
  /// The side of a square box that belongs to `canonical_level`.
  double canonical_scale = 224;
  int64_t canonical_level = 4;
  /// The results' layout, where the call allocates them. Unset: that of the first map, or of
  /// `grad`.
  std::optional<Layout> layout{};
};

/// roi_align on a feature pyramid: each box is pooled from the map that suits its size.
///
/// `features` are 1 to 32 maps [N, C, H, W] of one type, N and C. A map's level is
/// round(-log2(its scale)), and a box's floor(canonical_level + log2(sqrt(area) / canonical_scale)
/// + 1e-6). A box goes to the highest level that is not above its own, or else to the first map.
/// Returns [R, C, output height, output width], in the order of `boxes`.
FOVEAL_API Tensor multi_scale_roi_align(const Context& context, std::span<const ConstView> features,
                                        const MaybeRagged& boxes,
                                        const MultiScaleRoiAlignOptions& options);
FOVEAL_API void multi_scale_roi_align(const Context& context, std::span<const ConstView> features,
                                      const MaybeRagged& boxes,
                                      const MultiScaleRoiAlignOptions& options, const View& out);

/// The gradient for each map, whose shapes are `input_shapes`. That of a map without boxes is zero.
FOVEAL_API std::vector<Tensor> multi_scale_roi_align_backward(
    const Context& context, const ConstView& grad, const MaybeRagged& boxes,
    std::span<const Dims> input_shapes, const MultiScaleRoiAlignOptions& options);
FOVEAL_API void multi_scale_roi_align_backward(const Context& context, const ConstView& grad,
                                               const MaybeRagged& boxes,
                                               std::span<const Dims> input_shapes,
                                               const MultiScaleRoiAlignOptions& options,
                                               std::span<const View> out);

}  // namespace foveal
