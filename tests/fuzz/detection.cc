#include <algorithm>

#include "core/arithmetic.h"
#include "fuzz/trial.h"

namespace foveal::fuzz {
namespace {

using yolo::Head;

/// For working out shapes from options that may be wild.
int64_t tame(int64_t value) { return std::clamp<int64_t>(value, 1, 1 << 10); }

void fuzz_box_iou(Arguments& make) {
  const View rows = make.boxes({make.extent(40), 4}, 9);
  const View columns = make.boxes({make.extent(70), 4}, 9);
  const BoxIouOptions options{make.enumerator(BoxFormat::Cxcywh)};
  run(make,
      {"box_iou", false,
       [&](const Context& c) { return Results{box_iou(c, rows, columns, options)}; },
       [&](const Context& c, Outputs out) { box_iou(c, rows, columns, options, out[0]); }, rows});
}

void fuzz_box_transforms(Arguments& make) {
  const Dims rows{make.extent(3), make.extent(150)};
  const auto some_rows = [&] {
    Dims shape = make.flag() ? rows : make.broadcast(rows);
    shape.push_back(4);
    return shape;
  };
  const View boxes = make.boxes(some_rows(), 9);
  const int64_t which = make.between(0, 2);
  if (which == 0) {
    const BoxFormat from = make.enumerator(BoxFormat::Cxcywh);
    const BoxFormat to = make.enumerator(BoxFormat::Cxcywh);
    return run(
        make,
        {"box_convert", false,
         [&](const Context& c) { return Results{box_convert(c, boxes, from, to)}; },
         [&](const Context& c, Outputs out) { box_convert(c, boxes, from, to, out[0]); }, boxes});
  }
  const View priors = make.boxes(some_rows(), 9);
  BoxCodingOptions options{.inclusive = make.flag(), .max_log_scale = make.maybe(make.real({4}))};
  for (double& variance : options.variances) variance = make.real({1, 0.1});
  if (make.flag()) {
    const Dims shape = some_rows();
    options.prior_variances = make.array(shape, make.float_type(), 0.5, 1);
  }
  if (which == 1) {
    return run(
        make,
        {"box_encode", false,
         [&](const Context& c) { return Results{box_encode(c, boxes, priors, options)}; },
         [&](const Context& c, Outputs out) { box_encode(c, boxes, priors, options, out[0]); },
         boxes});
  }
  run(make, {"box_decode", false,
             [&](const Context& c) { return Results{box_decode(c, boxes, priors, options)}; },
             [&](const Context& c, Outputs out) { box_decode(c, boxes, priors, options, out[0]); },
             boxes});
}

void fuzz_yolo_box(Arguments& make) {
  YoloBoxOptions options{.class_num = make.integer(1, 20),
                         .conf_thresh = make.real({0.01, 0.5}),
                         .downsample_ratio = make.integer({8, 32}),
                         .clip_bbox = make.flag(),
                         .scale_x_y = make.real({1, 1.05}),
                         .iou_aware = make.flag(),
                         .iou_aware_factor = make.real({0.5, 0, 1})};
  options.anchors.resize(make.rarely() ? make.between(0, 3) : 2 * make.between(1, 3));
  for (double& side : options.anchors) side = make.real({10, 90});
  const int64_t fields = 5 + tame(options.class_num) + (options.iou_aware ? 1 : 0);
  const Dims shape{make.extent(2), std::ssize(options.anchors) / 2 * fields, make.extent(6),
                   make.extent(20)};
  const View x = make.array(shape, make.float_type());
  const View sizes = make.array({shape[0], 2}, make.any_type(), 1, 100);
  run(make,
      {"yolo_box", false,
       [&](const Context& c) {
         const YoloBoxes found = yolo_box(c, x, sizes, options);
         return Results{found.boxes, found.scores};
       },
       [&](const Context& c, Outputs out) { yolo_box(c, x, sizes, options, out[0], out[1]); }, x});
}

float narrow_real(Arguments& make, double usual) { return static_cast<float>(make.real({usual})); }

void fuzz_preprocess(Arguments& make) {
  const yolo::Preset preset{.size = make.pair(1, make.one_of({8, 70})),
                            .channel_order = make.enumerator(yolo::ChannelOrder::Bgr),
                            .mean = {0, narrow_real(make, 116), 104},
                            .std = {255, narrow_real(make, 57), 1},
                            .resize = make.enumerator(yolo::Resize::Stretch),
                            .rounding = make.enumerator(yolo::Rounding::Down),
                            .interpolation = make.enumerator(yolo::Interpolation::Bicubic),
                            .pad_value = make.integer(0, 255),
                            .pad_multiple = make.integer({0, 0, 1, 8, 32})};
  const yolo::PreprocessOptions options{make.enumerator(yolo::ChannelOrder::Bgr),
                                        make.float_type()};
  const auto photo = [&](Dims shape) {
    shape.push_back(make.extent(make.one_of({4, 40})));
    shape.push_back(make.extent(make.one_of({4, 40, 250})));
    if (shape.size() == 3 || make.between(0, 3) != 0) shape.push_back(make.integer({3, 3, 1, 4}));
    return make.array(shape, DType::UInt8, 0, 256);
  };
  const auto process = [&](const auto& images) {
    run(make, {"yolo::preprocess", true,
               [&](const Context& c) {
                 return Results{yolo::preprocess(c, images, preset, options).batch};
               },
               [&](const Context& c, Outputs out) {
                 yolo::preprocess(c, images, preset, options, out[0]);
               },
               std::nullopt, 8});
  };
  if (make.flag()) return process(ConstView(photo(make.flag() ? Dims{} : Dims{make.extent(2)})));
  std::vector<ConstView> images(make.between(0, 3));
  for (ConstView& image : images) image = photo({});
  process(std::span<const ConstView>(images));
}

yolo::Preset detector(Arguments& make) {
  yolo::Preset preset{.head = make.enumerator(Head::RtDetr),
                      .size = {make.integer({32, 16, 40}), make.integer({32, 64, 100})},
                      .num_classes = make.flag() ? make.integer(1, 20) : make.integer({1, 33, 80}),
                      .strides = {},
                      .dfl_bins = make.integer({16, 17, 2}),
                      .logits = make.flag(),
                      .decoded_export = make.flag(),
                      .score_threshold = make.real({0.25, 0.6, 0}),
                      .iou_threshold = make.real({0.5, 0, 1}),
                      .max_detections = make.integer({300, 1, 7}),
                      .normalized = make.between(0, 3) != 0};
  for (int64_t level = 0, levels = make.one_of({3, 3, 2, 1, 0}); level < levels; ++level) {
    preset.strides.push_back(make.integer({int64_t{8} << level}));
    const yolo::Anchor anchor{narrow_real(make, 10), 30};
    if (!make.rarely()) preset.anchors.emplace_back(make.rarely() ? 0 : make.between(1, 3), anchor);
  }
  return preset;
}

/// Outputs in one of the forms of docs/detection.md.
std::vector<ConstView> outputs_of(Arguments& make, const yolo::Preset& preset, int64_t images) {
  const DType dtype = make.float_type();
  const int64_t classes = tame(preset.num_classes);
  const int64_t bins = 4 * tame(preset.dfl_bins);
  const bool raw = preset.head < Head::EndToEnd && make.flag();
  const bool other_form = make.flag();
  std::vector<ConstView> outputs;
  const auto add = [&](const Dims& shape) {
    outputs.push_back(make.array(shape, dtype, raw ? -3 : 0, 1));
  };

  int64_t rows = 0;
  for (size_t level = 0; level < preset.strides.size(); ++level) {
    const int64_t height = ceil_div(tame(preset.size.height), tame(preset.strides[level]));
    const int64_t width = ceil_div(tame(preset.size.width), tame(preset.strides[level]));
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
      return i % 6 == column ? i / 6 % std::max<int64_t>(classes, 1) : make.uniform(0, 1);
    });
  };
  if (preset.head == Head::RtDetr && other_form) {
    add({images, rows, 4 + classes});
    return outputs;
  }
  if (preset.head >= Head::EndToEnd) return {with_class({images, rows, 6}, 5)};
  if (preset.head == Head::PpYoloE && other_form) {
    const int64_t each = make.between(0, 20);
    return {with_class({tame(images) * each, 6}, 0),
            make.array({images}, make.index_type(), [&](int64_t /*i*/) { return each; })};
  }
  if (preset.head == Head::PpYoloE) {
    add({images, rows, 4});
    add({images, classes, rows});
  } else {
    add(preset.head == Head::YoloV8 ? Dims{images, 4 + classes, rows}
                                    : Dims{images, rows, 5 + classes});
  }
  return outputs;
}

