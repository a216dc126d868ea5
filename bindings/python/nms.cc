#include "foveal/nms.h"

#include "bindings/python/module.h"

namespace foveal::python {
namespace {

NmsOptions options_of(Invocation& call, nb::handle iou_threshold, nb::handle classes,
                      nb::handle score_threshold, nb::handle max_detections,
                      nb::handle box_format) {
  return {
      .iou_threshold = call.real("iou_threshold", iou_threshold),
      .classes = classes.is_none() ? std::nullopt : std::optional(call.indices("classes", classes)),
      .score_threshold = call.optional_real("score_threshold", score_threshold),
      .max_detections = call.optional_integer("max_detections", max_detections),
      .box_format = call.box_format("box_format", box_format)};
}

nb::object suppress(nb::handle boxes, nb::handle offsets, nb::handle scores,
                    nb::handle iou_threshold, nb::handle classes, nb::handle score_threshold,
                    nb::handle max_detections, nb::handle box_format, nb::handle backend) {
  Invocation call("nms", backend);
  const auto run = [&](const auto& given) {
    const ConstView ranking = call.input("scores", scores);
    const NmsOptions options =
        options_of(call, iou_threshold, classes, score_threshold, max_detections, box_format);
    return call.result(
        call.run([&](const Context& context) { return nms(context, given, ranking, options); }));
  };
  return offsets.is_none() ? run(call.boxes("boxes", boxes))
                           : run(call.ragged("boxes", boxes, offsets));
}

/// `out` is None or a tuple of two. Gives (indices, counts).
nb::object suppress_padded(nb::handle boxes, nb::handle offsets, nb::handle scores,
                           nb::handle iou_threshold, nb::handle classes, nb::handle score_threshold,
                           nb::handle max_detections, nb::handle box_format, nb::handle out,
                           nb::handle backend) {
  Invocation call("nms_padded", backend);
  const MaybeRagged batch = call.maybe_ragged("boxes", boxes, offsets);
  const ConstView ranking = call.input("scores", scores);
  const NmsOptions options =
      options_of(call, iou_threshold, classes, score_threshold, max_detections, box_format);
  if (out.is_none()) {
    const PaddedIndices kept = call.run(
        [&](const Context& context) { return nms_padded(context, batch, ranking, options); });
    return nb::make_tuple(call.result(kept.indices), call.result(kept.counts));
  }
  const View indices = call.output("out[0]", out[0]);
  const View counts = call.output("out[1]", out[1]);
  call.run([&](const Context& context) {
    nms_padded(context, batch, ranking, options, indices, counts);
  });
  return nb::borrow(out);
}

}  // namespace

void bind_nms(nb::module_& module) {
  define(module, "nms", suppress);
  define(module, "nms_padded", suppress_padded);
}

}  // namespace foveal::python
