#include <cmath>

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

/// Boxes in clusters of about ten, with sides from `smallest` to `largest`.
Values clustered(int64_t count, double smallest, double largest, double origin = 0) {
  const int64_t objects = count / 10 + 1;
  const Values centres = random_values(2 * objects, 1, origin, origin + 20 * smallest);
  const Values sides = random_values(2 * objects, 2, std::log(smallest), std::log(largest));
  const Values jitter = random_values(4 * count, 3, -0.2, 0.2);
  Values boxes(4 * count);
  for (int64_t i = 0; i < 4 * count; ++i) {
    const int64_t field = i / 4 % objects * 2 + i % 2;
    boxes[i] = centres[field] + std::exp(sides[field]) * ((i % 4 < 2 ? -0.5 : 0.5) + jitter[i]);
  }
  return boxes;
}

/// Each is twice as far out as the last, so that a mean splits off only a few. Some are equal.
Values doubling(int64_t count) {
  Values boxes;
  for (int64_t i = 0; i < count; ++i) {
    const double x = std::ldexp(i % 2 == 0 ? 1 : -1, static_cast<int>(i % 230) - 110);
    const auto y = static_cast<double>(i < count / 2 ? i % 3 : 0);
    boxes.insert(boxes.end(), {x, y, x + std::abs(x) / 2, y + 1});
  }
  return boxes;
}

struct Scene {
  std::string name;
  Values boxes;
};

std::vector<Scene> scenes() {
  const Values extremes{kNan, kInf, -kInf, 0, 1e30, -1e30, 3e38, -3e38, 1e-42};
  Values extreme = clustered(900, 16, 128);
  for (size_t i = 0; i < extreme.size(); i += 13) extreme[i] = extremes[i % extremes.size()];
  // Small whole numbers make many IoUs equal to the threshold, and many boxes empty or inverted.
  Values lattice = random_values(4 * 700, 4, 0, 12);
  for (double& value : lattice) value = std::floor(value);
  Values tiny(4 * 300, 0);
  for (size_t i = 2; i < tiny.size(); i += 4) tiny[i] = tiny[i + 1] = 1e-15;
  return {
      {"none", {}},
      {"one", clustered(1, 16, 64)},
      {"a leaf and one", clustered(17, 16, 64)},
      {"just sorted", clustered(129, 16, 64)},
      {"three levels", clustered(4500, 16, 256)},
      {"tiny and huge boxes", clustered(1200, 1, 3000)},
      {"far from the origin", clustered(600, 1, 4, 4e6)},
      {"subnormal areas", clustered(600, 4e-23, 1e-21)},
      {"areas whose sums overflow", clustered(600, 1e19, 1.6e19)},
      {"extreme values", extreme},
      {"lattice", lattice},
      {"doubling", doubling(1400)},
      {"all equal, and tiny", tiny},
  };
}

TestCall suppress(bool padded, const MaybeRagged& boxes, const ConstView& scores,
                  const NmsOptions& options) {
  if (padded) {
    return call_of<2>(
        [=](auto& c, auto... out) { return nms_padded(c, boxes, scores, options, out...); });
  }
  const auto bind = [&](const auto& given) {
    return call_of<0>([=](const Context& c) { return nms(c, given, scores, options); });
  };
  return boxes.ragged() ? bind(*boxes.ragged()) : bind(boxes.values());
}

/// The variants take turns at the options.
TestCall with_every_option(Inputs& make) {
  const int64_t count = 1500;
  const auto turn = static_cast<int64_t>(make.index) + 1;
  Values ranking = random_values(count, 6);
  for (int64_t i = 0; i < count; i += 29) ranking[i] = Values{kNan, kInf, -kInf, 0.0, -0.0}[i % 5];
  const ConstView boxes = make.of({count, 4}, clustered(count, 16, 128));
  const ConstView offsets = make.of({5}, {0, 900, 900, 901, count}, kHostInt32);
  const ConstView scores = make.of({count}, ranking, {kFloats[turn % 4]});
  NmsOptions options{.iou_threshold = 0.45, .box_format = static_cast<BoxFormat>(turn % 3)};
  if (turn % 5 != 0)
    options.classes = make.random({count}, -2, 3, {turn % 2 == 0 ? DType::Int32 : DType::Int64});
  if (turn % 5 >= 3) options.overlap = Overlap::Ios;
  if (turn % 4 == 0) options.score_threshold = -0.25;
  if (turn % 2 == 0 || turn % 7 == 0) options.max_detections = 3 * (turn - 2);
  return suppress(false, {boxes, offsets}, scores, options);
}

