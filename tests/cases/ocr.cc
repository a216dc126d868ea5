#include <cmath>

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

ocr::Normalization fuzzed_normalization(Arguments& make) {
  return {make.enumerator(ocr::ChannelOrder::Bgr),
          make.enumerator(ocr::ChannelOrder::Bgr),
          {0, make.real({116}), 104},
          {255, make.real({57}), 1},
          make.float_type()};
}

View fuzzed_image(Arguments& make) {
  Dims shape{make.extent(make.one_of({4, 40})), make.extent(make.one_of({4, 40, 250}))};
  if (make.between(0, 3) != 0) shape.push_back(make.integer({3, 3, 1, 4}));
  return make.array(shape, DType::UInt8, 0, 256);
}

ConstView photo(Inputs& make, const Dims& shape) {
  return make.random(shape, 0, 256, {DType::UInt8});
}

TestCall detector_input(const std::vector<ConstView>& images,
                        const ocr::PreprocessOptions& options) {
  return {[=](const Context& c) { return Results{ocr::preprocess(c, images, options).batch}; },
          [=](const Context& c, Outputs out) { ocr::preprocess(c, images, options, out[0]); }, 1};
}

const Register kPreprocess({"ocr.preprocess"}, [](Entry& entry) {
  entry.fuzz = [](Arguments& make) {
    make.reference_steps = 4;
    std::vector<ConstView> images(make.between(0, 2));
    for (ConstView& image : images) image = fuzzed_image(make);
    return detector_input(images, {make.integer(0, 50), make.integer(20, 90),
                                   make.integer({1, 8, 32}), fuzzed_normalization(make)});
  };
  entry.typical([](Inputs& make) {
    return detector_input({photo(make, {11, 17, 3}), photo(make, {1, 90})},
                          {20, 50, 8, {.dtype = make.dtype}});
  });
});

TestCall lines_in(const ConstView& map, const ocr::FindLinesOptions& options = {},
                  const std::optional<ocr::Letterbox>& letterbox = {}) {
  return call_of<0>([=](const Context& c) { return ocr::find_lines(c, map, letterbox, options); });
}

ConstView map_of(Inputs& make, Size2d size, const std::function<double(double, double)>& value) {
  Values values;
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) values.push_back(value(x, y));
  }
  return make.of({size.height, size.width}, values);
}

double slanted_words(double x, double y) {
  return std::sin(0.5 * y + 0.04 * x) * std::min(1.0, 3 * std::abs(std::sin(0.06 * x + 0.02 * y)));
}

const Register kFindLines({"ocr.find_lines"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const Size2d size{make.extent(30), make.extent(make.one_of({9, 140}))};
    const View map = make.array({size.height, size.width}, make.float_type(), 0, 1);
    const ocr::Letterbox letterbox{.image_size = size,
                                   .resized_size = make.pair(0, 9),
                                   .input_size = size,
                                   .scale_x = make.real({1, 0.3}),
                                   .scale_y = make.real({1, 7}),
                                   .left = make.integer(0, 2),
                                   .top = make.integer(0, 2)};
    return lines_in(
        map,
        {make.real({0.3, 0.6, 0}), make.real({0.5, 0}), make.real({1.6, 0}), make.integer(0, 3)},
        make.maybe(letterbox));
  };
  entry.typical([](Inputs& make) { return lines_in(map_of(make, {14, 70}, slanted_words)); });
  entry.add("a letterbox", variants_of(), [](Inputs& make) {
    return lines_in(map_of(make, {40, 131}, slanted_words), {},
                    ocr::Letterbox{{70, 90}, {35, 128}, {40, 131}, 128 / 90.0, 0.5, 2, 3});
  });
  for (const int64_t width : {0, 1, 63, 64, 65, 200}) {
    for (const double threshold : {0.0, 0.45, 0.62}) {
      entry.add(text("noise ", width, " wide, above ", threshold), [=](Inputs& make) {
        return lines_in(make.random({30, width}, 0, 1), {threshold, 0, 1.6, width % 3});
      });
    }
  }
  entry.add("a checkerboard, in several tasks", [](Inputs& make) {
    return lines_in(
        map_of(make, {140, 256}, [](double x, double y) { return std::fmod(x + y, 2); }));
  });
  entry.add("values that are not probabilities", kBothPrecisions, [](Inputs& make) {
    const Values odd{kNan, kInf, 7, -kInf, 0.9, 1e300, 0.6};
    const auto value = [&](double x, double y) { return odd[static_cast<size_t>(x / 4 + y) % 7]; };
    return lines_in(map_of(make, {20, 70}, value)).unchecked("above 1");
  });
  entry.huge([](HugeBatch& b) {
    // One map, whose two rows are the first item and the last.
    ConstView map = b.input({1, 200}, 0, 1, DType::Float32);
    map.shape[0] = 2;
    map.strides[0] *= b.count - 1;
    b.keep(ocr::find_lines(b.cpu, map, {}, {.min_size = 1}).boxes);
  });
});

TestCall crops(const ConstView& image, const ConstView& boxes,
               const ocr::CropLinesOptions& options) {
  return call_of(
      [=](auto& c, auto... out) { return ocr::crop_lines(c, image, boxes, options, out...); });
}

