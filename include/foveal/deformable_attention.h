#pragma once

#include <optional>

#include "foveal/context.h"
#include "foveal/tensor.h"

namespace foveal {

struct DeformableAttentionOptions {
  /// [L], int32 or int64: the points of each level, if they differ. `locations` and `weights` then
  /// have one axis of all K points in place of the two axes L and P.
  std::optional<ConstView> points{};
  /// Takes the pixel floor(x * width + 0.5), clamped to the level, and likewise in y, as D-FINE
  /// does. Locations then have zero gradients.
  bool discrete = false;
};

template <class Array>
struct DeformableAttentionGradients {
  Array value;
  Array locations;
  Array weights;
};

/// Multi-scale deformable attention: each query and head sums weighted samples of the levels of a
/// feature pyramid. A sample is bilinear at (x * width - 0.5, y * height - 0.5), and zero outside.
///
///   value      [N, S, heads, C]: the pixels of all levels, in row-major order
///   shapes     [L, 2], int32 or int64: each level's (height, width), on the host or the device
///   locations  [N, Q, heads, L, P, 2]: (x, y), from 0 to 1 across a level
///   weights    [N, Q, heads, L, P]
///
/// The result is [N, Q, heads * C], of the type of `value`. Locations and weights may each have
/// another float type, but float64 only beside float64 values.
FOVEAL_API Tensor deformable_attention(const Context& context, const ConstView& value,
                                       const ConstView& shapes, const ConstView& locations,
                                       const ConstView& weights,
                                       const DeformableAttentionOptions& options = {});
FOVEAL_API void deformable_attention(const Context& context, const ConstView& value,
                                     const ConstView& shapes, const ConstView& locations,
                                     const ConstView& weights,
                                     const DeformableAttentionOptions& options, const View& out);

/// `grad` is that of the result. Each gradient has the shape and type of its argument.
FOVEAL_API DeformableAttentionGradients<Tensor> deformable_attention_backward(
    const Context& context, const ConstView& grad, const ConstView& value, const ConstView& shapes,
    const ConstView& locations, const ConstView& weights,
    const DeformableAttentionOptions& options = {});
FOVEAL_API void deformable_attention_backward(const Context& context, const ConstView& grad,
                                              const ConstView& value, const ConstView& shapes,
                                              const ConstView& locations, const ConstView& weights,
                                              const DeformableAttentionOptions& options,
                                              const DeformableAttentionGradients<View>& out);

}  // namespace foveal
