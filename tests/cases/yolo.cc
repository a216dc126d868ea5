#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

TestCall decode(const ConstView& x, const ConstView& grid, const ConstView& stride,
                const ConstView& anchors, const YoloDecodeOptions& options = {}) {
  return call_of([=](auto& c, auto... out) {
    return yolo_decode(c, x, grid, stride, anchors, options, out...);
  });
}

/// The same, but the call with `out` also asks for `max_abs`, which must be that of `out` exactly.
TestCall decode_with_max(const ConstView& x, const ConstView& grid, const ConstView& stride,
                         const ConstView& anchors, bool logits) {
  TestCall call = decode(x, grid, stride, anchors, {0.5, logits});
  call.writing = [=](const Context& c, Outputs out) {
    const Array max_abs({}, x.dtype == DType::Float64 ? x.dtype : DType::Float32, Placement::Dense,
                        x.device);
    yolo_decode(c, x, grid, stride, anchors, {0.5, logits, max_abs}, out[0]);
    double largest = 0;
    for (const double value : values_of(out[0])) largest = std::max(largest, std::abs(value));
    if (values_of(max_abs)[0] != largest) throw std::logic_error("max_abs is not that of out");
  };
  return call;
}

/// Values that only a conversion to the narrow type rounds, so each has one right result.
TestCall narrow_rounding(Inputs& make, bool every_bit_pattern) {
  const ConstView zero = make.of({}, {0}, kDenseFloat32);
  TestCall call;
  if (every_bit_pattern) {
    Values bits(4 + 65536);
    for (size_t i = 4; i < bits.size(); ++i) bits[i] = static_cast<uint16_t>(i);
    ConstView all = make.of({std::ssize(bits)}, bits, {DType::UInt16});
    all.dtype = make.dtype;
    call = decode(all, zero, zero, zero);
  } else {
    // Each stride, times an exact 1, goes through the vector conversion.
    Values strides;
    for (int exponent = -27; exponent <= 17; ++exponent) {
      for (const int step : {0, 1, 2, 3, 4, 6, 16, 17, 48, 4094, 4095}) {
        strides.push_back(
            std::ldexp(step % 3 == 0 ? -1 - step / 4096.0 : 1 + step / 4096.0, exponent));
      }
    }
    const int64_t rows = std::ssize(strides);
    call = decode(make.of({rows, 4}, Values(4 * rows, 0.5)), zero,
                  make.of({rows, 1}, strides, kDenseFloat32), zero);
  }
  call.is_exact = true;
  return call;
}

struct DecodeShapes {
  Dims x;
  Dims grid;
  Dims stride;
  Dims anchors;
};

const std::vector<DecodeShapes> kDecodeShapes{
    {{2, 3, 4, 5, 7}, {1, 3, 4, 5, 2}, {}, {1, 3, 4, 5, 2}},
    {{1, 2, 3, 3, 85}, {3, 3, 2}, {1}, {2, 1, 1, 2}},
    {{2, 33, 4}, {33, 2}, {33, 1}, {2}},
    {{6}, {2}, {2}, {1}},
    {{0, 6}, {2}, {}, {2}},
    {{3, 4200}, {3, 2}, {}, {2}},
    {{7, 1001, 6}, {1001, 2}, {7, 1, 1}, {7, 1, 2}},
};

const Register kYoloDecode({"yolo_decode"}, [](Entry& entry) {
  entry.fuzz = [](Arguments& make) {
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
    return decode(x, grid, stride, anchors, options);
  };
  const auto on = [](const Dims& shape, double high, bool logits) {
    return [=](Inputs& make) {
      const ConstView pair = make.of({2}, {8, 8}, kDenseFloat32);
      return decode(make.random(shape, -high, high), pair, pair, pair, {.logits = logits});
    };
  };
  entry.typical(on({2, 21, 8, 8}, 3, true));
  entry.scratch(on({2, 20, 30, 30}, 1, false));
  const auto small = [](Inputs& make) {
    const ConstView pair = make.of({2}, {3, 2}, kDenseFloat32);
    return decode_with_max(make.random({150, 7}), pair, pair, make.of({2}, {3, 2}, kHostFloat32),
                           true);
  };
  entry.small(small, {DType::Float16, Placement::Padded});
  size_t turns = 0;
  for (const DecodeShapes& shapes : kDecodeShapes) {
    const bool is_large = View{.shape = shapes.x}.size() > 10000;
    const Variants variants = is_large ? variants_of(kFloats, {Placement::Dense}) : variants_of();
    entry.add(text(shapes.x), variants, [=](Inputs& make) {
      const size_t turn = turns + make.index + 1;
      const bool logits = turn % 3 != 0;
      const ConstView x = make.random(shapes.x, logits ? -12 : 0, logits ? 12 : 1);
      const ConstView grid = make.random(shapes.grid, 1, 80, {kFloats[turn % 4]});
      const ConstView stride = make.random(shapes.stride, 8, 32, {DType::Int32});
      const ConstView anchors =
          make.random(shapes.anchors, 10, 300, {.dtype = DType::Float32, .on_host = true});
      return decode_with_max(x, grid, stride, anchors, logits);
    });
    turns += variants.size();
  }
  const Variants narrow{{DType::Float16}, {DType::BFloat16}};
  entry.add("rounding to even", narrow, [](Inputs& make) { return narrow_rounding(make, false); });
  entry.add("every bit pattern", narrow, [](Inputs& make) { return narrow_rounding(make, true); });
  entry.huge([](HugeBatch& b) {
    const Array pair = Array::of({2}, {30, 40});
    yolo_decode(b.cpu, b.input({9, 85}), pair, pair, pair, {}, b.output({9, 85}));
  });
});

