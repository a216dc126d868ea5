#include "foveal/sparse/pool.h"

#include "bindings/python/sparse/module.h"

namespace foveal::python {
namespace {

nb::object max_pool(nb::handle x, nb::handle rulebook, nb::handle out, nb::handle backend) {
  Invocation call("sparse.max_pool", backend);
  const SparseView input = tensor_argument(call, "x", x);
  const sparse::Rulebook pairs = rulebook_argument(call, rulebook);
  return values_into(call, out, [&](const Context& context, const auto&... view) {
    return sparse::max_pool(context, input, pairs, view...);
  });
}

nb::object max_pool_backward(nb::handle grad, nb::handle x, nb::handle y, nb::handle rulebook,
                             nb::handle ties, nb::handle out, nb::handle backend) {
  Invocation call("sparse.max_pool_backward", backend);
  const ConstView upstream = call.input("grad", grad);
  const SparseView input = tensor_argument(call, "x", x);
  const SparseView output = tensor_argument(call, "y", y);
  const sparse::Rulebook pairs = rulebook_argument(call, rulebook);
  const sparse::MaxPoolBackwardOptions options{
      static_cast<sparse::Ties>(call.choice("ties", ties, {"all", "first"}))};
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return sparse::max_pool_backward(context, upstream, input, output, pairs, options, view...);
  });
}

nb::object avg_pool(nb::handle x, nb::handle rulebook, nb::handle out, nb::handle backend) {
  Invocation call("sparse.avg_pool", backend);
  const SparseView input = tensor_argument(call, "x", x);
  const sparse::Rulebook pairs = rulebook_argument(call, rulebook);
  return values_into(call, out, [&](const Context& context, const auto&... view) {
    return sparse::avg_pool(context, input, pairs, view...);
  });
}

nb::object avg_pool_backward(nb::handle grad, nb::handle rulebook, nb::handle out,
                             nb::handle backend) {
  Invocation call("sparse.avg_pool_backward", backend);
  const ConstView upstream = call.input("grad", grad);
  const sparse::Rulebook pairs = rulebook_argument(call, rulebook);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return sparse::avg_pool_backward(context, upstream, pairs, view...);
  });
}

}  // namespace

void bind_sparse_pool(nb::module_& module) {
  define(module, "max_pool", max_pool);
  define(module, "max_pool_backward", max_pool_backward);
  define(module, "avg_pool", avg_pool);
  define(module, "avg_pool_backward", avg_pool_backward);
}

}  // namespace foveal::python