void fuzz_postprocess(Arguments& make) {
  const yolo::Preset preset = detector(make);
  const int64_t images = make.extent(2);
  const std::vector<ConstView> outputs = outputs_of(make, preset, images);
  std::vector<yolo::Letterbox> letterboxes(make.flag() ? 0 : std::min<int64_t>(tame(images), 3));
  for (yolo::Letterbox& letterbox : letterboxes) {
    letterbox = {
        make.pair(1, 99),    make.pair(1, 99),    make.rarely() ? make.pair(1, 99) : preset.size,
        make.real({1, 0.3}), make.real({1, 0.3}), make.integer(0, 9),
        make.integer(0, 9)};
  }
  const yolo::PostprocessOptions options{make.maybe(make.real({0.4})), make.maybe(make.real({0.3})),
                                         make.maybe(make.integer(0, 40)), make.between(0, 3) == 0,
                                         make.flag()};
  if (make.flag()) {
    return run(
        make,
        {"yolo::postprocess", true, [&](const Context& c) {
           Results results;
           for (const auto& found : yolo::postprocess(c, outputs, preset, letterboxes, options)) {
             results.insert(results.end(), {found.boxes, found.scores, found.classes, found.rows});
           }
           return results;
         }});
  }
  run(make, {"yolo::postprocess_padded", true,
             [&](const Context& c) {
               const auto found =
                   yolo::postprocess_padded(c, outputs, preset, letterboxes, options);
               return Results{found.boxes, found.scores, found.classes, found.rows, found.counts};
             },
             [&](const Context& c, Outputs out) {
               yolo::postprocess_padded(c, outputs, preset, letterboxes, options,
                                        {out[0], out[1], out[2], out[3], out[4]});
             }});
}

void fuzz_preset(Arguments& make) {
  const char* const name =
      make.one_of({"yolov5", "yolov8", "yolo11", "yolox", "ppyoloe", "end_to_end", "rtdetr", ""});
  const Size2d size = make.pair(0, 255);
  const int64_t classes = make.integer(0, 90);
  const yolo::Preset custom = detector(make);
  run(make, {"yolo::preset", true, [&](const Context& c) {
               yolo::validate(custom);
               const yolo::Preset named = yolo::preset(name, size, classes);
               return Results{to(c, view(named.strides.data(), {std::ssize(named.strides)}), {})};
             }});
}

}  // namespace

void fuzz_detection(Arguments& make) {
  make.one_of({fuzz_box_iou, fuzz_box_transforms, fuzz_box_transforms, fuzz_yolo_box,
               fuzz_preprocess, fuzz_postprocess, fuzz_postprocess, fuzz_preset})(make);
}

}  // namespace foveal::fuzz