TestCall boxes_of(const ConstView& x, const ConstView& sizes, const YoloBoxOptions& options) {
  return call_of<2>([=](auto& c, auto... out) { return yolo_box(c, x, sizes, options, out...); });
}

const std::vector<std::pair<Dims, YoloBoxOptions>> kHeads{
    {{2, 16, 15, 19}, {.anchors = {10, 13, 16, 30}, .class_num = 3, .conf_thresh = 0.6}},
    {{1, 25, 3, 5},
     {.anchors = {30, 61},
      .class_num = 19,
      .conf_thresh = 0.3,
      .clip_bbox = false,
      .scale_x_y = 1.05,
      .iou_aware = true,
      .iou_aware_factor = 0.4}},
    {{1, 305, 1, 2}, {.anchors = {5, 5}, .class_num = 300, .conf_thresh = 0}},
    {{0, 6, 2, 2}, {.anchors = {5, 5}, .class_num = 1}},
    {{2, 6, 0, 2}, {.anchors = {5, 5}, .class_num = 1}},
};

const Register kYoloBox({"yolo_box"}, [](Entry& entry) {
  entry.fuzz = [](Arguments& make) {
    YoloBoxOptions options{.class_num = make.integer(1, 20),
                           .conf_thresh = make.real({0.01, 0.5}),
                           .downsample_ratio = make.integer({8, 32}),
                           .clip_bbox = make.flag(),
                           .scale_x_y = make.real({1, 1.05}),
                           .iou_aware = make.flag(),
                           .iou_aware_factor = make.real({0.5, 0, 1})};
    options.anchors.resize(make.rarely() ? make.between(0, 3) : 2 * make.between(1, 3));
    for (double& side : options.anchors) side = make.real({10, 90});
    const int64_t fields = 5 + clamped(options.class_num) + (options.iou_aware ? 1 : 0);
    const Dims shape{make.extent(2), std::ssize(options.anchors) / 2 * fields, make.extent(6),
                     make.extent(20)};
    const View x = make.array(shape, make.float_type());
    const View sizes = make.array({shape[0], 2}, make.any_type(), 1, 100);
    return boxes_of(x, sizes, options);
  };
  entry.typical([](Inputs& make) {
    return boxes_of(make.random({2, 21, 8, 8}, -3, 3),
                    make.of({2, 2}, {64, 64, 48, 64}, kHostFloat32),
                    {.anchors = {9, 9, 20, 9, 9, 30}, .class_num = 2});
  });
  entry.small([](Inputs& make) {
    const auto& [shape, options] = kHeads[1];
    return boxes_of(make.random(shape, -3, 3), make.of({1, 2}, {64, 48}, kHostFloat32), options);
  });
  for (const auto& head : kHeads) {
    entry.add(text(head.first), variants_of(), [=](Inputs& make) {
      const ConstView x = make.random(head.first, -3, 3);
      return boxes_of(x, make.random({x.shape[0], 2}, 100, 700, {DType::Int32}), head.second);
    });
  }
  entry.huge([](HugeBatch& b) {
    const float size[]{30, 40};
    yolo_box(b.cpu, b.input({1, 85, 20, 20}), view(size, {b.count, 2}, {0, 1}),
             {.anchors = {9, 9}, .conf_thresh = 0.6}, b.output({1, 400, 4}),
             b.output({1, 400, 80}));
    b.largest = b.count * 400 * 80;  // So that the scores pass 2^31 too.
  });
});

