#pragma once

#include "foveal/backend/sparse/rulebook.h"
#include "foveal/sparse/conv.h"

// All arrays of a call have the same dtype. Weights are [Kd, Kh, Kw, Cin, Cout], for a 2D grid too.
// Any array may be empty.

namespace foveal::backend {

/// A weight in a backend-specific layout.
struct WeightPacking {
  /// A static string that names the layout. A kernel ignores one that it does not know.
  std::string_view format;
  Tensor data;
};

struct PackWeight {
  static constexpr std::string_view kName = "sparse.pack_weight";
  using Result = WeightPacking;

  ConstView weight;
  View copy;  ///< Contiguous; the kernel copies the weight there.

  const ConstView& subject() const { return weight; }
};

struct SparseConv {
  static constexpr std::string_view kName = "sparse.conv";
  using Result = void;

  ConstView x;  ///< [inputs, Cin]
  const PairList& forward;
  ConstView weight;
  const WeightPacking* packing;   ///< Of `weight`, or null.
  std::optional<ConstView> bias;  ///< [Cout]
  View out;                       ///< [outputs, Cout]
  // As in ConvOptions.
  std::optional<ConstView> scale{};
  std::optional<ConstView> shift{};
  std::optional<ConstView> residual{};
  bool relu = false;

  const ConstView& subject() const { return x; }
  sparse::ConvOptions options() const { return {bias, scale, shift, residual, relu}; }
};

struct SparseConvBackward {
  static constexpr std::string_view kName = "sparse.conv_backward";
  using Result = void;

  ConstView grad;  ///< [outputs, Cout]
  ConstView x;     ///< [inputs, Cin]
  const PairList& forward;
  const PairList& backward;
  ConstView weight;
  sparse::ConvGradients<View> out;  ///< Those requested and not empty; at least one.

  const ConstView& subject() const { return grad; }
};

}  // namespace foveal::backend
