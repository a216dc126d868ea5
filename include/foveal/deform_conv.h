#pragma once

#include <optional>

#include "foveal/context.h"
#include "foveal/im2sequence.h"
#include "foveal/tensor.h"

namespace foveal {

struct DeformConvOptions {
  Size2d stride = 1;
  Padding2d padding = 0;
  Size2d dilation = 1;
  /// [N, offset groups * Kh * Kw, Ho, Wo]: a factor for each sample.
  std::optional<ConstView> mask{};
  /// [Cout]. The backward does not read it.
  std::optional<ConstView> bias{};
};

/// The gradients to compute. There is none for a mask that is not given.
struct DeformConvBackwardOptions {
  bool input_grad = true;
  bool offset_grad = true;
  bool weight_grad = true;
  bool bias_grad = true;
  bool mask_grad = true;
};

template <class Array>
struct DeformConvGradients {
  std::optional<Array> input{};
  std::optional<Array> offset{};
  std::optional<Array> weight{};
  std::optional<Array> bias{};
  std::optional<Array> mask{};
};

/// Deformable convolution, as in torchvision: each tap of each window is moved by its own offset,
/// and read bilinearly. Pixels outside the map are zero.
///
///   x       [N, C, H, W]
///   offset  [N, offset groups * Kh * Kw * 2, Ho, Wo]: (dy, dx) in pixels, for each tap
///   weight  [Cout, C / groups, Kh, Kw]
///
/// The shapes give the numbers of groups. The result is [N, Cout, Ho, Wo], of the type and layout
/// of `x`. The offset and the mask may each have another float type, but float64 only if `x` has.
FOVEAL_API Tensor deform_conv2d(const Context& context, const ConstView& x, const ConstView& offset,
                                const ConstView& weight, const DeformConvOptions& options = {});
FOVEAL_API void deform_conv2d(const Context& context, const ConstView& x, const ConstView& offset,
                              const ConstView& weight, const DeformConvOptions& options,
                              const View& out);

/// `grad` is that of the result. Each gradient has the shape and type of its argument.
FOVEAL_API DeformConvGradients<Tensor> deform_conv2d_backward(
    const Context& context, const ConstView& grad, const ConstView& x, const ConstView& offset,
    const ConstView& weight, const DeformConvOptions& options = {},
    const DeformConvBackwardOptions& wanted = {});
/// Computes the gradients that are wanted and have an array in `out`.
FOVEAL_API void deform_conv2d_backward(const Context& context, const ConstView& grad,
                                       const ConstView& x, const ConstView& offset,
                                       const ConstView& weight, const DeformConvOptions& options,
                                       const DeformConvBackwardOptions& wanted,
                                       const DeformConvGradients<View>& out);

}  // namespace foveal
