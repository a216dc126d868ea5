#pragma once

// Moves rows of features between points. `values` are floats: one cloud [N, C], a batch [B, N, C],
// or a ragged batch. Indices are int32 or int64, count from their own cloud's first row, and name
// no row if they are -1. For a batch, they are ragged too, or their first axis is B.
//
// A backward takes the forward's arguments, and gives a gradient of the shape of `values`.

#include <optional>

#include "foveal/ragged.h"
#include "foveal/sparse/coalesce.h"

namespace foveal::points {

using sparse::Reduce;

/// The row of `values` for each of `indices` [...], as [..., C]. An index of -1 gives zeros.
FOVEAL_API Tensor group(const Context& context, const MaybeRagged& values,
                        const MaybeRagged& indices);
FOVEAL_API void group(const Context& context, const MaybeRagged& values, const MaybeRagged& indices,
                      const View& out);

/// It reads no element of `values`.
FOVEAL_API Tensor group_backward(const Context& context, const ConstView& grad,
                                 const MaybeRagged& values, const MaybeRagged& indices);
FOVEAL_API void group_backward(const Context& context, const ConstView& grad,
                               const MaybeRagged& values, const MaybeRagged& indices,
                               const View& out);

/// Sums of the rows `indices` [..., K] times `weights` [..., K], as [..., C]. An index of -1 adds
/// nothing, whatever its weight.
FOVEAL_API Tensor interpolate(const Context& context, const MaybeRagged& values,
                              const MaybeRagged& indices, const ConstView& weights);
FOVEAL_API void interpolate(const Context& context, const MaybeRagged& values,
                            const MaybeRagged& indices, const ConstView& weights, const View& out);

struct InterpolateGradients {
  Tensor values;
  Tensor weights;
};

FOVEAL_API InterpolateGradients interpolate_backward(const Context& context, const ConstView& grad,
                                                     const MaybeRagged& values,
                                                     const MaybeRagged& indices,
                                                     const ConstView& weights);
/// Without `weights_grad`, it reads no element of `values`.
FOVEAL_API void interpolate_backward(const Context& context, const ConstView& grad,
                                     const MaybeRagged& values, const MaybeRagged& indices,
                                     const ConstView& weights, const View& values_grad,
                                     const std::optional<View>& weights_grad = std::nullopt);

/// Reduces the rows of `values` that share an `index`, which has one element for each row. Gives
/// [size, C], or [B, size, C] for a batch, with zeros where no row arrives. Max propagates NaN.
FOVEAL_API Tensor scatter(const Context& context, const MaybeRagged& values, const ConstView& index,
                          int64_t size, Reduce reduce);
FOVEAL_API void scatter(const Context& context, const MaybeRagged& values, const ConstView& index,
                        int64_t size, Reduce reduce, const View& out);

/// The gradient of a maximum goes to the first row that has it. Only Max reads `values`.
FOVEAL_API Tensor scatter_backward(const Context& context, const ConstView& grad,
                                   const MaybeRagged& values, const ConstView& index, int64_t size,
                                   Reduce reduce);
FOVEAL_API void scatter_backward(const Context& context, const ConstView& grad,
                                 const MaybeRagged& values, const ConstView& index, int64_t size,
                                 Reduce reduce, const View& out);

}  // namespace foveal::points
