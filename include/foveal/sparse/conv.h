#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "foveal/sparse/rulebook.h"

namespace foveal::sparse {

struct PackedWeightState;  // Internal.

/// A copy of a convolution's weight, pre-packed in the layout that the backend's kernel reads.
/// Results are bit-identical to those of the plain weight. It is immutable, and copies share it.
class FOVEAL_API PackedWeight {
 public:
  // No move operations, so there is no empty moved-from state.
  PackedWeight(const PackedWeight&) = default;
  PackedWeight& operator=(const PackedWeight&) = default;

  /// The weight as it was given.
  const Tensor& weight() const;

 private:
  friend struct PackedWeightState;

  explicit PackedWeight(std::shared_ptr<const PackedWeightState> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const PackedWeightState> state_;
};

FOVEAL_API PackedWeight pack_weight(const Context& context, const ConstView& weight);

/// The steps after the sum, in this order: relu((sum + bias) * scale + shift + residual). They take
/// no pass over memory of their own, and 16-bit results are rounded once, after the last.
/// `conv_backward` differentiates the sum and the bias only.
struct ConvOptions {
  std::optional<ConstView> bias{};      ///< [Cout]
  std::optional<ConstView> scale{};     ///< [Cout]
  std::optional<ConstView> shift{};     ///< [Cout]
  std::optional<ConstView> residual{};  ///< [outputs, Cout]
  bool relu = false;                    ///< Sets negative values to zero. NaN stays NaN.
};

/// y[output] = bias + the sum over its pairs of x[input] * weight[tap], with no flip of the kernel.
///
/// The rulebook makes it a regular, submanifold or inverse convolution, and `x` must have its input
/// sites. `weight` is [Kd, Kh, Kw, Cin, Cout], or [Kh, Kw, Cin, Cout] on a 2D grid. All arrays have
/// the same dtype. The overloads with `out` write the values there.
FOVEAL_API SparseTensor conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
                             const ConstView& weight, const ConvOptions& options = {});
FOVEAL_API void conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
                     const ConstView& weight, const ConvOptions& options, const View& out);
FOVEAL_API SparseTensor conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
                             const PackedWeight& weight, const ConvOptions& options = {});
FOVEAL_API void conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
                     const PackedWeight& weight, const ConvOptions& options, const View& out);

/// Which gradients to compute.
struct ConvBackwardOptions {
  bool input_grad = true;
  bool weight_grad = true;
  bool bias_grad = true;
};

/// Each gradient has its argument's shape, and is absent unless requested.
template <class Array>
struct ConvGradients {
  std::optional<Array> input{};  ///< For the values of `x`.
  std::optional<Array> weight{};
  std::optional<Array> bias{};
};

/// The gradients of `conv`, given `grad` [outputs, Cout] for the values of its result.
FOVEAL_API ConvGradients<Tensor> conv_backward(const Context& context, const ConstView& grad,
                                               const SparseView& x, const Rulebook& rulebook,
                                               const ConstView& weight,
                                               const ConvBackwardOptions& options = {});

/// Computes the gradients that `options` requests and `out` has an array for.
FOVEAL_API void conv_backward(const Context& context, const ConstView& grad, const SparseView& x,
                              const Rulebook& rulebook, const ConstView& weight,
                              const ConvBackwardOptions& options, const ConvGradients<View>& out);

}  // namespace foveal::sparse
