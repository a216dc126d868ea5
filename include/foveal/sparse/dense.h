#pragma once

#include "foveal/sparse/tensor.h"

// A dense array is [N, C, D, H, W], or [N, C, H, W] for a 2D grid.

namespace foveal::sparse {

struct ToDenseOptions {
  Layout layout = Layout::Contiguous;  ///< Of an allocated result.
};

/// The values at their sites, and zero elsewhere. Read as [N, C * D, H, W], the contiguous result
/// is the bird's-eye-view map.
FOVEAL_API Tensor to_dense(const Context& context, const SparseView& x,
                           const ToDenseOptions& options = {});
FOVEAL_API void to_dense(const Context& context, const SparseView& x, const ToDenseOptions& options,
                         const View& out);

/// The gradient for the values of `x`: the dense `grad`, read at its sites.
FOVEAL_API Tensor to_dense_backward(const Context& context, const ConstView& grad,
                                    const SparseSites& x);
FOVEAL_API void to_dense_backward(const Context& context, const ConstView& grad,
                                  const SparseSites& x, const View& out);

/// The cells in which some channel is not zero, sorted, with int32 coordinates.
FOVEAL_API SparseTensor from_dense(const Context& context, const ConstView& dense);

/// The dense gradient, given `y = from_dense(...)` and `grad` [nnz, C] for its values.
FOVEAL_API Tensor from_dense_backward(const Context& context, const ConstView& grad,
                                      const SparseSites& y, const ToDenseOptions& options = {});
FOVEAL_API void from_dense_backward(const Context& context, const ConstView& grad,
                                    const SparseSites& y, const ToDenseOptions& options,
                                    const View& out);

}  // namespace foveal::sparse
