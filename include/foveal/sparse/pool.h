#pragma once

#include "foveal/sparse/rulebook.h"

namespace foveal::sparse {

/// Which inputs get an output's gradient, when several equal its maximum.
enum class Ties {
  All,    ///< Each gets all of it, as in Paddle.
  First,  ///< The input at the lowest tap, as in dense pooling.
};

struct MaxPoolBackwardOptions {
  Ties ties = Ties::All;
};

// `x` must have the rulebook's input sites. Only stored values take part, and an output that no
// input feeds is zero. The overloads with `out` write the values there.

/// Each output is the largest of its inputs, channel by channel. NaN propagates.
FOVEAL_API SparseTensor max_pool(const Context& context, const SparseView& x,
                                 const Rulebook& rulebook);
FOVEAL_API void max_pool(const Context& context, const SparseView& x, const Rulebook& rulebook,
                         const View& out);

/// The gradient for the values of `x`, given `y = max_pool(x)` and `grad` for the values of `y`.
FOVEAL_API Tensor max_pool_backward(const Context& context, const ConstView& grad,
                                    const SparseView& x, const SparseView& y,
                                    const Rulebook& rulebook,
                                    const MaxPoolBackwardOptions& options = {});
FOVEAL_API void max_pool_backward(const Context& context, const ConstView& grad,
                                  const SparseView& x, const SparseView& y,
                                  const Rulebook& rulebook, const MaxPoolBackwardOptions& options,
                                  const View& out);

/// Each output is the mean of its inputs. Empty cells do not count in the divisor.
FOVEAL_API SparseTensor avg_pool(const Context& context, const SparseView& x,
                                 const Rulebook& rulebook);
FOVEAL_API void avg_pool(const Context& context, const SparseView& x, const Rulebook& rulebook,
                         const View& out);

/// The gradient for the input's values, given `grad` for the output's.
FOVEAL_API Tensor avg_pool_backward(const Context& context, const ConstView& grad,
                                    const Rulebook& rulebook);
FOVEAL_API void avg_pool_backward(const Context& context, const ConstView& grad,
                                  const Rulebook& rulebook, const View& out);

}  // namespace foveal::sparse
