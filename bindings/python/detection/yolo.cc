#include "bindings/python/detection/module.h"
#include "bindings/python/detection/yolo_data.h"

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
  yolo::PreprocessOptions options{
      channel_order_of(call, "channel_order", channel_order),
      static_cast<DType>(
          call.choice("dtype", dtype, {"float32", "float64", "float16", "bfloat16"}))};
  std::vector<yolo::Letterbox> letterboxes;
  const auto run = [&](const auto& given) {
    return call.run_into(out, [&](const Context& context, const auto&... view) {
      if constexpr (sizeof...(view) == 0) {
        yolo::Preprocessed result = yolo::preprocess(context, given, preset, options);
        letterboxes = std::move(result.letterboxes);
        return result.batch;
      } else {
        letterboxes = yolo::preprocess(context, given, preset, options, view...);
      }
    });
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
  nb::tuple arrays;
  std::vector<ConstView> outputs;
  yolo::Preset preset;
  std::vector<yolo::Letterbox> letterboxes;
  yolo::PostprocessOptions options;

  /// `given` is (outputs, the preset's fields, placements, and the five options).
  Postprocessing(Invocation& call, nb::handle given)
      : arrays(call.items("outputs", given[0])),
        outputs(views_of(call, "outputs", arrays)),
        preset(preset_of(call, given[1])),
        options{.score_threshold = call.optional_real("score_threshold", given[3]),
                .iou_threshold = call.optional_real("iou_threshold", given[4]),
                .max_detections = call.optional_integer("max_detections", given[5]),
                .multi_label = call.flag("multi_label", given[6]),
                .class_agnostic = call.flag("class_agnostic", given[7])} {
    for (const nb::handle placement : call.items("letterbox", given[2])) {
      letterboxes.push_back(letterbox_of(call, placement));
    }
  }
};

/// `out` is None or a tuple of five arrays. Gives (boxes, scores, classes, rows, counts).
nb::object postprocess_padded(nb::handle arguments, nb::handle out, nb::handle backend) {
  Invocation call("yolo.postprocess_padded", backend);
  const Postprocessing given(call, arguments);
  const auto run = [&](const auto&... views) {
    return call.run([&](const Context& context) {
      return yolo::postprocess_padded(context, given.outputs, given.preset, given.letterboxes,
                                      given.options, views...);
    });
  };
  if (out.is_none()) {
    const yolo::PaddedDetections<Tensor> all = run();
    return nb::make_tuple(call.result(all.boxes), call.result(all.scores), call.result(all.classes),
                          call.result(all.rows), call.result(all.counts));
  }
  run(yolo::PaddedDetections<View>{
      call.output("out.boxes", out[0]), call.output("out.scores", out[1]),
      call.output("out.classes", out[2]), call.output("out.rows", out[3]),
      call.output("out.counts", out[4])});
  return nb::borrow(out);
}

/// Gives (boxes, scores, classes, rows) for each image.
nb::object postprocess(nb::handle arguments, nb::handle backend) {
  Invocation call("yolo.postprocess", backend);
  const Postprocessing given(call, arguments);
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

}  // namespace

void bind_yolo(nb::module_& module) {
  define(module, "named_preset", named_preset);
  define(module, "checked_preset", checked_preset);
  define(module, "preprocess", preprocess);
  define(module, "postprocess", postprocess);
  define(module, "postprocess_padded", postprocess_padded);
}

}  // namespace foveal::python
