#include "foveal/boxes.h"

#include "bindings/detection/module.h"

namespace foveal::python {
namespace {

nb::object iou(nb::handle boxes1, nb::handle boxes2, nb::handle box_format, nb::handle out,
               nb::handle backend) {
  Invocation call("box_iou", backend);
  const ConstView rows = call.input("boxes1", boxes1);
  const ConstView columns = call.input("boxes2", boxes2);
  const BoxIouOptions options{call.box_format("box_format", box_format)};
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return box_iou(context, rows, columns, options, view...);
  });
}

nb::object convert(nb::handle boxes, nb::handle in_fmt, nb::handle out_fmt, nb::handle out,
                   nb::handle backend) {
  Invocation call("box_convert", backend);
  const ConstView given = call.input("boxes", boxes);
  const BoxFormat from = call.box_format("in_fmt", in_fmt);
  const BoxFormat to = call.box_format("out_fmt", out_fmt);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return box_convert(context, given, from, to, view...);
  });
}

/// `variances` is a tuple of four numbers, or an array.
BoxCodingOptions coding_options(Invocation& call, nb::handle variances, nb::handle inclusive) {
  BoxCodingOptions options{.inclusive = call.flag("inclusive", inclusive)};
  if (nb::isinstance<nb::tuple>(variances)) {
    const nb::tuple numbers = call.items("variances", variances, 4);
    for (size_t i = 0; i < 4; ++i) options.variances[i] = call.real("variances", numbers[i]);
  } else {
    options.prior_variances = call.input("variances", variances);
  }
  return options;
}

nb::object encode(nb::handle boxes, nb::handle priors, nb::handle variances, nb::handle inclusive,
                  nb::handle out, nb::handle backend) {
  Invocation call("box_encode", backend);
  const ConstView given = call.input("boxes", boxes);
  const ConstView origins = call.input("priors", priors);
  const BoxCodingOptions options = coding_options(call, variances, inclusive);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return box_encode(context, given, origins, options, view...);
  });
}

nb::object decode(nb::handle deltas, nb::handle priors, nb::handle variances, nb::handle inclusive,
                  nb::handle max_log_scale, nb::handle out, nb::handle backend) {
  Invocation call("box_decode", backend);
  const ConstView given = call.input("deltas", deltas);
  const ConstView origins = call.input("priors", priors);
  BoxCodingOptions options = coding_options(call, variances, inclusive);
  options.max_log_scale = call.optional_real("max_log_scale", max_log_scale);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return box_decode(context, given, origins, options, view...);
  });
}

}  // namespace

void bind_boxes(nb::module_& module) {
  define(module, "box_iou", iou);
  define(module, "box_convert", convert);
  define(module, "box_encode", encode);
  define(module, "box_decode", decode);
}

}  // namespace foveal::python
