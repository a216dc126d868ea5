#include "foveal/boxes.h"

#include "bindings/python/detection/module.h"
#include "bindings/python/text.h"

namespace foveal::python {
namespace {

nb::object iou(nb::handle boxes1, nb::handle boxes2, nb::handle box_format, nb::handle out,
               nb::handle backend) {
  Invocation call("box_iou", backend);
  const ConstView rows = call.boxes("boxes1", boxes1);
  const ConstView columns = call.boxes("boxes2", boxes2);
  const BoxIouOptions options{call.box_format("box_format", box_format)};
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return box_iou(context, rows, columns, options, view...);
  });
}

nb::object convert(nb::handle boxes, nb::handle in_fmt, nb::handle out_fmt, nb::handle out,
                   nb::handle backend) {
  Invocation call("box_convert", backend);
  const ConstView given = call.boxes("boxes", boxes);
  const BoxFormat from = call.box_format("in_fmt", in_fmt);
  const BoxFormat to = call.box_format("out_fmt", out_fmt);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return box_convert(context, given, from, to, as_rows(view, 4)...);
  });
}

/// `variances` is a tuple of four numbers, or an array.
BoxCodingOptions coding_options(Invocation& call, nb::handle variances, nb::handle inclusive) {
  BoxCodingOptions options{.inclusive = call.flag("inclusive", inclusive)};
  if (nb::isinstance<nb::tuple>(variances)) {
    const nb::tuple numbers = call.items("variances", variances, 4);
    for (size_t i = 0; i < 4; ++i) options.variances[i] = call.real("variances", numbers[i]);
  } else {
    options.prior_variances = call.boxes("variances", variances);
  }
  return options;
}

/// The result for a Ragged has its offsets, so broadcasting must not change what its rows are.
void check_keeps_rows(const Invocation& call, const ConstView& values, const ConstView& priors,
                      const BoxCodingOptions& options) {
  const auto check = [&](const char* name, const ConstView& other) {
    if (other.rank() < values.rank() || values.rank() == 0) return;
    if (other.rank() == values.rank() && (other.shape[0] == 1 || other.shape[0] == values.shape[0]))
      return;
    call.fail(ErrorKind::InvalidValue, name,
              " must not add rows or axes to a Ragged of shape " +
                  text_of(nb::list(tuple_of(values.shape))) + ", got " +
                  text_of(nb::list(tuple_of(other.shape))));
  };
  check("priors", priors);
  if (options.prior_variances) check("variances", *options.prior_variances);
}

nb::object encode(nb::handle boxes, nb::handle is_ragged, nb::handle priors, nb::handle variances,
                  nb::handle inclusive, nb::handle out, nb::handle backend) {
  Invocation call("box_encode", backend);
  const ConstView given = call.boxes("boxes", boxes);
  const ConstView origins = call.boxes("priors", priors);
  const BoxCodingOptions options = coding_options(call, variances, inclusive);
  if (is_ragged.is(Py_True)) check_keeps_rows(call, given, origins, options);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return box_encode(context, given, origins, options, as_rows(view, 4)...);
  });
}

nb::object decode(nb::handle deltas, nb::handle is_ragged, nb::handle priors, nb::handle variances,
                  nb::handle inclusive, nb::handle max_log_scale, nb::handle out,
                  nb::handle backend) {
  Invocation call("box_decode", backend);
  const ConstView given = call.boxes("deltas", deltas);
  const ConstView origins = call.boxes("priors", priors);
  BoxCodingOptions options = coding_options(call, variances, inclusive);
  if (is_ragged.is(Py_True)) check_keeps_rows(call, given, origins, options);
  options.max_log_scale = call.optional_real("max_log_scale", max_log_scale);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return box_decode(context, given, origins, options, as_rows(view, 4)...);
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