/// Each box suppresses only the next, so whether one is kept depends on all before it.
TestCall chains(Inputs& make, int64_t max_detections) {
  const int64_t count = 3400;
  Values corners;
  Values ranking;
  for (int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<double>(i);
    corners.insert(corners.end(), {x, 0, x + 4, 1});
    ranking.push_back(-x);
  }
  const ConstView offsets = make.of({4}, {0, 1025, 1030, count}, kHostInt32);
  return suppress(false, {make.of({count, 4}, corners, kDenseFloat32), offsets},
                  make.of({count}, ranking), {.max_detections = max_detections});
}

/// Enough boxes that the best go first. The others are like them, or else are so crowded that the
/// rounds give up on them, or all have one score.
TestCall large_pool(Inputs& make, int turn) {
  const int64_t count = 2600;
  Values boxes = clustered(count, 16, 64);
  Values scores = random_values(count, 5, 0, 1);
  const Values pile = random_values(4 * count, 7, 0, 9);
  for (int64_t i = 0; i < count; ++i) {
    for (int k = 0; k < 4 && turn == 1; ++k) {
      const double corner = k < 2 ? 0 : 1e5;
      boxes[4 * i + k] = scores[i] > 0.9 ? corner + 1e3 * pile[4 * i + k] : corner / 10 + 4 * i;
    }
    if (turn >= 2) scores[i] = std::floor(scores[i] * (turn == 2 ? 30 : 1));
  }
  NmsOptions options{.iou_threshold = turn == 1 ? 0.99 : 0.4};
  // Classes that differ only in their high bits.
  Values classes = random_values(count, 8, 0, 3);
  for (double& label : classes) label = 1024 * std::floor(label - 1);
  if (turn == 2) options.classes = make.of({count}, classes, {DType::Int32});
  if (turn == 4) options.max_detections = 70;
  return suppress(false, make.of({count, 4}, boxes, kDenseFloat32),
                  make.of({count}, turn == 4 ? random_values(count, 5) : scores, kDenseFloat32),
                  options);
}

/// The first and best boxes are in three piles, which each take a pass before the rounds begin.
TestCall piles_first(Inputs& make, bool has_ties, int64_t max_detections) {
  const int64_t count = 3600;
  const int64_t piled = 1400;
  Values boxes = clustered(count, 16, 64);
  Values scores = has_ties ? Values(count, 0) : random_values(count, 5, 0, 1);
  for (int64_t i = 0; i < piled; ++i) {
    for (int k = 0; k < 4; ++k)
      boxes[4 * i + k] =
          boxes[4 * i + k] / 100 + static_cast<double>(70 * (i % 3) + (k < 2 ? 0 : 50));
    scores[i] += 1;
  }
  return suppress(false, make.of({count, 4}, boxes, kDenseFloat32),
                  make.of({count}, scores, kDenseFloat32), {.max_detections = max_detections});
}

void add_hard_cases(Entry& entry) {
  for (const int64_t limit : {2, 200, 5000}) {
    entry.add(text("piles first, up to ", limit), Variants{{}},
              [=](Inputs& make) { return piles_first(make, limit == 200, limit); });
  }
  for (int turn = 0; turn < 5; ++turn) {
    entry.add(text("a large pool, ", turn), Variants{{}},
              [=](Inputs& make) { return large_pool(make, turn); });
  }
  for (const Scene& scene : scenes()) {
    const int64_t count = std::ssize(scene.boxes) / 4;
    const auto add = [&](double threshold, Overlap overlap) {
      entry.add(text(scene.name, overlap == Overlap::Ios ? " at IoS " : " at ", threshold),
                count > 2000 ? Variants{{}} : kBothPrecisions, [=](Inputs& make) {
                  const ConstView scores = make.of({count}, random_values(count, 5), kDenseFloat32);
                  return suppress(false, make.of({count, 4}, scene.boxes), scores,
                                  {.iou_threshold = threshold, .overlap = overlap});
                });
    };
    for (const double threshold : {0.0, 0.1, 0.25, 1.0 / 3, 0.5, 0.7, 0.95, 1.0})
      add(threshold, Overlap::Iou);
    for (const double threshold : {0.25, 0.9}) add(threshold, Overlap::Ios);
  }
  entry.add("an IoU that underflows to the threshold", kBothPrecisions, [](Inputs& make) {
    return suppress(false, make.of({2, 4}, {0, 0, 1e15, 1e15, 0, 0, 1e-12, 1e-12}),
                    make.of({2}, {2, 1}, {DType::Float64}), {.iou_threshold = 0});
  });
  entry.add("every option", variants_of(), with_every_option);
  for (const int64_t limit : {600, 5000}) {
    entry.add(text("chains, up to ", limit), kBothPrecisions,
              [=](Inputs& make) { return chains(make, limit); });
  }
}

