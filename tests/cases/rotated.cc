// The IoU and NMS of rotated boxes, with 5 columns, and of 3D boxes, with 7.

#include <cmath>

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

int64_t columns_of(const Entry& entry) { return entry.name.starts_with("rotated") ? 5 : 7; }

/// Boxes in clusters of about ten, with sides from `smallest` to `largest`.
Values turned(int64_t count, int64_t columns, double smallest = 16, double largest = 64,
              double origin = 0) {
  const int64_t objects = count / 10 + 1;
  const int64_t axes = columns / 2;
  const Values shared = random_values(objects * columns, 1, 0, 1);
  const Values jitter = random_values(count * columns, 2, -0.2, 0.2);
  Values boxes;
  for (int64_t i = 0; i < count; ++i) {
    const double* object = &shared[i % objects * columns];
    const double* own = &jitter[i * columns];
    const auto side = [&](int64_t k) {
      return smallest * std::pow(largest / smallest, object[axes + k]);
    };
    for (int64_t k = 0; k < axes; ++k)
      boxes.push_back(origin + (k < 2 ? 12 : 1) * smallest * object[k] + side(k) * own[k]);
    for (int64_t k = 0; k < axes; ++k) boxes.push_back(side(k) * (1 + own[axes + k]));
    boxes.push_back(14 * object[2 * axes] - 7 + own[2 * axes]);
  }
  return boxes;
}

std::vector<std::pair<std::string, Values>> turned_scenes(int64_t count, int64_t columns) {
  const Values extremes{kNan, kInf, -kInf, 0, 1e30, -1e30, 3e38, -3e38, 1e-42, 1e300, -5};
  Values extreme = turned(count, columns);
  for (size_t i = 0; i < extreme.size(); i += 13) extreme[i] = extremes[i % extremes.size()];
  // Small whole numbers and eighths of a turn make shared edges, and IoUs equal to the threshold.
  Values lattice = random_values(count * columns, 4, 0, 7);
  for (size_t i = 0; i < lattice.size(); ++i)
    lattice[i] = std::floor(lattice[i]) * ((i + 1) % columns == 0 ? std::atan(1.0) : 1);
  // Nearly parallel, and a hundred thousand times as long as they are wide.
  Values thin = turned(count, columns, 1, 2);
  for (int64_t i = 0; i < count; ++i) {
    thin[i * columns + columns / 2] *= 1e5;
    thin[(i + 1) * columns - 1] = 2 + 1e-6 * thin[(i + 1) * columns - 1];
  }
  const double root = 1.0 / static_cast<double>(columns == 5 ? 2 : 3);
  return {{"tiny, huge and thin boxes", turned(count, columns, 1, 3000)},
          {"far from the origin", turned(count, columns, 0.5, 4, 4e6)},
          {"near underflow", turned(count, columns, std::pow(1e-39, root), std::pow(1e-36, root))},
          {"near overflow", turned(count, columns, std::pow(1e37, root), std::pow(1e39, root))},
          {"extreme values", extreme},
          {"very thin", thin},
          {"lattice", lattice}};
}

/// For 3D boxes, any `overlap` but the IoU stands for the bird's-eye view.
TestCall overlaps(int64_t columns, const ConstView& a, const ConstView& b, Overlap overlap,
                  bool paired = false) {
  return call_of([=](auto& c, auto... out) {
    return columns == 5 ? rotated::iou(c, a, b, {overlap, paired}, out...)
                        : boxes3d::iou(c, a, b, {overlap != Overlap::Iou, paired}, out...);
  });
}

const Register kRotatedIou({"rotated.iou", "boxes3d.iou"}, [](Entry& entry) {
  const int64_t columns = columns_of(entry);
  entry.fuzz = [=](Arguments& make) {
    const bool paired = make.flag();
    const int64_t rows = make.extent(40);
    const View a = make.array({rows, columns}, make.float_type(), -1, 9);
    const View b = make.array({paired ? rows : make.extent(70), columns}, make.float_type(), -1, 9);
    return overlaps(columns, a, b, make.enumerator(Overlap::Iof), paired);
  };
  const auto matrix = [=](int64_t rows, int64_t others) {
    return [=](Inputs& make) {
      return overlaps(columns, make.of({rows, columns}, turned(rows, columns)),
                      make.of({others, columns}, turned(others, columns), {DType::Float32}),
                      static_cast<Overlap>(make.index % 3));
    };
  };
  const auto pairs = [=](int64_t rows) {
    return [=](Inputs& make) {
      return overlaps(columns, make.random({rows, columns}, 1, 9),
                      make.random({rows, columns}, 1, 9, {kFloats[make.index % 2]}),
                      static_cast<Overlap>(make.index % 3), true);
    };
  };
  entry.typical(matrix(9, 300));
  columns == 5 ? entry.small(matrix(33, 65)) : entry.small(pairs(5));
  for (const Size2d size : {Size2d{0, 3}, Size2d{1, 1}, Size2d{35, 37}}) {
    entry.add(text(size), variants_of(), matrix(size.height, size.width));
  }
  entry.add("wide", matrix(35, 1030));
  entry.add("tall", matrix(1030, 3));
  entry.add("pairs", variants_of(), pairs(1030));
  for (const auto& scene : turned_scenes(150, columns)) {
    entry.add(scene.first, kBothPrecisions, [=](Inputs& make) {
      const ConstView boxes = make.of({150, columns}, scene.second);
      return overlaps(columns, boxes, boxes, Overlap::Iou);
    });
  }
  if (columns != 5) return;
  entry.huge([](HugeBatch& b) {
    const Array others = Array::random({4000, 5}, DType::Float16, Placement::Dense, 9, 1, 9);
    rotated::iou(b.cpu, b.input({2, 5}, 1, 9), others, {}, b.output({2, 4000}));
  });
});

