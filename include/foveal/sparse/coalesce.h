#pragma once

#include "foveal/sparse/tensor.h"

namespace foveal::sparse {

enum class Reduce { Sum, Mean, Max };

struct CoalesceOptions {
  Reduce reduce = Reduce::Sum;
};

/// Merges the rows that share a site, in input order, and sorts the sites by (n, z, y, x).
/// Reduce::Max propagates NaN.
FOVEAL_API SparseTensor coalesce(const Context& context, const SparseView& x,
                                 const CoalesceOptions& options = {});

}  // namespace foveal::sparse