const Register kNms({"nms", "nms_padded"}, [](Entry& entry) {
  const bool padded = entry.name == "nms_padded";
  entry.fuzz = [=](Arguments& make) {
    const int64_t count = make.between(0, 7) == 0 ? 8 * make.between(1, 255) : make.extent(100);
    const View boxes = make.boxes({count, 4}, make.real({100}));
    const View scores = make.array({count}, make.float_type(), 0, 1);
    NmsOptions options{.iou_threshold = make.real({0.5, 0.1, 0.9, 0, 1}),
                       .score_threshold = make.maybe(make.real({0.2})),
                       .max_detections = make.maybe(make.integer(0, 200)),
                       .box_format = make.enumerator(BoxFormat::Cxcywh),
                       .overlap = make.enumerator(Overlap::Ios)};
    if (make.flag())
      options.classes = make.array({count}, make.index_type(), -1, make.one_of({3, 80}));
    const MaybeRagged given = make.flag() ? MaybeRagged(boxes) : make.ragged(boxes, make.extent(4));
    make.reference_steps = static_cast<double>(count) / 8;
    return suppress(padded, given, scores, options);
  };
  entry.typical([=](Inputs& make) {
    const ConstView boxes = make.random({600, 4}, 4, 60);
    const ConstView offsets = make.of({3}, {0, 500, 600}, kHostInt32);
    return suppress(padded, padded ? MaybeRagged(boxes, offsets) : boxes, make.random({600}),
                    {.max_detections = 400, .box_format = BoxFormat::Xywh});
  });
  entry.small([=](Inputs& make) {
    // The two share their GPU kernels. The larger count takes two rounds of 1,024 boxes.
    const int64_t count = padded ? 1110 : 20;
    Values fields = random_values(4 * count, 1, 4, 20);
    for (int64_t box = 0; box < count; ++box) fields[4 * box] *= 40;
    fields[0] = kNan;
    const ConstView offsets = make.of({3}, {0, 10, static_cast<double>(count)}, kHostInt32);
    const ConstView scores = make.random({count}, -1, 1, {DType::Float64});
    return suppress(padded, {make.of({count, 4}, fields), offsets}, scores,
                    {.max_detections = 1100, .box_format = BoxFormat::Xywh});
  });
  if (!padded) return add_hard_cases(entry);
  entry.huge([](HugeBatch& b) {
    const RaggedView boxes = b.ragged(b.input({9000, 4}, 1, 9));
    nms_padded(b.cpu, boxes, b.input({9000}),
               {.score_threshold = 0.5, .max_detections = 9, .box_format = BoxFormat::Xywh},
               b.output({1, 9}, DType::Int64), b.output({1}, DType::Int64));
  });
});

TestCall soften(const MaybeRagged& boxes, const ConstView& scores, const SoftNmsOptions& options) {
  return call_of<0>([=](const Context& c) -> Results {
    if (!boxes.ragged()) return results_of(soft_nms(c, boxes.values(), scores, options));
    const auto kept = soft_nms(c, *boxes.ragged(), scores, options);
    return {kept.indices.values, kept.scores.values, kept.scores.offsets};
  });
}

/// With many ties, and every kind of special value.
Values hard_scores(int64_t count) {
  Values scores = random_values(count, 6, -0.1, 1);
  for (int64_t i = 0; i < count; i += 2) scores[i] = std::round(scores[i] * 8) / 8;
  for (int64_t i = 28; i < count; i += 29) scores[i] = Values{kNan, kInf, -kInf, 0.0, -0.0}[i % 5];
  return scores;
}

/// The plain loops are quadratic, so these are the first boxes of each scene.
std::vector<Scene> small_scenes() {
  std::vector<Scene> all = scenes();
  for (Scene& scene : all) scene.boxes.resize(std::min<size_t>(scene.boxes.size(), 4 * 400));
  return all;
}

