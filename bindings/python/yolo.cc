// The YOLO operators that take a preset.

#include "bindings/python/module.h"
#include "bindings/python/parameters.h"
#include "bindings/python/yolo_fields.h"

namespace foveal::python {
namespace {

std::vector<ConstView> views_of(Invocation& call, const char* name, const nb::tuple& arrays) {
  std::vector<ConstView> views;
  views.reserve(arrays.size());
  for (const nb::handle array : arrays) views.push_back(call.input(name, array));
  return views;
}

nb::object named_preset(nb::handle name) {
  const Invocation call("yolo.preset", nb::none());
  return fields_of(yolo::preset(call.string("name", name)));
}

/// The same fields, checked and in their canonical types.
nb::object checked_preset(nb::handle fields) {
  const yolo::Preset preset = preset_of(Invocation("yolo.preset", nb::none()), fields);
  yolo::validate(preset);
  return fields_of(preset);
}

/// `images` is one array, or a tuple of them. Gives (batch, each letterbox's fields).
nb::object preprocess(nb::handle images, nb::handle fields, nb::handle channel_order,
                      nb::handle dtype, nb::handle out, nb::handle backend) {
  Invocation call("yolo.preprocess", backend);
  const yolo::Preset preset = preset_of(call, fields);
  constexpr std::string_view kTypes[]{"float32", "float64", "float16", "bfloat16"};
  const yolo::PreprocessOptions options{channel_order_of(call, "channel_order", channel_order),
                                        static_cast<DType>(call.choice("dtype", dtype, kTypes))};
  std::vector<yolo::Letterbox> letterboxes;
  const auto run = [&](const auto& given) {
    const auto with = [&](const auto&... view) {
      return call.run([&](const Context& context) {
        return yolo::preprocess(context, given, preset, options, view...);
      });
    };
    if (!out.is_none()) {
      letterboxes = with(call.output("out", out));
      return nb::borrow(out);
    }
    yolo::Preprocessed result = with();
    letterboxes = std::move(result.letterboxes);
    return call.result(std::move(result.batch));
  };
  const nb::object batch = nb::isinstance<nb::tuple>(images)
                               ? run(views_of(call, "images", nb::borrow<nb::tuple>(images)))
                               : run(call.input("images", images));
  nb::list placements;
  for (const yolo::Letterbox& letterbox : letterboxes) placements.append(fields_of(letterbox));
  return nb::make_tuple(batch, placements);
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
  nb::list results;
  for (yolo::Detections& each : found) {
    results.append(
        nb::make_tuple(call.result(std::move(each.boxes)), call.result(std::move(each.scores)),
                       call.result(std::move(each.classes)), call.result(std::move(each.rows))));
  }
  return results;
}

/// Gives (boxes, scores, classes, rows) for each image, or if it has an `out` parameter, those
/// padded and the counts.
template <class... Out>
nb::object postprocess(nb::handle outputs, nb::handle preset, nb::handle letterboxes,
                       nb::handle score_threshold, nb::handle iou_threshold,
                       nb::handle max_detections, nb::handle multi_label, nb::handle class_agnostic,
                       nb::handle backend, Out... out) {
  constexpr bool kIsPadded = sizeof...(Out) > 0;
  Invocation call(kIsPadded ? "yolo.postprocess_padded" : "yolo.postprocess", backend);
  const nb::tuple arrays = call.items("outputs", outputs);
  Postprocessing given{views_of(call, "outputs", arrays), preset_of(call, preset), {}, {}};
  read_argument(call, {"score_threshold", &given.options.score_threshold}, score_threshold);
  read_argument(call, {"iou_threshold", &given.options.iou_threshold}, iou_threshold);
  read_argument(call, {"max_detections", &given.options.max_detections}, max_detections);
  read_argument(call, {"multi_label", &given.options.multi_label}, multi_label);
  read_argument(call, {"class_agnostic", &given.options.class_agnostic}, class_agnostic);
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

void bind_yolo_presets(nb::module_& module) {
  define(module, "yolo_named_preset(name: str) -> Fields", named_preset);
  define(module, "yolo_checked_preset(preset: Fields) -> Fields", checked_preset);
  define(module,
         "yolo_preprocess(images: Array, preset: Fields, channel_order: Literal['rgb', 'bgr'], "
         "dtype: str, out: Array | None, backend: str | None) -> tuple[Array, list[Fields]]",
         preprocess);
  const std::string parameters =
      "(outputs: Sequence[Array], preset: Fields, letterboxes: Sequence[Fields], "
      "score_threshold: float | None, iou_threshold: float | None, max_detections: int | None, "
      "multi_label: bool, class_agnostic: bool, backend: str | None";
  define(module, "yolo_postprocess" + parameters + ") -> list[Fields]", &postprocess<>);
  define(module, "yolo_postprocess_padded" + parameters + ", out: Fields | None) -> Fields",
         &postprocess<nb::handle>);
}

}  // namespace foveal::python