TestCall suppress_turned(int64_t columns, const MaybeRagged& boxes, const ConstView& scores,
                         const boxes3d::NmsOptions& options) {
  const rotated::NmsOptions flat{options.iou_threshold, options.classes, options.score_threshold,
                                 options.max_detections, options.overlap};
  const auto bind = [&](const auto& given) {
    return call_of<0>([=](const Context& c) {
      return columns == 5 ? rotated::nms(c, given, scores, flat)
                          : boxes3d::nms(c, given, scores, options);
    });
  };
  return boxes.ragged() ? bind(*boxes.ragged()) : bind(boxes.values());
}

const Register kRotatedNms({"rotated.nms", "boxes3d.nms"}, [](Entry& entry) {
  const int64_t columns = columns_of(entry);
  entry.fuzz = [=](Arguments& make) {
    const int64_t count = make.between(0, 7) == 0 ? 4 * make.between(1, 255) : make.extent(100);
    const View boxes = make.array({count, columns}, make.float_type(), -1, make.real({20}));
    const View scores = make.array({count}, make.float_type(), 0, 1);
    boxes3d::NmsOptions options{.iou_threshold = make.real({0.5, 0.1, 0.9, 0, 1}),
                                .bev = make.flag(),
                                .score_threshold = make.maybe(make.real({0.2})),
                                .max_detections = make.maybe(make.integer(0, 200)),
                                .overlap = make.enumerator(Overlap::Ios)};
    if (make.flag()) options.classes = make.array({count}, make.index_type(), -1, 3);
    const MaybeRagged given = make.flag() ? MaybeRagged(boxes) : make.ragged(boxes, make.extent(4));
    make.reference_steps = static_cast<double>(count);
    return suppress_turned(columns, given, scores, options);
  };
  // The variants take turns at the options.
  const auto batch = [=](int64_t count, double largest) {
    return [=](Inputs& make) {
      const auto turn = static_cast<int64_t>(make.index);
      const ConstView boxes = make.of({count, columns}, turned(count, columns, 16, largest));
      const ConstView offsets = make.of({4}, {0, 10, 10, static_cast<double>(count)}, kHostInt32);
      const ConstView scores = make.random({count}, -1, 1, {kFloats[turn % 4]});
      boxes3d::NmsOptions options{.iou_threshold = 0.3, .bev = turn % 2 == 1};
      if (turn % 3 == 1) options.classes = make.random({count}, -1, 2, {DType::Int64});
      if (turn % 3 == 2) options.overlap = Overlap::Ios;
      if (turn % 4 == 2) options.score_threshold = -0.25;
      if (turn % 5 == 3) options.max_detections = 3 * turn;
      return suppress_turned(columns, {boxes, offsets}, scores, options);
    };
  };
  entry.typical(batch(300, 64));
  entry.small(batch(50, 64));
  entry.add("every option", variants_of(), batch(400, 64));
  entry.add("several rounds", kBothPrecisions, batch(3500, 32));
  for (const auto& scene : turned_scenes(400, columns)) {
    for (const boxes3d::NmsOptions& options : {boxes3d::NmsOptions{0, false},
                                               {1.0 / 3, false},
                                               {0.7, false},
                                               {.bev = false, .overlap = Overlap::Ios}}) {
      entry.add(text(scene.first, " at ", options.iou_threshold), kBothPrecisions,
                [=](Inputs& make) {
                  return suppress_turned(columns, make.of({400, columns}, scene.second),
                                         make.random({400}), options);
                });
    }
  }
});

}  // namespace
}  // namespace foveal::testing
