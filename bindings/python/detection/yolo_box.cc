#include "foveal/yolo_box.h"

#include "bindings/python/detection/module.h"

namespace foveal::python {
namespace {

/// Flat, or in pairs.
std::vector<double> anchors_of(const Invocation& call, nb::handle anchors) {
  std::vector<double> sides;
  for (const nb::handle item : call.items("anchors", anchors)) {
    const bool is_pair = PySequence_Size(item.ptr()) >= 0;
    PyErr_Clear();
    for (const nb::handle side :
         is_pair ? call.items("each of anchors", item, 2) : nb::tuple(nb::make_tuple(item))) {
      sides.push_back(call.real("anchors", side));
    }
  }
  return sides;
}

nb::object decode(nb::handle x, nb::handle img_size, nb::handle anchors, nb::handle class_num,
                  nb::handle conf_thresh, nb::handle downsample_ratio, nb::handle clip_bbox,
                  nb::handle scale_x_y, nb::handle iou_aware, nb::handle iou_aware_factor,
                  nb::handle out, nb::handle backend) {
  Invocation call("yolo_box", backend);
  const ConstView head = call.input("x", x);
  const ConstView sizes = call.input("img_size", img_size);
  const YoloBoxOptions options{
      .anchors = anchors_of(call, anchors),
      .class_num = call.integer("class_num", class_num),
      .conf_thresh = call.real("conf_thresh", conf_thresh),
      .downsample_ratio = call.integer("downsample_ratio", downsample_ratio),
      .clip_bbox = call.flag("clip_bbox", clip_bbox),
      .scale_x_y = call.real("scale_x_y", scale_x_y),
      .iou_aware = call.flag("iou_aware", iou_aware),
      .iou_aware_factor = call.real("iou_aware_factor", iou_aware_factor)};
  if (out.is_none()) {
    const YoloBoxes result =
        call.run([&](const Context& context) { return yolo_box(context, head, sizes, options); });
    return nb::make_tuple(call.result(result.boxes), call.result(result.scores));
  }
  nb::tuple targets = call.items("out", out, 2);
  const View boxes = call.output("out boxes", targets[0]);
  const View scores = call.output("out scores", targets[1]);
  call.run([&](const Context& context) { yolo_box(context, head, sizes, options, boxes, scores); });
  return targets;
}

}  // namespace

void bind_yolo_box(nb::module_& module) { define(module, "yolo_box", decode); }

}  // namespace foveal::python
