#pragma once

#include "foveal/backend/sparse/rulebook.h"
#include "foveal/sparse/pool.h"

// In each of these, all arrays have the same dtype, `out` is not empty, and sums are in tap order.

namespace foveal::backend {

struct SparseMaxPool {
  static constexpr std::string_view kName = "sparse.max_pool";
  using Result = void;

  ConstView x;  ///< [inputs, C]
  const PairList& forward;
  View out;  ///< [outputs, C]

  const ConstView& subject() const { return x; }
};

/// An input is a maximum where it equals the output, or both are NaN.
struct SparseMaxPoolBackward {
  static constexpr std::string_view kName = "sparse.max_pool_backward";
  using Result = void;

  ConstView grad;  ///< [outputs, C]
  ConstView x;     ///< [inputs, C]
  ConstView y;     ///< [outputs, C]
  const PairList& forward;
  const PairList& backward;
  sparse::Ties ties;
  View out;  ///< [inputs, C]

  const ConstView& subject() const { return grad; }
};

struct SparseAvgPool {
  static constexpr std::string_view kName = "sparse.avg_pool";
  using Result = void;

  ConstView x;  ///< [inputs, C]
  const PairList& forward;
  View out;  ///< [outputs, C]

  const ConstView& subject() const { return x; }
};

struct SparseAvgPoolBackward {
  static constexpr std::string_view kName = "sparse.avg_pool_backward";
  using Result = void;

  ConstView grad;  ///< [outputs, C]
  const PairList& forward;
  const PairList& backward;
  View out;  ///< [inputs, C]

  const ConstView& subject() const { return grad; }
};

}  // namespace foveal::backend
