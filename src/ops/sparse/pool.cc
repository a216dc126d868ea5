#include "foveal/sparse/pool.h"

#include "foveal/backend/sparse/pool.h"
#include "ops/sparse/checks.h"

namespace foveal::sparse {
namespace {

template <class Pool>
Tensor pool(const Context& context, const SparseView& x, const Rulebook& rulebook,
            const View* out) {
  Call call(context, Pool::kName);
  check_rulebook_input(call, x, rulebook);
  const Destination y = destination(call, "out", out, {output_rows(rulebook), x.values.shape[1]},
                                    x.values.dtype, {{kX.values, x.values}});
  if (y.view.size() > 0)
    call.run(Pool{x.values, RulebookState::tensors_of(rulebook).forward, y.view});
  return y.result;
}

Tensor max_gradient(const Context& context, const ConstView& grad, const SparseView& x,
                    const SparseView& y, const Rulebook& rulebook, Ties ties, const View* out) {
  Call call(context, "sparse.max_pool_backward");
  check_rulebook_input(call, x, rulebook);
  check_rulebook_output(call, y, rulebook);
  for (const Argument& output : {Argument{kY.values, y.values}, Argument{"grad", grad}}) {
    call.check_input(output.name, output.view, {x.values.dtype});
    call.check_shape(output.name, output.view, {output_rows(rulebook), x.values.shape[1]},
                     "[outputs, C]");
  }
  if (ties != Ties::All && ties != Ties::First) {
    call.refuse("ties must be All or First, got ", static_cast<int>(ties));
  }
  const Destination dx =
      destination(call, "out", out, x.values.shape, grad.dtype,
                  {{"grad", grad}, {kX.values, x.values}, {kY.values, y.values}});
  const backend::RulebookTensors& pairs = RulebookState::tensors_of(rulebook);
  if (dx.view.size() > 0) {
    call.run(backend::SparseMaxPoolBackward{grad, x.values, y.values, pairs.forward, pairs.backward,
                                            ties, dx.view});
  }
  return dx.result;
}

Tensor avg_gradient(const Context& context, const ConstView& grad, const Rulebook& rulebook,
                    const View* out) {
  Call call(context, "sparse.avg_pool_backward");
  call.check_input("grad", grad, kFloatTypes);
  call.check_input("rulebook", rulebook.input_coords(), kIndexTypes);
  if (grad.rank() != 2 || grad.shape[0] != output_rows(rulebook)) {
    call.refuse("grad must have shape [", output_rows(rulebook), ", C], a row an output, got ",
                grad.shape);
  }
  call.check_range("the number of channels", grad.shape[1], 0, kMaxExtent);
  const Dims shape{rulebook.input_coords().shape()[0], grad.shape[1]};
  const Destination dx = destination(call, "out", out, shape, grad.dtype, {{"grad", grad}});
  const backend::RulebookTensors& pairs = RulebookState::tensors_of(rulebook);
  if (dx.view.size() > 0) {
    call.run(backend::SparseAvgPoolBackward{grad, pairs.forward, pairs.backward, dx.view});
  }
  return dx.result;
}

}  // namespace

SparseTensor max_pool(const Context& context, const SparseView& x, const Rulebook& rulebook) {
  return on_output_sites(context, rulebook,
                         pool<backend::SparseMaxPool>(context, x, rulebook, nullptr));
}

void max_pool(const Context& context, const SparseView& x, const Rulebook& rulebook,
              const View& out) {
  pool<backend::SparseMaxPool>(context, x, rulebook, &out);
}

Tensor max_pool_backward(const Context& context, const ConstView& grad, const SparseView& x,
                         const SparseView& y, const Rulebook& rulebook,
                         const MaxPoolBackwardOptions& options) {
  return max_gradient(context, grad, x, y, rulebook, options.ties, nullptr);
}

void max_pool_backward(const Context& context, const ConstView& grad, const SparseView& x,
                       const SparseView& y, const Rulebook& rulebook,
                       const MaxPoolBackwardOptions& options, const View& out) {
  max_gradient(context, grad, x, y, rulebook, options.ties, &out);
}

SparseTensor avg_pool(const Context& context, const SparseView& x, const Rulebook& rulebook) {
  return on_output_sites(context, rulebook,
                         pool<backend::SparseAvgPool>(context, x, rulebook, nullptr));
}

void avg_pool(const Context& context, const SparseView& x, const Rulebook& rulebook,
              const View& out) {
  pool<backend::SparseAvgPool>(context, x, rulebook, &out);
}

Tensor avg_pool_backward(const Context& context, const ConstView& grad, const Rulebook& rulebook) {
  return avg_gradient(context, grad, rulebook, nullptr);
}

void avg_pool_backward(const Context& context, const ConstView& grad, const Rulebook& rulebook,
                       const View& out) {
  avg_gradient(context, grad, rulebook, &out);
}

}  // namespace foveal::sparse
