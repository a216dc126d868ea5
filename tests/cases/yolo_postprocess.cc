#include <algorithm>

#include "core/arithmetic.h"
#include "support/catalogue.h"

namespace foveal::testing {
namespace {

using yolo::Head;
using yolo::Task;

yolo::Preset fuzzed_preset(Arguments& make) {
  yolo::Preset preset{.head = make.enumerator(Head::YoloV10),
                      .size = {make.integer({32, 16, 40}), make.integer({32, 64, 100})},
                      .num_classes = make.flag() ? make.integer(1, 20) : make.integer({1, 33, 80}),
                      .strides = {},
                      .dfl_bins = make.integer({16, 17, 2, 1}),
                      .logits = make.flag(),
                      .decoded_export = make.flag(),
                      .score_threshold = make.real({0.25, 0.6, 0}),
                      .iou_threshold = make.real({0.5, 0, 1}),
                      .max_detections = make.integer({300, 1, 7}),
                      .normalized = make.between(0, 3) != 0};
  for (int64_t level = 0, levels = make.one_of({3, 3, 2, 1, 0}); level < levels; ++level) {
    preset.strides.push_back(make.integer({int64_t{8} << level}));
    const yolo::Anchor anchor{make.real32(10), 30};
    if (!make.rarely()) preset.anchors.emplace_back(make.rarely() ? 0 : make.between(1, 3), anchor);
  }
  const bool has_tasks =
      preset.head == Head::YoloV8 || preset.head == Head::EndToEnd || preset.head == Head::YoloV10;
  if (has_tasks || make.rarely()) preset.task = make.enumerator(Task::Obb);
  if (preset.head == Head::YoloV5 && make.flag()) preset.task = Task::Segment;
  preset.num_masks = make.integer({3, 1});
  preset.keypoints = {make.integer({1, 4}), make.integer({2, 3})};
  return preset;
}

int64_t extra_columns(const yolo::Preset& preset) {
  if (preset.task == Task::Pose)
    return clamped(preset.keypoints.count) * clamped(preset.keypoints.fields);
  return preset.task == Task::Segment ? clamped(preset.num_masks)
         : preset.task == Task::Obb   ? 1
                                      : 0;
}

/// Outputs in one of the forms of docs/detection.md.
std::vector<ConstView> fuzzed_outputs(Arguments& make, const yolo::Preset& preset, int64_t images) {
  const DType dtype = make.float_type();
  const int64_t classes = clamped(preset.num_classes);
  const int64_t bins = 4 * clamped(preset.dfl_bins);
  const bool raw = preset.head != Head::EndToEnd && preset.head != Head::RtDetr &&
                   (preset.task == Task::Detect ? make.flag() : make.rarely());
  const int64_t extras = extra_columns(preset);
  const bool other_form = make.flag();
  std::vector<ConstView> outputs;
  const auto add = [&](const Dims& shape) {
    outputs.push_back(make.array(shape, dtype, raw ? -3 : 0, 1));
  };

  int64_t rows = 0;
  for (size_t level = 0; level < preset.strides.size(); ++level) {
    const int64_t height = ceil_div(clamped(preset.size.height), clamped(preset.strides[level]));
    const int64_t width = ceil_div(clamped(preset.size.width), clamped(preset.strides[level]));
    const bool anchored = preset.head == Head::YoloV5 && level < preset.anchors.size();
    const int64_t anchors = anchored ? std::ssize(preset.anchors[level]) : 1;
    rows += anchors * height * width;
    if (!raw) continue;
    if (anchored && other_form) {
      add({images, anchors, height, width, 5 + classes});
    } else if (anchored || preset.head == Head::YoloX) {
      add({images, anchors * (5 + classes), height, width});
    } else if (other_form) {
      add({images, bins + classes, height, width});
    } else {
      add({images, bins, height, width});
      add({images, classes, height, width});
    }
  }
  if (raw) return outputs;

  if (make.between(0, 3) == 0) rows = make.extent(150);
  const auto with_class = [&](const Dims& shape, int64_t column) {
    return make.array(shape, dtype, [&](int64_t i) {
      return i % shape.back() == column ? i / shape.back() % std::max<int64_t>(classes, 1)
                                        : make.uniform(0, 1);
    });
  };
  if (preset.head == Head::RtDetr && other_form) {
    add({images, rows, 4 + classes});
    return outputs;
  }
  if (preset.head == Head::EndToEnd || preset.head == Head::RtDetr ||
      (preset.head == Head::YoloV10 && other_form)) {
    return {with_class({images, rows, 6 + extras}, 5)};
  }
  if (preset.head == Head::PpYoloE && other_form) {
    const int64_t each = make.between(0, 20);
    return {with_class({clamped(images) * each, 6}, 0),
            make.array({images}, make.index_type(), [&](int64_t /*i*/) { return each; })};
  }
  if (preset.head == Head::PpYoloE) {
    add({images, rows, 4});
    add({images, classes, rows});
  } else {
    const bool has_objectness = preset.head == Head::YoloV5 || preset.head == Head::YoloX;
    add(has_objectness ? Dims{images, rows, 5 + classes + extras}
                       : Dims{images, 4 + classes + extras, rows});
  }
  return outputs;
}

TestCall detect(bool padded, const std::vector<ConstView>& outputs, const yolo::Preset& preset,
                const yolo::PostprocessOptions& options = {},
                const std::vector<yolo::Letterbox>& letterboxes = {}) {
  if (!padded) {
    return {[=](const Context& c) {
      Results results;
      for (const auto& found : yolo::postprocess(c, outputs, preset, letterboxes, options)) {
        results.insert(results.end(), {found.boxes, found.scores, found.classes, found.rows});
        if (found.masks) results.insert(results.end(), {found.masks->windows, found.masks->pixels});
        if (found.keypoints) results.push_back(*found.keypoints);
        if (found.rotated_boxes) results.push_back(*found.rotated_boxes);
      }
      return results;
    }};
  }
  const auto allocating = [=](const Context& c) {
    const auto found = yolo::postprocess_padded(c, outputs, preset, letterboxes, options);
    return Results{found.boxes, found.scores, found.classes, found.rows, found.counts};
  };
  const auto writing = [=](const Context& c, Outputs out) {
    yolo::postprocess_padded(c, outputs, preset, letterboxes, options,
                             {out[0], out[1], out[2], out[3], out[4]});
  };
  // It takes only contiguous outputs.
  return TestCall{allocating, writing, 5}.into(Placement::Dense);
}

TestCall fuzzed(Arguments& make, bool padded) {
  const yolo::Preset preset = fuzzed_preset(make);
  const int64_t images = make.extent(2);
  std::vector<ConstView> outputs = fuzzed_outputs(make, preset, images);
  if (preset.task == Task::Segment) {
    const auto side = [](int64_t input) { return 2 * ceil_div(clamped(input), int64_t{8}); };
    const Dims shape{images, extra_columns(preset), side(preset.size.height),
                     side(preset.size.width)};
    outputs.insert(make.flag() ? outputs.begin() : outputs.end(),
                   make.array(shape, make.float_type(), -1, 1));
  }
  std::vector<yolo::Letterbox> letterboxes(make.flag() ? 0 : std::min<int64_t>(clamped(images), 3));
  for (yolo::Letterbox& letterbox : letterboxes) {
    letterbox = {
        make.pair(1, 99),    make.pair(1, 99),    make.rarely() ? make.pair(1, 99) : preset.size,
        make.real({1, 0.3}), make.real({1, 0.3}), make.integer(0, 9),
        make.integer(0, 9)};
  }
  yolo::PostprocessOptions options{make.maybe(make.real({0.4})), make.maybe(make.real({0.3})),
                                   make.maybe(make.integer(0, 40)), make.between(0, 3) == 0,
                                   make.flag()};
  if (make.between(0, 3) == 0) options.classes.emplace(make.between(0, 2), make.integer({0, 32}));
  return detect(padded, outputs, preset, options, letterboxes);
}

struct Network {
  const char* preset;
  int64_t classes;
  std::vector<Dims> shapes;
  double low;  // The range of the stored values.
  double high;
  Task task = Task::Detect;
};

// For an input of 40 x 104, whose grids are 5 x 13, 3 x 7 and 2 x 4.
const Size2d kInput{40, 104};
const std::vector<Network> kNetworks{
    {"yolov5", 2, {{2, 21, 5, 13}, {2, 21, 3, 7}, {2, 21, 2, 4}}, -6, 3},
    {"yolov5", 18, {{1, 3, 5, 13, 23}, {1, 3, 3, 7, 23}, {1, 3, 2, 4, 23}}, -6, 1},
    {"yolov5", 19, {{2, 150, 24}}, 0, 1},
    {"yolov8", 19, {{3, 23, 150}}, 0, 0.26},
    {"yolov8", 1, {{1, 5, 7}}, 0, 1},
    {"yolov8", 9, {{1, 73, 5, 13}, {1, 73, 3, 7}, {1, 73, 2, 4}}, -9, 0},
    {"ppyoloe",
     33,
     {{1, 68, 5, 13}, {1, 33, 5, 13}, {1, 68, 3, 7}, {1, 33, 3, 7}, {1, 68, 2, 4}, {1, 33, 2, 4}},
     -9,
     -1},
    {"ppyoloe", 3, {{2, 70, 4}, {2, 3, 70}}, 0, 1},
    {"rtdetr", 3, {{2, 70, 7}}, 0, 1},
    {"yolox", 5, {{2, 94, 10}}, 0, 1},
    {"yolox", 5, {{1, 10, 5, 13}, {1, 10, 3, 7}, {1, 10, 2, 4}}, -3, 2},
    {"yolo26", 2, {{1, 6, 5, 13}, {1, 6, 3, 7}, {1, 6, 2, 4}}, -2, 2},
    {"yolov8", 2, {{2, 57, 40}}, 0, 1, Task::Pose},
    {"yolov8", 3, {{2, 8, 90}}, 0, 1, Task::Obb},
};

/// With `has_extremes`, every 37th value is extreme.
TestCall detect_in(Inputs& make, const Network& network, const yolo::PostprocessOptions& options,
                   bool has_extremes = false) {
  const Values extremes{kNan, kInf, -kInf, 0, 1, -1, 17, -104, 1e30, -1e30, 1e-40};
  yolo::Preset preset = yolo::preset(network.preset, kInput, network.classes);
  preset.normalized = preset.head != Head::YoloX;
  preset.task = network.task;
  std::vector<ConstView> outputs;
  for (const Dims& shape : network.shapes) {
    Values values =
        random_values(View{.shape = shape}.size(), outputs.size(), network.low, network.high);
    for (size_t i = 0; has_extremes && i < values.size(); i += 37)
      values[i] = extremes[i % extremes.size()];
    outputs.push_back(make.of(shape, values));
  }
  // A task's results depend on the letterbox in ways of their own.
  const yolo::Letterbox sheared{{300, 77}, {40, 100}, kInput, 100 / 77.0, 40 / 300.0, 2, 0};
  const int64_t letterboxes = network.task == Task::Detect ? 0 : outputs[0].shape[0];
  return detect(false, outputs, preset, options, std::vector(letterboxes, sheared));
}

void add_hard_cases(Entry& entry) {
  Variants variants;
  for (size_t i = 0; i < kPlacements.size(); ++i) {
    variants.push_back({DType::Float32, kPlacements[i]});
    variants.push_back({kFloats[1 + i % 3], kPlacements[i]});
  }
  for (const Network& network : kNetworks) {
    const std::string name = text(network.preset, network.shapes[0]);
    entry.add(name, variants, [=](Inputs& make) { return detect_in(make, network, {}); });
    entry.add(name + ", multi-label", variants, [=](Inputs& make) {
      const bool agnostic = make.index / 2 % 2 == 0;
      return detect_in(make, network,
                       {.max_detections = 40, .multi_label = true, .class_agnostic = agnostic});
    });
    entry.add(name + ", one class", kFastLayouts, [=](Inputs& make) {
      return detect_in(make, network, {.classes = std::vector{network.classes - 1}});
    });
    for (const double threshold : {-kInf, -1.0, 0.0, 1e-35, 0.5, 0.9999999, 1.0, 3.0, kInf}) {
      for (const bool multi_label : {false, true}) {
        const auto title =
            text(name, ", extremes above ", threshold, ", multi-label: ", multi_label);
        entry.add(title, kFastLayouts, [=](Inputs& make) {
          return detect_in(make, network, {threshold, 1.0, 200, multi_label}, true).unchecked();
        });
      }
    }
  }
  const auto many_labels = [](Inputs& make) {
    yolo::Preset preset = yolo::preset("yolov5", 640, 7);
    preset.normalized = true;
    return detect(false, {make.random({2, 400, 12}, 0, 1)}, preset, {.multi_label = true});
  };
  entry.scratch(many_labels, {.placement = Placement::Strided});
}

const Register kPostprocess({"yolo.postprocess", "yolo.postprocess_padded"}, [](Entry& entry) {
  const bool padded = entry.name.ends_with("_padded");
  entry.fuzz = [=](Arguments& make) { return fuzzed(make, padded); };
  entry.typical([=](Inputs& make) {
    return detect(
        padded,
        {make.random({2, 21, 8, 8}, -3, 3), make.random({2, 21, 4, 4}), make.random({2, 21, 2, 2})},
        yolo::preset("yolov5", 64, 2));
  });
  // With and without check_values, which decides whether a GPU is waited for.
  const auto small = [=](Inputs& make) {
    const yolo::Letterbox letterbox{{5, 9}, {18, 32}, 32, 32.0 / 9, 18.0 / 5, 0, 7};
    return detect(
        padded,
        {make.random({1, 66, 4, 4}), make.random({1, 66, 2, 2}), make.random({1, 66, 1, 1})},
        yolo::preset("yolov8", 32, 2), {.multi_label = true}, {letterbox});
  };
  entry.small([=](Inputs& make) { return small(make).unchecked(); });
  if (!padded) {
    entry.small(small);
    entry.small(
        [](Inputs& make) { return detect_in(make, kNetworks.back(), {.max_detections = 3}); });
    return add_hard_cases(entry);
  }
  for (const auto& item : {std::pair{"yolov5", Dims{1, 900, 85}}, {"yolov8", {1, 84, 900}}}) {
    entry.huge([=](HugeBatch& b) {
      const ConstView rows = b.input(item.second, 0, 1);
      yolo::Preset preset = yolo::preset(item.first);
      preset.normalized = true;
      yolo::postprocess_padded(b.cpu, {&rows, 1}, preset, {}, {.max_detections = 9},
                               {b.output({1, 9, 4}, DType::Float32),
                                b.output({1, 9}, DType::Float32), b.output({1, 9}, DType::Int64),
                                b.output({1, 9}, DType::Int64), b.output({1}, DType::Int64)});
    });
  }
});

/// Validates `custom`, and gives the strides of a named preset.
TestCall strides_of_preset(const yolo::Preset& custom, const char* name, Size2d size,
                           int64_t classes) {
  return call_of<0>([=](const Context& c) {
    yolo::validate(custom);
    const yolo::Preset named = yolo::preset(name, size, classes);
    return to(c, view(named.strides.data(), {std::ssize(named.strides)}), {});
  });
}

const Register kFitting({"yolo.fitting_presets"}, [](Entry& entry) {
  const auto class_counts = [](const std::vector<ConstView>& outputs, Size2d size,
                               std::optional<int64_t> classes) {
    return call_of<0>([=](const Context& c) {
      std::vector<int64_t> counts;
      for (const yolo::Preset& found : yolo::fitting_presets(c, outputs, size, classes)) {
        yolo::validate(found);
        counts.push_back(found.num_classes);
      }
      return to(c, view(counts.data(), {std::ssize(counts)}), {});
    });
  };
  entry.fuzz = [=](Arguments& make) {
    const yolo::Preset preset = fuzzed_preset(make);
    const std::vector<ConstView> outputs = fuzzed_outputs(make, preset, make.extent(2));
    return class_counts(outputs, preset.size, make.maybe(preset.num_classes));
  };
  entry.typical([=](Inputs& make) { return class_counts({make.random({1, 7, 21}, 0, 1)}, 32, 2); });
});

const Register kPoints({"yolo.Letterbox"}, [](Entry& entry) {
  const auto there_and_back = [](const ConstView& points, const yolo::Letterbox& letterbox) {
    return call_of<0>(
        [=](const Context& c) { return letterbox.to_input(c, letterbox.to_image(c, points)); });
  };
  entry.host_only = true;
  entry.fuzz = [=](Arguments& make) {
    const ConstView points =
        make.array({make.extent(3), make.extent(5), 2}, make.float_type(), -9, 99);
    return there_and_back(points, {make.pair(1, 99), make.pair(1, 99), 32, make.real({1, 0.3}),
                                   make.real({1, 0.3}), make.integer(0, 9), 0});
  };
  entry.typical([=](Inputs& make) {
    return there_and_back(make.random({9, 2}), {64, 32, 32, 0.5, 0.5});
  });
});

const Register kPreset({"yolo.preset"}, [](Entry& entry) {
  entry.fuzz = [](Arguments& make) {
    const char* const name = make.one_of({"yolov5", "yolov8", "yolo11", "yolox", "ppyoloe",
                                          "end_to_end", "rtdetr", "yolov10", "yolo26", ""});
    const Size2d size = make.pair(0, 255);
    const int64_t classes = make.integer(0, 90);
    return strides_of_preset(fuzzed_preset(make), name, size, classes);
  };
  entry.typical([](Inputs& /*make*/) { return strides_of_preset({}, "yolov5", 640, 80); });
});

}  // namespace
}  // namespace foveal::testing
