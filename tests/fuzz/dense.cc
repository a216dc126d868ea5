#include <algorithm>
#include <cmath>

#include "fuzz/trial.h"

namespace foveal::fuzz {
namespace {

Dims image_shape(Arguments& make) {
  const int64_t channels = make.channels();
  const int64_t side = channels > 8 ? 12 : 40;
  return {make.extent(2), channels, make.extent(side), make.extent(side)};
}

MaybeRagged rois(Arguments& make, int64_t count, int64_t images) {
  const double extent = make.one_of({10.0, 40.0, 160.0});
  if (make.flag()) return make.ragged(make.boxes({count, 4}, extent), images);
  return make.array({count, 5}, make.float_type(), [&](int64_t i) {
    if (i % 5 == 0) return std::floor(make.uniform(0, static_cast<double>(images)));
    return make.uniform(-0.2, 0.6) * extent + (i % 5 > 2 ? extent / 2 : 0);
  });
}

template <class Options>
Options sampling(Arguments& make) {
  Options options;
  options.output_size = make.pair(1, make.one_of({3, 7, 18}));
  options.sampling_ratio = make.integer(-1, 3);
  options.aligned = make.flag();
  options.layout = make.maybe(make.layout());
  return options;
}

/// What the reference backend spends on one bin.
double samples_of(int64_t sampling_ratio) {
  return 4 * std::pow(std::max(static_cast<double>(sampling_ratio), 2.0), 2);
}

/// The same for a whole backward call, which visits `grad` whatever the size of its result.
double steps_back(const ConstView& grad, int64_t sampling_ratio) {
  return samples_of(sampling_ratio) * static_cast<double>(grad.size()) > 1e6 ? 1e9 : 1;
}

void fuzz_roi_align(Arguments& make) {
  const Dims shape = image_shape(make);
  const int64_t count = make.extent(6);
  const MaybeRagged boxes = rois(make, count, shape[0]);
  auto options = sampling<RoiAlignOptions>(make);
  options.spatial_scale = make.real({1, 0.25, 0.3});
  if (make.flag()) {
    const View x = make.array(shape, make.float_type());
    return run(make,
               {"roi_align", false,
                [&](const Context& c) { return Results{roi_align(c, x, boxes, options)}; },
                [&](const Context& c, Outputs out) { roi_align(c, x, boxes, options, out[0]); }, x,
                samples_of(options.sampling_ratio)});
  }
  const Size2d bins = options.output_size;
  const View grad = make.array({count, shape[1], bins.height, bins.width}, make.float_type());
  const Dims input = make.shape_near(shape);
  if (make.flag()) options.output_size = 0;
  run(make, {"roi_align_backward", false,
             [&](const Context& c) {
               return Results{roi_align_backward(c, grad, boxes, input, options)};
             },
             [&](const Context& c, Outputs out) {
               roi_align_backward(c, grad, boxes, input, options, out[0]);
             },
             grad, steps_back(grad, options.sampling_ratio)});
}

void fuzz_multi_scale_roi_align(Arguments& make) {
  const Dims finest = image_shape(make);
  const int64_t count = make.extent(8);
  const MaybeRagged boxes = rois(make, count, finest[0]);
  auto options = sampling<MultiScaleRoiAlignOptions>(make);
  options.canonical_scale = make.real({20, 224});
  options.canonical_level = make.integer(2, 4);
  std::vector<Dims> shapes;
  for (int level = 0, levels = make.rarely() ? make.one_of({0, 33}) : make.one_of({1, 2, 3});
       level < levels; ++level) {
    shapes.push_back(level == 0 ? finest
                                : Dims{finest[0], finest[1], make.extent(8), make.extent(8)});
    if (!make.rarely()) options.spatial_scales.push_back(make.real({std::ldexp(0.25, -level)}));
  }
  const DType dtype = make.float_type();
  if (make.flag()) {
    std::vector<ConstView> maps;
    maps.reserve(shapes.size());
    for (const Dims& shape : shapes) maps.push_back(make.array(shape, dtype));
    return run(make, {"multi_scale_roi_align", false,
                      [&](const Context& c) {
                        return Results{multi_scale_roi_align(c, maps, boxes, options)};
                      },
                      [&](const Context& c, Outputs out) {
                        multi_scale_roi_align(c, maps, boxes, options, out[0]);
                      },
                      std::nullopt, samples_of(options.sampling_ratio)});
  }
  const Size2d bins = options.output_size;
  const View grad = make.array({count, finest[1], bins.height, bins.width}, dtype);
  for (Dims& shape : shapes) shape = make.shape_near(shape);
  run(make, {"multi_scale_roi_align_backward", false,
             [&](const Context& c) {
               return multi_scale_roi_align_backward(c, grad, boxes, shapes, options);
             },
             [&](const Context& c, Outputs out) {
               multi_scale_roi_align_backward(c, grad, boxes, shapes, options, out);
             },
             grad, steps_back(grad, options.sampling_ratio)});
}

void fuzz_im2sequence(Arguments& make) {
  const Dims shape = image_shape(make);
  const auto padding = [&] { return make.integer({0, 0, 1, 2, 9}); };
  const int64_t side = make.one_of({2, 3, 5, 17});
  Im2SequenceOptions options{.kernel_size = make.pair(1, side),
                             .stride = make.pair(1, side),
                             .padding = {padding(), padding(), padding(), padding()},
                             .dilation = make.pair(1, make.one_of({1, 3})),
                             .out_stride = make.pair(1, 2),
                             .layout = make.layout()};
  if (make.between(0, 2) == 0) {
    options.sizes = make.array({shape[0], 2}, make.any_type(), [&](int64_t i) {
      return make.uniform(0, static_cast<double>(shape[2 + i % 2]) + 1);
    });
  }
  const bool backward = make.flag();
  const View x = make.array(shape, backward ? make.float_type() : make.any_type());
  RaggedTensor windows;
  run(make, {"im2sequence", true,
             [&](const Context& c) {
               windows = im2sequence(c, x, options);
               return Results{windows.values, windows.offsets};
             },
             [&](const Context& c, Outputs out) { im2sequence(c, x, options, out[0]); }});
  if (!backward) return;
  const View values = make.array(windows.values.shape(), x.dtype);
  const MaybeRagged grad =
      make.flag() ? MaybeRagged(values) : MaybeRagged(values, make.copy(windows.offsets));
  const Dims input = make.shape_near(shape);
  run(make,
      {"im2sequence_backward", false,
       [&](const Context& c) { return Results{im2sequence_backward(c, grad, input, options)}; },
       [&](const Context& c, Outputs out) {
         im2sequence_backward(c, grad, input, options, out[0]);
       },
       values});
}

void fuzz_box_clip(Arguments& make) {
  const int64_t rows = make.extent(60);
  const View boxes =
      make.boxes(make.one_of<Dims>({{rows, 4}, {rows, 12}, {rows, make.extent(3), 4}}), 50);
  const BoxClipOptions options{make.flag()};
  const auto clip = [&](const auto& given, const View& info, const auto& values_of) {
    run(make,
        {"box_clip", true,
         [&](const Context& c) { return Results{values_of(box_clip(c, given, info, options))}; },
         [&](const Context& c, Outputs out) { box_clip(c, given, info, options, out[0]); }, boxes});
  };
  const int64_t columns = make.between(2, 3);
  if (make.flag()) {
    return clip(ConstView(boxes), make.array({columns}, make.float_type(), 1, 40), std::identity());
  }
  const int64_t images = make.extent(4);
  const RaggedView batch = make.ragged(boxes, images);
  clip(batch, make.array({images, columns}, make.any_type(), 1, 40),
       std::mem_fn(&RaggedTensor::values));
}

void fuzz_yolo_decode(Arguments& make) {
  Dims shape;
  for (int64_t axes = make.between(0, 4); axes > 0; --axes) shape.push_back(make.extent(6));
  Dims pairs = shape;
  pairs.push_back(2);
  shape.push_back(make.integer({4, 5, 6, 16, 17, 85}));
  const View x = make.array(shape, make.float_type());
  const auto operand = [&] { return make.array(make.broadcast(pairs), make.any_type(), 0, 9); };
  const View grid = operand();
  const View stride = operand();
  const View anchors = operand();
  YoloDecodeOptions options{.offset = make.real({0, 0.5}), .logits = make.flag()};
  if (make.flag()) {
    options.max_abs = make.output({1}, x.dtype == DType::Float64 ? x.dtype : DType::Float32);
  }
  run(make,
      {"yolo_decode", false,
       [&](const Context& c) { return Results{yolo_decode(c, x, grid, stride, anchors, options)}; },
       [&](const Context& c, Outputs out) {
         yolo_decode(c, x, grid, stride, anchors, options, out[0]);
       },
       x});
}

void fuzz_nms(Arguments& make) {
  const int64_t count = make.between(0, 7) == 0 ? 8 * make.between(1, 255) : make.extent(100);
  const View boxes = make.boxes({count, 4}, make.real({100}));
  const View scores = make.array({count}, make.float_type(), 0, 1);
  NmsOptions options{.iou_threshold = make.real({0.5, 0.1, 0.9, 0, 1}),
                     .score_threshold = make.maybe(make.real({0.2})),
                     .max_detections = make.maybe(make.integer(0, 200)),
                     .box_format = make.enumerator(BoxFormat::Cxcywh)};
  if (make.flag())
    options.classes = make.array({count}, make.index_type(), -1, make.one_of({3, 80}));
  const MaybeRagged given = make.flag() ? MaybeRagged(boxes) : make.ragged(boxes, make.extent(4));
  const double steps = static_cast<double>(count) / 8;
  if (make.flag()) {
    return run(make, {"nms_padded", true,
                      [&](const Context& c) {
                        const PaddedIndices kept = nms_padded(c, given, scores, options);
                        return Results{kept.indices, kept.counts};
                      },
                      [&](const Context& c, Outputs out) {
                        nms_padded(c, given, scores, options, out[0], out[1]);
                      },
                      std::nullopt, steps});
  }
  run(make, {.name = "nms",
             .allocating =
                 [&](const Context& c) {
                   if (!given.ragged()) return Results{nms(c, boxes, scores, options)};
                   const RaggedTensor kept = nms(c, *given.ragged(), scores, options);
                   return Results{kept.values, kept.offsets};
                 },
             .reference_steps = steps});
}

void fuzz_copy(Arguments& make) {
  const View source = make.array(make.broadcast(image_shape(make)), make.any_type());
  const Device device{make.rarely() ? DeviceType::Extension : DeviceType::Cpu};
  run(make, {"to", true, [&](const Context& c) { return Results{to(c, source, device)}; }});
}

}  // namespace

void fuzz_dense(Arguments& make) {
  make.one_of({fuzz_roi_align, fuzz_roi_align, fuzz_multi_scale_roi_align, fuzz_im2sequence,
               fuzz_im2sequence, fuzz_box_clip, fuzz_yolo_decode, fuzz_nms, fuzz_copy})(make);
}

}  // namespace foveal::fuzz