const Register kSoftNms({"soft_nms"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const int64_t count = make.between(0, 7) == 0 ? 2 * make.between(1, 255) : make.extent(100);
    const View boxes = make.boxes({count, 4}, make.real({100}));
    const View scores = make.array({count}, make.float_type(), 0, 1);
    SoftNmsOptions options{.method = make.enumerator(SoftNmsMethod::Linear),
                           .sigma = make.real({0.5, 0.01}),
                           .iou_threshold = make.real({0.3, 0, 1}),
                           .score_threshold = make.real({0.001, 0.3, -1}),
                           .max_detections = make.maybe(make.integer(0, 200)),
                           .box_format = make.enumerator(BoxFormat::Cxcywh)};
    if (make.flag()) options.classes = make.array({count}, make.index_type(), -1, 3);
    make.reference_steps = static_cast<double>(count);
    return soften(make.flag() ? MaybeRagged(boxes) : make.ragged(boxes, make.extent(4)), scores,
                  options);
  };
  const auto batch = [](int64_t count) {
    return [=](Inputs& make) {
      const auto turn = static_cast<int64_t>(make.index);
      const ConstView offsets =
          make.of({5}, {0, 20, 20, 21, static_cast<double>(count)}, kHostInt32);
      SoftNmsOptions options{.method = static_cast<SoftNmsMethod>(turn % 2),
                             .score_threshold = turn % 4 == 3 ? -1 : 0.01,
                             .box_format = static_cast<BoxFormat>(turn % 3)};
      if (turn % 5 != 4) options.classes = make.random({count}, -1, 2, {DType::Int64});
      if (turn % 7 > 2) options.max_detections = 3 * (turn - 3);
      return soften({make.of({count, 4}, clustered(count, 16, 128)), offsets},
                    make.of({count}, hard_scores(count), {kFloats[turn / 3 % 4]}), options);
    };
  };
  entry.typical(batch(90));
  entry.scratch(batch(300));
  entry.add("every option", variants_of(), batch(300));
  entry.huge([](HugeBatch& b) {
    const RaggedView boxes = b.ragged(b.input({9000, 4}, 1, 9));
    b.keep(soft_nms(b.cpu, boxes, b.input({9000}), {.score_threshold = 0.9}).scores.values);
  });
  for (const Scene& scene : small_scenes()) {
    const int64_t count = std::ssize(scene.boxes) / 4;
    for (const auto method : {SoftNmsMethod::Gaussian, SoftNmsMethod::Linear}) {
      entry.add(text(scene.name, ", method ", static_cast<int>(method)), kBothPrecisions,
                [=](Inputs& make) {
                  return soften(make.of({count, 4}, scene.boxes),
                                make.of({count}, hard_scores(count)), {method});
                });
    }
  }
});

TestCall by_matrix(const ConstView& boxes, const ConstView& scores,
                   const MatrixNmsOptions& options) {
  return call_of<0>([=](const Context& c) -> Results {
    const MatrixNmsResult kept = matrix_nms(c, boxes, scores, options);
    return {kept.out, kept.rois_num, kept.index};
  });
}

const Register kMatrixNms({"matrix_nms"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const int64_t images = make.extent(3);
    const int64_t count = make.extent(100);
    const View boxes = make.boxes({images, count, 4}, make.real({100}));
    const View scores = make.array({images, make.extent(4), count}, make.float_type(), 0, 1);
    make.reference_steps = static_cast<double>(count);
    return by_matrix(boxes, scores,
                     {make.real({0.1, -1}), make.real({0.1, -1}), make.integer({-1, 0, 1, 30}),
                      make.integer({-1, 0, 1, 30}), make.flag(), make.real({2}),
                      make.integer(-1, 2), make.flag()});
  };
  const auto batch = [](int64_t count) {
    return [=](Inputs& make) {
      const auto turn = static_cast<int64_t>(make.index);
      return by_matrix(make.of({2, count, 4}, clustered(2 * count, 16, 128)),
                       make.of({2, 3, count}, hard_scores(6 * count), {kFloats[turn / 3 % 4]}),
                       {.score_threshold = turn % 4 == 3 ? -1 : 0.25,
                        .post_threshold = turn % 5 == 3 ? -1 : 0.125,
                        .nms_top_k = 40 + turn,
                        .keep_top_k = turn % 7 > 2 ? 3 * (turn - 3) : -1,
                        .use_gaussian = turn % 2 == 0,
                        .background_label = turn % 3 - 1,
                        .normalized = turn % 4 < 2});
    };
  };
  entry.typical(batch(40));
  entry.scratch(batch(300));
  entry.add("every option, over several blocks of scores", variants_of(), batch(2100));
  for (const Scene& scene : small_scenes()) {
    const int64_t count = std::ssize(scene.boxes) / 4;
    for (const bool normalized : {true, false}) {
      entry.add(text(scene.name, ", normalized: ", normalized), kBothPrecisions, [=](Inputs& make) {
        return by_matrix(make.of({1, count, 4}, scene.boxes),
                         make.of({1, 1, count}, hard_scores(count)),
                         {.use_gaussian = (make.index == 0) == normalized,
                          .background_label = -1,
                          .normalized = normalized});
      });
    }
  }
  entry.huge([](HugeBatch& b) {
    const View scores = reshaped(b.input({3, 9000}), {b.count, 3, 9000});
    const View boxes = reshaped(b.input({9000, 4}, 1, 9), {b.count, 9000, 4});
    b.keep(matrix_nms(b.cpu, boxes, scores, {.score_threshold = 0.99}).out);
  });
});

}  // namespace
}  // namespace foveal::testing
