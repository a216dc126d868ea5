#include "support/catalogue.h"

namespace foveal::testing {
namespace {

const std::vector<BoxFormat> kFormats{BoxFormat::Xyxy, BoxFormat::Xywh, BoxFormat::Cxcywh};

TestCall iou(const ConstView& rows, const ConstView& columns, const BoxIouOptions& options) {
  return call_of([=](auto& c, auto... out) { return box_iou(c, rows, columns, options, out...); });
}

const Register kBoxIou({"box_iou"}, [](Entry& entry) {
  entry.fuzz = [](Arguments& make) {
    const View rows = make.boxes({make.extent(40), 4}, 9);
    const View columns = make.boxes(make.flag() ? rows.shape : Dims{make.extent(70), 4}, 9);
    return iou(rows, columns,
               {make.enumerator(BoxFormat::Cxcywh), make.enumerator(Overlap::Iof), make.flag()});
  };
  entry.typical([](Inputs& make) {
    return iou(make.random({9, 4}, 1, 9), make.random({600, 4}, 4, 60), {BoxFormat::Xywh});
  });
  entry.small([](Inputs& make) {
    const ConstView boxes = make.random({5, 4}, -5, 20, {.placement = Placement::Misaligned});
    return iou(boxes, boxes, {});
  });
  entry.small([](Inputs& make) {
    return iou(make.random({300, 4}, 1, 9), make.random({300, 4}, 1, 9),
               {BoxFormat::Xywh, Overlap::Ios, true});
  });
  for (const Size2d size :
       {Size2d{0, 3}, Size2d{1, 1}, Size2d{9, 37}, Size2d{2, 1030}, Size2d{300, 3}}) {
    entry.add(text(size), variants_of(), [=](Inputs& make) {
      return iou(make.random({size.height, 4}, 0, 100),
                 make.random({size.width, 4}, 0, 100, {DType::Float32}),
                 {kFormats[size.width % 3], static_cast<Overlap>(make.index % 3)});
    });
  }
  for (const int64_t count : {0, 1, 131, 8300}) {
    entry.add(text(count, " pairs"), variants_of(), [=](Inputs& make) {
      return iou(make.random({count, 4}, 0, 100), make.random({count, 4}, 0, 100, {DType::Float32}),
                 {kFormats[count % 3], static_cast<Overlap>(make.index % 3), true});
    });
  }
  entry.huge([](HugeBatch& b) {
    const Array others = Array::random({4000, 4}, DType::Float16, Placement::Dense, 9, 1, 9);
    box_iou(b.cpu, b.input({2, 4}, 1, 9), others, {BoxFormat::Xywh}, b.output({2, 4000}));
  });
});

TestCall clip(const MaybeRagged& boxes, const ConstView& info, BoxClipOptions options = {}) {
  const auto bind = [&](const auto& given) {
    return call_of([=](auto& c, auto... out) { return box_clip(c, given, info, options, out...); });
  };
  return boxes.ragged() ? bind(*boxes.ragged()) : bind(boxes.values());
}

TestCall clip_batch(Inputs& make, const Dims& shape, const Values& lengths) {
  const int64_t images = std::ssize(lengths);
  const ConstView boxes = make.random(shape, -50, 400);
  return clip(RaggedView::from_lengths(boxes, make.of({images}, lengths, kHostInt32)),
              make.random({images, 2}, 100, 300, {DType::Float32}));
}

const Register kBoxClip({"box_clip"}, [](Entry& entry) {
  entry.fuzz = [](Arguments& make) {
    const int64_t rows = make.extent(60);
    const View boxes =
        make.boxes(make.one_of<Dims>({{rows, 4}, {rows, 12}, {rows, make.extent(3), 4}}), 50);
    const BoxClipOptions options{make.flag()};
    const int64_t columns = make.between(2, 3);
    if (make.flag()) return clip(boxes, make.array({columns}, make.float_type(), 1, 40), options);
    const int64_t images = make.extent(4);
    const RaggedView batch = make.ragged(boxes, images);
    return clip(batch, make.array({images, columns}, make.any_type(), 1, 40), options);
  };
  const auto one_image = [](int64_t rows, double low, double high, const Values& size) {
    return [=](Inputs& make) {
      return clip(make.random({rows, 4}, low, high), make.of({2}, size, kHostFloat32));
    };
  };
  entry.typical(one_image(600, 4, 60, {30, 40}));
  entry.small(one_image(5, -5, 20, {9, 12}), {.placement = Placement::Misaligned});
  entry.scratch(one_image(900, -1, 1, {8, 8}));
  const std::vector<std::pair<Dims, Values>> batches{
      {{1, 4}, {1}},          {{13, 4}, {5, 0, 7, 1}},
      {{9, 3, 4}, {0, 9, 0}}, {{7, 20}, {3, 4}},
      {{0, 4}, {0, 0}},       {{0, 4}, {}},
      {{5, 0, 4}, {2, 3}},    {{20011, 4}, {16385, 1, 3625}},
  };
  for (const auto& batch : batches) {
    entry.add(text(batch.first), variants_of(),
              [=](Inputs& make) { return clip_batch(make, batch.first, batch.second); });
  }
  entry.add("streaming stores from an odd element", [](Inputs& make) {
    return clip_batch(make, {800001, 4}, {3, 799998}).into(Placement::Shifted);
  });
  entry.huge([](HugeBatch& b) {
    box_clip(b.cpu, b.input({64, 4}, -9, 50), Array::of({2}, {30, 40}), {}, b.output({64, 4}));
  });
});

/// For the fuzzer: the shape of rows of boxes that broadcast against `rows`.
Dims some_rows(Arguments& make, const Dims& rows) {
  Dims shape = make.flag() ? rows : make.broadcast(rows);
  shape.push_back(4);
  return shape;
}

TestCall convert(const ConstView& boxes, BoxFormat from, BoxFormat to) {
  return call_of([=](auto& c, auto... out) { return box_convert(c, boxes, from, to, out...); });
}

const Register kBoxConvert({"box_convert"}, [](Entry& entry) {
  entry.fuzz = [](Arguments& make) {
    const View boxes = make.boxes(some_rows(make, {make.extent(3), make.extent(150)}), 9);
    const BoxFormat from = make.enumerator(BoxFormat::Cxcywh);
    return convert(boxes, from, make.enumerator(BoxFormat::Cxcywh));
  };
  entry.typical([](Inputs& make) {
    return convert(make.random({600, 4}, 4, 60), BoxFormat::Xywh, BoxFormat::Xyxy);
  });
  for (size_t pair = 0; pair < 9; ++pair) {
    entry.add(text("formats ", pair / 3, " to ", pair % 3), variants_of(), [=](Inputs& make) {
      return convert(make.random({3, 47, 4}, 0, 100), kFormats[pair / 3], kFormats[pair % 3]);
    });
  }
  entry.huge([](HugeBatch& b) {
    box_convert(b.cpu, b.input({64, 4}), BoxFormat::Xywh, BoxFormat::Xyxy, b.output({64, 4}));
  });
});

/// `first` holds the boxes to encode, or the deltas to decode.
TestCall code(bool decode, const ConstView& first, const ConstView& priors,
              const BoxCodingOptions& options = {}) {
  return call_of([=](auto& c, auto... out) {
    return decode ? box_decode(c, first, priors, options, out...)
                  : box_encode(c, first, priors, options, out...);
  });
}

const Register kBoxCoding({"box_encode", "box_decode"}, [](Entry& entry) {
  const bool decode = entry.name == "box_decode";
  entry.fuzz = [=](Arguments& make) {
    const Dims rows{make.extent(3), make.extent(150)};
    const View boxes = make.boxes(some_rows(make, rows), 9);
    const View priors = make.boxes(some_rows(make, rows), 9);
    BoxCodingOptions options{.inclusive = make.flag(), .max_log_scale = make.maybe(make.real({4}))};
    for (double& variance : options.variances) variance = make.real({1, 0.1});
    if (make.flag()) {
      const Dims shape = some_rows(make, rows);
      options.prior_variances = make.array(shape, make.float_type(), 0.5, 1);
    }
    return code(decode, boxes, priors, options);
  };
  entry.typical([=](Inputs& make) {
    const ConstView large = make.random({600, 4}, 4, 60);
    const ConstView small = make.random({600, 4}, 1, 9);
    return decode ? code(true, small, large) : code(false, large, small);
  });
  const std::vector<std::array<Dims, 2>> broadcasts{
      {{{4}, {4}}}, {{{300, 4}, {300, 4}}}, {{{7, 1, 4}, {21, 4}}}, {{{0, 4}, {1, 4}}}};
  for (const std::array<Dims, 2>& shapes : broadcasts) {
    for (const bool per_prior : {false, true}) {
      entry.add(text(shapes[0], ", per prior: ", per_prior), variants_of(), [=](Inputs& make) {
        const ConstView first = make.random(shapes[0], decode ? -3 : 0, decode ? 3 : 100);
        const ConstView priors = make.random(shapes[1], 0, 100, {DType::Float32});
        const ConstView variances = make.random(shapes[1], 0.1, 1, {DType::Float64});
        const BoxCodingOptions own{.prior_variances = variances, .inclusive = true};
        const BoxCodingOptions shared{.variances = {0.1, 0.2, 0.3, 0.4}, .max_log_scale = 0.5};
        return code(decode, first, priors, per_prior ? own : shared);
      });
    }
  }
  entry.huge([=](HugeBatch& b) {
    const Array prior = Array::of({4}, {1, 2, 5, 9});
    const View out = b.output({64, 4});
    code(decode, b.input({64, 4}), prior, {.inclusive = !decode}).writing(b.cpu, {&out, 1});
  });
  if (!decode) return;
  entry.add("in place across tasks, then box_convert", [](Inputs& make) {
    const ConstView priors = make.random({20000, 4}, 0, 100);
    const ConstView deltas = make.random({20000, 4});
    return call_of<0>([=](const Context& c) {
      Tensor values = to(c, deltas, deltas.device);
      box_decode(c, values, priors, {}, values);
      box_convert(c, values, BoxFormat::Xyxy, BoxFormat::Cxcywh, values);
      return values;
    });
  });
});

}  // namespace
}  // namespace foveal::testing