const Register kCropLines({"ocr.crop_lines"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    make.reference_steps = 64;
    const View image = fuzzed_image(make);
    const View boxes = make.array({make.extent(4), 5}, make.any_type(), -2, make.real({9, 60}));
    return crops(image, boxes,
                 {make.integer(1, 14), make.integer(0, 40), make.integer(1, 200),
                  fuzzed_normalization(make)});
  };
  // Inside, long, shrunk, vertical, over each edge, upside down, outside, and empty.
  const Values boxes{40,  15,  30, 5,  0.05, 45,  14, 70, 2,  -0.1, 40, 15, 50, 20,
                     0.3, 30,  15, 25, 7,    1.6, 45, 15, 99, 40,   0,  80, 20, 30,
                     4,   3.1, -9, 90, 1e3,  99,  1,  9,  9,  0,    4,  0};
  const auto every_box = [=](const Dims& shape) {
    return [=](Inputs& make) {
      const auto order = static_cast<ocr::ChannelOrder>(make.index % 2);
      return crops(photo(make, shape), make.of({8, 5}, boxes),
                   {5, 0, 150, {.channel_order = order, .mean = {1, 2, 3}, .dtype = make.dtype}});
    };
  };
  entry.typical([=](Inputs& make) {
    return crops(photo(make, {30, 90, 3}), make.of({8, 5}, boxes).sliced(0, 0, 2),
                 {.height = 13, .max_width = 30, .normalization = {.dtype = make.dtype}});
  });
  entry.add("every type", variants_of(kFloats, {Placement::Shifted}), every_box({30, 90, 3}));
  entry.add("every layout", variants_of({DType::Float32}), every_box({30, 90, 3}));
  for (const Dims& shape : {Dims{30, 90}, Dims{30, 90, 4}, Dims{1, 90, 3}, Dims{30, 1, 3}})
    entry.add(text(shape), Variants(2), every_box(shape));
  entry.add("extreme boxes", kBothPrecisions, [](Inputs& make) {
    const Values extreme{9, kNan, 9, 9,     0, 1e38, -1e38, 3e38,  3e38, 1e30,
                         9, 9,    9, 1e-44, 1, 9,    9,     1e-44, 9,    2};
    return crops(photo(make, {30, 90, 3}), make.of({4, 5}, extreme), {3, 0, 20})
        .unchecked("boxes must be finite");
  });
  entry.huge([](HugeBatch& b) {
    // The items between the first and the last are empty boxes.
    const Array image = Array::random({30, 90, 3}, DType::UInt8, Placement::Dense, 1, 0, 256);
    ocr::crop_lines(b.cpu, image, b.input({1, 5}, 5, 30),
                    {.min_width = 4096, .normalization = {.dtype = DType::Float16}},
                    b.output({1, 3, 48, 4096}));
  });
});

TestCall decode(const ConstView& scores, const ocr::CtcDecodeOptions& options) {
  return call_of<0>([=](Context c) {
    c.check_values = false;  // The kernels must agree on any scores.
    const ocr::Decoded decoded = ocr::ctc_decode(c, scores, options);
    return Results{decoded.tokens.values, decoded.tokens.offsets, decoded.confidences};
  });
}

const Register kCtcDecode({"ocr.ctc_decode"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const int64_t classes = make.between(0, 2) == 0 ? 400 + make.between(0, 200) : make.extent(200);
    const Dims shape{make.extent(3), make.extent(6), classes};
    const View scores = make.array(shape, make.float_type(), 0, 0.51);
    ocr::CtcDecodeOptions options{{}, make.integer(-2, 2), make.flag(), make.between(0, 3) == 0};
    if (make.flag()) options.lengths = make.array({shape[0]}, make.index_type(), 0, 3);
    return decode(scores, options);
  };
  // The variants take turns at the options.
  const auto batch = [](int64_t classes) {
    return [=](Inputs& make) {
      return decode(make.random({3, 5, classes}, -9, 0.53),
                    {make.of({3}, {5, 0, 4}, kHostInt32), -static_cast<int64_t>(make.index % 2),
                     make.index % 3 == 1, make.index % 3 == 2});
    };
  };
  entry.typical(batch(70));
  entry.add("every type and layout", variants_of(), batch(300));
  for (const int64_t classes : {1, 3, 16, 259, 2560})
    entry.add(text(classes, " classes"), Variants(3), batch(classes));
  for (const bool logits : {false, true}) {
    entry.add(text("ties and extreme values, logits ", logits), kBothPrecisions, [=](Inputs& make) {
      Values scores;
      for (const double rest : {kNan, -kInf, -3e38, 0.0}) {
        for (const double few : {kNan, kInf, -kInf, 1.0}) {
          for (size_t c = 0; c < 600; ++c) scores.push_back(c % 270 == 9 ? few : rest);
        }
      }
      return decode(make.of({16, 1, 600}, scores), {.logits = logits});
    });
  }
  entry.huge([](HugeBatch& b) {
    b.keep(ocr::ctc_decode(b.cpu, b.input({1, 4, 20000})).tokens.values);
  });
});

}  // namespace
}  // namespace foveal::testing
