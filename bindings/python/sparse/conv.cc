#include "foveal/sparse/conv.h"

#include "bindings/python/sparse/module.h"

namespace foveal::python {
namespace {

using sparse::PackedWeight;

/// What a `foveal.sparse.PackedWeight` wraps. Nothing for an array.
std::optional<PackedWeight> packed_argument(nb::handle weight) {
  const nb::object native = attribute_or_none(weight, "_native_weight");
  if (native.is_none()) return std::nullopt;
  return nb::cast<const PackedWeight&>(native);
}

nb::object pack_weight(nb::handle weight, nb::handle backend) {
  Invocation call("sparse.pack_weight", backend);
  const ConstView plain = call.input("weight", weight);
  const PackedWeight packed =
      call.run([&](const Context& context) { return sparse::pack_weight(context, plain); });
  return nb::make_tuple(packed, call.result(packed.weight()));
}

nb::object conv(nb::handle x, nb::handle rulebook, nb::handle weight, nb::handle bias,
                nb::handle out, nb::handle backend) {
  Invocation call("sparse.conv", backend);
  const SparseView input = tensor_argument(call, "x", x);
  const sparse::Rulebook pairs = rulebook_argument(call, rulebook);
  const sparse::ConvOptions options{call.optional_input("bias", bias)};
  const auto run = [&](const auto& given) {
    return values_into(call, out, [&](const Context& context, const auto&... view) {
      return sparse::conv(context, input, pairs, given, options, view...);
    });
  };
  const std::optional<PackedWeight> packed = packed_argument(weight);
  return packed ? run(*packed) : run(call.input("weight", weight));
}

/// Each `out` is an array or None. Gives the three gradients, or None if it wrote to any of them.
nb::object conv_backward(nb::handle grad, nb::handle x, nb::handle rulebook, nb::handle weight,
                         nb::handle input_grad, nb::handle weight_grad, nb::handle bias_grad,
                         nb::handle input_out, nb::handle weight_out, nb::handle bias_out,
                         nb::handle backend) {
  Invocation call("sparse.conv_backward", backend);
  const ConstView upstream = call.input("grad", grad);
  const SparseView input = tensor_argument(call, "x", x);
  const sparse::Rulebook pairs = rulebook_argument(call, rulebook);
  const std::optional<PackedWeight> packed = packed_argument(weight);
  const ConstView plain = packed ? packed->weight().view() : call.input("weight", weight);
  const sparse::ConvBackwardOptions options{call.flag("input_grad", input_grad),
                                            call.flag("weight_grad", weight_grad),
                                            call.flag("bias_grad", bias_grad)};
  const auto place = [&](nb::handle out) {
    return out.is_none() ? std::nullopt : std::optional(call.output("out", out));
  };
  const sparse::ConvGradients<View> out{place(input_out), place(weight_out), place(bias_out)};
  if (out.input || out.weight || out.bias) {
    call.run([&](const Context& context) {
      sparse::conv_backward(context, upstream, input, pairs, plain, options, out);
    });
    return nb::none();
  }
  const sparse::ConvGradients<Tensor> results = call.run([&](const Context& context) {
    return sparse::conv_backward(context, upstream, input, pairs, plain, options);
  });
  return nb::make_tuple(optional_result(call, results.input), optional_result(call, results.weight),
                        optional_result(call, results.bias));
}

}  // namespace

void bind_sparse_conv(nb::module_& module) {
  const nb::class_<PackedWeight> opaque(module, "PackedWeight");
  define(module, "pack_weight", pack_weight);
  define(module, "conv", conv);
  define(module, "conv_backward", conv_backward);
}

}  // namespace foveal::python
