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

void add_hard_cases(Entry& entry) {
  for (const Scene& scene : scenes()) {
    const int64_t count = std::ssize(scene.boxes) / 4;
    for (const double threshold : {0.0, 0.1, 0.25, 1.0 / 3, 0.5, 0.7, 0.95, 1.0}) {
      entry.add(text(scene.name, " at ", threshold), count > 2000 ? Variants{{}} : kBothPrecisions,
                [=](Inputs& make) {
                  const ConstView scores = make.of({count}, random_values(count, 5), kDenseFloat32);
                  return suppress(false, make.of({count, 4}, scene.boxes), scores, {threshold});
                });
    }
  }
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
                       .box_format = make.enumerator(BoxFormat::Cxcywh)};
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

}  // namespace
}  // namespace foveal::testing
