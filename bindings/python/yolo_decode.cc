#include "foveal/yolo_decode.h"

#include "bindings/python/module.h"

namespace foveal::python {
namespace {

nb::object decode(nb::handle x, nb::handle grid, nb::handle stride, nb::handle anchor_grid,
                  nb::handle offset, nb::handle logits, nb::handle return_max, nb::handle out,
                  nb::handle backend) {
  Invocation call("yolo_decode", backend);
  const ConstView head = call.input("x", x);
  const ConstView cells = call.input("grid", grid);
  const ConstView strides = call.input("stride", stride);
  const ConstView anchors = call.input("anchor_grid", anchor_grid);
  YoloDecodeOptions options{call.real("offset", offset), call.flag("logits", logits)};
  const bool wants_max = call.flag("return_max", return_max);
  Tensor max_abs;
  nb::object decoded = call.run_into(out, [&](const Context& context, const auto&... view) {
    if (wants_max) {
      const DType wide = head.dtype == DType::Float64 ? DType::Float64 : DType::Float32;
      max_abs = Tensor(context, {}, wide, head.device);
      options.max_abs = max_abs.view();
    }
    return yolo_decode(context, head, cells, strides, anchors, options, view...);
  });
  if (!wants_max) return decoded;
  return nb::make_tuple(decoded, call.result(max_abs));
}

}  // namespace

void bind_yolo_decode(nb::module_& module) { define(module, "yolo_decode", decode); }

}  // namespace foveal::python
