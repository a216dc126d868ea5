// The YOLO operators that take a preset. A letterbox crosses as a tuple of its fields, in the order
// of the Python class.

#include "foveal/yolo.h"
#include "bindings/python/images.h"
#include "bindings/python/masks.h"
#include "bindings/python/module.h"
#include "bindings/python/parameters.h"
#include "bindings/python/yolo_preset.h"

namespace foveal::python {
namespace {

template <bool kToImage>
nb::object map_points(nb::handle fields, nb::handle points) {
  Invocation call(kToImage ? "yolo.Letterbox.to_image" : "yolo.Letterbox.to_input", nb::none());
  ConstView given;
  call.read("points", points, 2, given);
  const yolo::Letterbox letterbox = letterbox_of(call, fields);
  return call.result(call.run([&](const Context& context) {
    return kToImage ? letterbox.to_image(context, given) : letterbox.to_input(context, given);
  }));
}

nb::object preprocess(nb::handle images, nb::handle fields, nb::handle channel_order,
                      nb::handle dtype, nb::handle out, nb::handle backend) {
  Invocation call("yolo.preprocess", backend);
  const yolo::Preset preset = preset_of(call, fields);
  const yolo::PreprocessOptions options{
      channel_order_of(call, "channel_order", channel_order),
      static_cast<DType>(call.choice("dtype", dtype, ops::kBatchTypes))};
  return batch_and_letterboxes(call, images, out, [&](auto& context, auto& given, auto&... view) {
    return yolo::preprocess(context, given, preset, options, view...);
  });
}

/// The arguments that both forms of post-processing take.
struct Postprocessing {
  std::vector<ConstView> outputs;
  yolo::Preset preset;
  std::vector<yolo::Letterbox> letterboxes;
  yolo::PostprocessOptions options;
};

nb::object run_padded(Invocation& call, const Postprocessing& given, nb::handle out) {
  const auto with = [&](const auto&... views) {
    return call.run([&](const Context& context) {
      return yolo::postprocess_padded(context, given.outputs, given.preset, given.letterboxes,
                                      given.options, views...);
    });
  };
  if (out.is_none()) {
    const yolo::PaddedDetections<Tensor> all = with();
    return nb::make_tuple(call.result(all.boxes), call.result(all.scores), call.result(all.classes),
                          call.result(all.rows), call.result(all.counts));
  }
  with(yolo::PaddedDetections<View>{
      call.output("out.boxes", out[0]), call.output("out.scores", out[1]),
      call.output("out.classes", out[2]), call.output("out.rows", out[3]),
      call.output("out.counts", out[4])});
  return nb::borrow(out);
}

nb::object run_per_image(const Invocation& call, const Postprocessing& given) {
  std::vector<yolo::Detections> found = call.run([&](const Context& context) {
    return yolo::postprocess(context, given.outputs, given.preset, given.letterboxes,
                             given.options);
  });
  const auto if_present = [&](std::optional<Tensor>& array) {
    return array ? call.result(std::move(*array)) : nb::none();
  };
  nb::list results;
  for (yolo::Detections& each : found) {
    results.append(
        nb::make_tuple(call.result(std::move(each.boxes)), call.result(std::move(each.scores)),
                       call.result(std::move(each.classes)), call.result(std::move(each.rows)),
                       each.masks ? masks_result(call, std::move(*each.masks)) : nb::none(),
                       if_present(each.keypoints), if_present(each.rotated_boxes)));
  }
  return results;
}

/// Gives the fields of each image's Detections, or if it has an `out` parameter, those of the
/// PaddedDetections.
template <class... Out>
nb::object postprocess(nb::handle outputs, nb::handle preset, nb::handle letterboxes,
                       nb::handle score_threshold, nb::handle iou_threshold,
                       nb::handle max_detections, nb::handle multi_label, nb::handle class_agnostic,
                       nb::handle classes, nb::handle backend, Out... out) {
  constexpr bool kIsPadded = sizeof...(Out) > 0;
  Invocation call(kIsPadded ? "yolo.postprocess_padded" : "yolo.postprocess", backend);
  const nb::tuple arrays = call.items("outputs", outputs);
  Postprocessing given{views_of(call, "outputs", arrays), preset_of(call, preset), {}, {}};
  read_argument(call, {"score_threshold", &given.options.score_threshold}, score_threshold);
  read_argument(call, {"iou_threshold", &given.options.iou_threshold}, iou_threshold);
  read_argument(call, {"max_detections", &given.options.max_detections}, max_detections);
  read_argument(call, {"multi_label", &given.options.multi_label}, multi_label);
  read_argument(call, {"class_agnostic", &given.options.class_agnostic}, class_agnostic);
  if (!classes.is_none()) {
    std::vector<int64_t>& kept = given.options.classes.emplace();
    for (const nb::handle each : call.items("classes", classes)) {
      kept.push_back(integer_of(call, "classes", each));
    }
  }
  for (const nb::handle fields : call.items("letterbox", letterboxes)) {
    given.letterboxes.push_back(letterbox_of(call, fields));
  }
  if constexpr (kIsPadded) {
    return run_padded(call, given, out...);
  } else {
    return run_per_image(call, given);
  }
}

}  // namespace

void bind_yolo(nb::module_& module) {
  define(module, "yolo_to_image(letterbox: Fields, points: ArrayT) -> ArrayT", &map_points<true>);
  define(module, "yolo_to_input(letterbox: Fields, points: ArrayT) -> ArrayT", &map_points<false>);
  define(module,
         "yolo_preprocess(images: Array, preset: Fields, channel_order: Literal['rgb', 'bgr'], "
         "dtype: str, out: Array | None, backend: str | None) -> tuple[Array, list[Fields]]",
         preprocess);
  const std::string parameters =
      "(outputs: Sequence[Array], preset: Fields, letterboxes: Sequence[Fields], "
      "score_threshold: float | None, iou_threshold: float | None, max_detections: int | None, "
      "multi_label: bool, class_agnostic: bool, classes: Sequence[int] | None, backend: str | None";
  define(module, "yolo_postprocess" + parameters + ") -> list[Fields]", &postprocess<>);
  define(module, "yolo_postprocess_padded" + parameters + ", out: Fields | None) -> Fields",
         &postprocess<nb::handle>);
}

}  // namespace foveal::python
