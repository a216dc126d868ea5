#pragma once

#include "foveal/tensor.h"
#include "foveal/view.h"

namespace foveal {

/// The occupied cells of a batch of grids, in any order.
struct SparseSites {
  ConstView coords;  ///< int32 or int64: [nnz, 4] as (n, z, y, x), or [nnz, 3] as (n, y, x).
  Dims shape;        ///< (N, D, H, W) or (N, H, W), of at most 2^59 cells.
};

/// A non-owning sparse tensor in coordinate (COO) form: one row of features per site.
struct SparseView {
  ConstView coords;  ///< This and `shape` are as in SparseSites.
  ConstView values;  ///< Floats [nnz, C].
  Dims shape;

  operator SparseSites() const { return {coords, shape}; }
};

/// A sparse result.
struct SparseTensor {
  Tensor coords;
  Tensor values;
  Dims shape;

  operator SparseView() const { return {coords, values, shape}; }
  operator SparseSites() const { return {coords, shape}; }
};

}  // namespace foveal