/// `images` is one view, or a vector of them.
template <class Images>
TestCall preprocess(const Images& images, const yolo::Preset& preset,
                    const yolo::PreprocessOptions& options = {}) {
  const auto call = [=](auto& c, auto... out) {
    return yolo::preprocess(c, images, preset, options, out...);
  };
  return {[=](const Context& c) { return Results{call(c).batch}; },
          [=](const Context& c, Outputs out) { call(c, out[0]); }, 1};
}

TestCall fuzzed_preprocess(Arguments& make) {
  make.reference_steps = 8;
  const yolo::Preset preset{.size = make.pair(1, make.one_of({8, 70})),
                            .channel_order = make.enumerator(yolo::ChannelOrder::Bgr),
                            .mean = {0, make.real32(116), 104},
                            .std = {255, make.real32(57), 1},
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
  if (make.flag()) {
    return preprocess(photo(make.flag() ? Dims{} : Dims{make.extent(2)}), preset, options);
  }
  std::vector<ConstView> images(make.between(0, 3));
  for (ConstView& image : images) image = photo({});
  return preprocess(images, preset, options);
}

ConstView noise(Inputs& make, const Dims& shape, Placement placement) {
  return make.random(shape, 0, 256, {DType::UInt8, placement});
}

const Register kPreprocess({"yolo.preprocess"}, [](Entry& entry) {
  entry.fuzz = fuzzed_preprocess;
  entry.typical([](Inputs& make) {
    return preprocess(noise(make, {2, 30, 50, 3}, make.placement), yolo::preset("yolov5", 64, 2),
                      {.dtype = make.dtype});
  });
  entry.small([](Inputs& make) {
    return preprocess(noise(make, {5, 9, 3}, make.placement), yolo::preset("yolov8", 32, 2));
  });
  const std::vector<Dims> shapes{{1, 1, 3},   {2, 3, 3},  {9, 14, 4}, {37, 45, 3}, {90, 61, 3},
                                 {3, 400, 3}, {50, 1, 4}, {20, 30},   {21, 9, 1}};
  for (const char* name : {"yolov8", "yolox", "ppyoloe"}) {
    const std::string title = text("every size and layout of image, ", name);
    entry.add(title, variants_of({DType::Float32}), [=](Inputs& make) {
      std::vector<ConstView> images;
      images.reserve(shapes.size());
      for (const Dims& shape : shapes) images.push_back(noise(make, shape, make.placement));
      return preprocess(images, yolo::preset(name, {37, 45})).into(Placement::Dense);
    });
  }
  entry.add("every type and layout of batch", variants_of(), [](Inputs& make) {
    yolo::Preset preset = yolo::preset("yolov5", {20, 35});
    preset.mean = {123.675F, 116.28F, 103.53F};
    preset.std = {58.395F, 57.12F, 57.375F};
    const std::vector images{noise(make, {3, 31, 29}, Placement::Dense).permuted({1, 2, 0}),
                             noise(make, {8, 50, 3}, Placement::Dense),
                             noise(make, {60, 57, 3}, Placement::Dense)};
    return preprocess(images, preset, {yolo::ChannelOrder::Bgr, make.dtype});
  });
  entry.add("runs of frames from one buffer", [](Inputs& make) {
    const ConstView film = noise(make, {60, 14, 3}, Placement::Dense);
    std::vector<ConstView> frames;
    for (const int64_t top : {0, 10, 20, 50, 40, 30, 30, 30}) {
      frames.push_back(film.sliced(0, top, top + 10));
    }
    frames.push_back(film.sliced(0, 30, 39));
    return preprocess(frames, yolo::preset("yolov8", {20, 70}));
  });
  entry.huge([](HugeBatch& b) {
    yolo::preprocess(b.cpu, b.input({1, 4, 256, 3}, 0, 255, DType::UInt8),
                     yolo::preset("yolov8", 256), {.dtype = DType::Float16},
                     b.output({1, 3, 256, 256}));
  });
  entry.huge([](HugeBatch& b) {
    // One photo, whose two rows are the first item and the last.
    ConstView photo = b.input({1, 64, 3}, 0, 255, DType::UInt8);
    photo.shape[0] = 2;
    photo.strides[0] *= b.count - 1;
    b.keep(yolo::preprocess(b.cpu, photo, yolo::preset("yolov8", 96)).batch);
  });
});

}  // namespace
}  // namespace foveal::testing
