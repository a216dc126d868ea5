// The corners of rotated boxes, and the boxes around points.

#include <cmath>

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

const Values kExtremes{kNan, kInf, 0, 1e30, -3e38, 3e38, 1e-42, 1.7e308, -1.7e308, 5e-324};

TestCall corners(const ConstView& boxes) {
  return call_of([=](auto& c, auto... out) { return rotated::corners(c, boxes, out...); });
}

const Register kCorners({"rotated.corners"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    return corners(make.array({make.extent(3), make.extent(150), 5}, make.any_type(), -9, 9));
  };
  entry.typical([](Inputs& make) { return corners(make.random({300, 5}, -9, 9)); });
  for (const Dims& shape : {Dims{5}, Dims{0, 5}, Dims{3, 47, 5}}) {
    entry.add(text(shape), variants_of(),
              [=](Inputs& make) { return corners(make.random(shape, -9, 9)); });
  }
  entry.add("extreme values", kBothPrecisions, [](Inputs& make) {
    Values boxes = random_values(500, 1, -1e4, 1e4);
    for (size_t i = 0; i < boxes.size(); i += 7) boxes[i] = kExtremes[i / 35 % kExtremes.size()];
    return corners(make.of({100, 5}, boxes));
  });
});

TestCall enclose(const MaybeRagged& points) {
  return call_of([=](auto& c, auto... out) { return rotated::from_points(c, points, out...); });
}

/// Sets of `count` points each, made from pairs in 0..1.
std::vector<std::pair<std::string, Values>> point_scenes(int64_t sets, int64_t count) {
  const auto mapped = [&](const std::function<Values(double, double)>& point) {
    const Values random = random_values(2 * sets * count, 3, 0, 1);
    Values all;
    for (size_t i = 0; i < random.size(); i += 2) {
      for (const double value : point(random[i], random[i + 1])) all.push_back(value);
    }
    return all;
  };
  const auto extreme = [](double u) { return kExtremes[2 + static_cast<size_t>(8 * u)]; };
  return {{"lattice", mapped([](double u, double v) {
             return Values{std::floor(5 * u), std::floor(4 * v)};
           })},
          {"circle", mapped([](double u, double) {
             return Values{std::cos(7 * u), std::sin(7 * u)};
           })},
          {"nearly collinear", mapped([](double u, double) {
             return Values{0.3 * u, 0.7 * u + 0.1};
           })},
          {"horizontal", mapped([](double u, double) {
             return Values{u, 3};
           })},
          {"on a map", mapped([](double u, double v) {
             return Values{5e5 + 9 * u + v, 9e6 + 7 * u};
           })},
          {"extreme values", mapped([&](double u, double v) {
             return Values{extreme(u), extreme(v)};
           })},
          {"some not finite", mapped([](double u, double v) {
             return Values{u, v < 0.01 ? kNan : v};
           })}};
}

const Register kFromPoints({"rotated.from_points"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const DType dtype = make.any_type();
    const double side = make.real({1, 4, 100});
    if (make.flag())
      return enclose(make.array({make.extent(4), make.extent(90), 2}, dtype, 0, side));
    return enclose(make.ragged(make.array({make.extent(250), 2}, dtype, 0, side), make.extent(5)));
  };
  const auto ragged = [](Inputs& make) {
    return enclose({make.random({700, 2}), make.of({7}, {0, 0, 1, 3, 6, 60, 700}, kHostInt32)});
  };
  entry.typical(ragged);
  entry.add("ragged", variants_of(), ragged);
  for (const Dims& shape : {Dims{9, 2}, Dims{3, 0, 2}, Dims{0, 4, 2}, Dims{3, 90, 4, 2}}) {
    entry.add(text(shape), variants_of({DType::Float32}),
              [=](Inputs& make) { return enclose(make.random(shape)); });
  }
  for (const auto& scene : point_scenes(8, 150)) {
    entry.add(scene.first, kBothPrecisions, [=](Inputs& make) {
      return enclose(make.of({8, 150, 2}, scene.second));
    });
  }
  entry.huge([](HugeBatch& b) {
    // Two sets, which are the first item and the last.
    ConstView points = b.input({1, 64, 2});
    points.shape[0] = 2;
    points.strides[0] *= b.count - 1;
    b.keep(rotated::from_points(b.cpu, points));
  });
});

}  // namespace
}  // namespace foveal::testing
