// The sparse operators that make a handle: a rulebook or a packed weight.

#include "bindings/python/module.h"
#include "bindings/python/parameters.h"

namespace foveal::python {
namespace {

using sparse::Rulebook;

/// (native rulebook, input coordinates, output coordinates). The package gives out only copies.
nb::object with_coords(const Invocation& call, const Rulebook& rulebook) {
  return nb::make_tuple(rulebook, call.result(rulebook.input_coords()),
                        call.result(rulebook.output_coords()));
}

Dims sizes(const Invocation& call, const char* name, nb::handle value, const SparseSites& x) {
  return call.integers(name, value, {1, x.shape.size() - 1});
}

nb::object build(nb::handle x, nb::handle kernel_size, nb::handle stride, nb::handle padding,
                 nb::handle dilation, nb::handle submanifold, nb::handle transposed,
                 nb::handle output_padding, nb::handle allow_duplicates, nb::handle backend) {
  Invocation call("sparse.rulebook", backend);
  const SparseSites sites = sites_argument(call, "x", x);
  const sparse::RulebookOptions options{sizes(call, "kernel_size", kernel_size, sites),
                                        sizes(call, "stride", stride, sites),
                                        sizes(call, "padding", padding, sites),
                                        sizes(call, "dilation", dilation, sites),
                                        call.flag("submanifold", submanifold),
                                        call.flag("transposed", transposed),
                                        sizes(call, "output_padding", output_padding, sites),
                                        call.flag("allow_duplicates", allow_duplicates)};
  return with_coords(call, call.run([&](const Context& context) {
    return sparse::rulebook(context, sites, options);
  }));
}

nb::object from_pairs(nb::handle x, nb::handle y, nb::handle pairs, nb::handle counts,
                      nb::handle kernel_size, nb::handle backend) {
  Invocation call("sparse.rulebook_from_pairs", backend);
  const SparseSites inputs = sites_argument(call, "x", x);
  const SparseSites outputs = sites_argument(call, "y", y);
  const ConstView lines = call.indices("pairs", pairs);
  const ConstView tap_counts = call.indices("counts", counts);
  const Dims kernel = sizes(call, "kernel_size", kernel_size, inputs);
  return with_coords(call, call.run([&](const Context& context) {
    return sparse::rulebook_from_pairs(context, inputs, outputs, lines, tap_counts, kernel);
  }));
}

/// (pairs, counts), as the kind of array that `like` is.
nb::object to_pairs(nb::handle rulebook, nb::handle like) {
  Invocation call("sparse.export_pairs", nb::none());
  call.input("rulebook", like);
  const Rulebook& native = rulebook_argument(call, rulebook);
  const sparse::RulebookPairs exported =
      call.run([&](const Context& context) { return sparse::export_pairs(context, native); });
  return nb::make_tuple(call.result(exported.pairs), call.result(exported.counts));
}

nb::object pack_weight(nb::handle weight, nb::handle backend) {
  Invocation call("sparse.pack_weight", backend);
  const ConstView plain = call.input("weight", weight);
  const sparse::PackedWeight packed =
      call.run([&](const Context& context) { return sparse::pack_weight(context, plain); });
  return nb::make_tuple(packed, call.result(packed.weight()));
}

}  // namespace

void bind_sparse_handles(nb::module_& module) {
  nb::class_<Rulebook>(module, "NativeRulebook")
      .def("kernel_size", [](const Rulebook& self) { return tuple_of(self.kernel_size()); })
      .def("input_shape", [](const Rulebook& self) { return tuple_of(self.input_shape()); })
      .def("output_shape", [](const Rulebook& self) { return tuple_of(self.output_shape()); })
      .def("num_pairs", &Rulebook::num_pairs, nb::call_guard<WithoutGil>())
      .def("inverse", &Rulebook::inverse);
  const nb::class_<sparse::PackedWeight> opaque(module, "NativeWeight");
  define(module,
         "sparse_rulebook(x: Tensor[Array], kernel_size: Sizes, stride: Sizes, padding: Sizes, "
         "dilation: Sizes, submanifold: bool, transposed: bool, output_padding: Sizes, "
         "allow_duplicates: bool, backend: str | None) -> "
         "tuple[NativeRulebook, Array, Array]",
         build);
  define(module,
         "sparse_rulebook_from_pairs(x: Tensor[Array], y: Tensor[Array], pairs: Array, "
         "counts: Array, kernel_size: Sizes, backend: str | None) -> "
         "tuple[NativeRulebook, Array, Array]",
         from_pairs);
  define(module, "sparse_export_pairs(rulebook: Rulebook, like: ArrayT) -> tuple[ArrayT, ArrayT]",
         to_pairs);
  define(module,
         "sparse_pack_weight(weight: ArrayT, backend: str | None) -> tuple[NativeWeight, ArrayT]",
         pack_weight);
}

}  // namespace foveal::python
