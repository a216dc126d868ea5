#include "foveal/im2sequence.h"

#include "bindings/python/module.h"

namespace foveal::python {
namespace {

Im2SequenceOptions options_of(Invocation& call, nb::handle kernel_size, nb::handle stride,
                              nb::handle padding, nb::handle dilation, nb::handle sizes,
                              nb::handle out_stride) {
  const Dims sides = call.integers("padding", padding, {1, 2, 4});
  const auto side = [&](int i) { return sides[i % sides.size()]; };
  return {.kernel_size = call.pair("kernel_size", kernel_size),
          .stride = call.pair("stride", stride),
          .padding = {side(0), side(1), side(2), side(3)},
          .dilation = call.pair("dilation", dilation),
          .sizes = call.optional_input("sizes", sizes),
          .out_stride = call.pair("out_stride", out_stride)};
}

/// Gives (values, offsets).
nb::object forward(nb::handle x, nb::handle kernel_size, nb::handle stride, nb::handle padding,
                   nb::handle dilation, nb::handle sizes, nb::handle out_stride, nb::handle out,
                   nb::handle backend) {
  Invocation call("im2sequence", backend);
  const ConstView images = call.input("x", x);
  const auto options = options_of(call, kernel_size, stride, padding, dilation, sizes, out_stride);
  const auto run = [&](const auto&... view) {
    return call.run(
        [&](const Context& context) { return im2sequence(context, images, options, view...); });
  };
  if (out.is_none()) return call.result(run());
  return nb::make_tuple(out, wrap(run(call.output("out", out)), {}));
}

nb::object backward(nb::handle grad, nb::handle offsets, nb::handle input_shape,
                    nb::handle kernel_size, nb::handle stride, nb::handle padding,
                    nb::handle dilation, nb::handle sizes, nb::handle out_stride,
                    nb::handle channels_last, nb::handle out, nb::handle backend) {
  Invocation call("im2sequence_backward", backend);
  const MaybeRagged gradient = call.maybe_ragged("grad", grad, offsets);
  const Dims shape = call.integers("input_shape", input_shape, {4});
  auto options = options_of(call, kernel_size, stride, padding, dilation, sizes, out_stride);
  options.layout = call.layout(channels_last);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return im2sequence_backward(context, gradient, shape, options, view...);
  });
}

}  // namespace

void bind_im2sequence(nb::module_& module) {
  define(module, "im2sequence", forward);
  define(module, "im2sequence_backward", backward);
}

}  // namespace foveal::python
