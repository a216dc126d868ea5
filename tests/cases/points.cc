// Sampling and neighbour search in point clouds.

#include <cmath>

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

using Scene = std::pair<std::string, Values>;
/// Enough for a ball query to use the tree.
constexpr int64_t kScenePoints = 2400;

/// Clouds [kScenePoints, 3] that are hard on a spatial index.
std::vector<Scene> scenes() {
  using Point = std::array<double, 3>;
  const auto mapped = [](const std::function<Point(double, double, double)>& point) {
    Values all = random_values(3 * kScenePoints, 5, 0, 1);
    for (size_t i = 0; i < all.size(); i += 3)
      std::ranges::copy(point(all[i], all[i + 1], all[i + 2]), &all[i]);
    return all;
  };
  const auto extreme = [](double u) {
    return std::array{0., 1., 1e30, -3e38, 3e38, 1e-42, 1.7e308, -1.7e308}.at(8 * u);
  };
  const auto step = [](double u) { return std::floor(6 * u) / 4; };
  return {
      {"duplicates", mapped([](auto...) {
         return Point{1, 2, 3};
       })},
      {"lattice", mapped([&](auto... u) { return Point{step(u)...}; })},
      {"line", mapped([](double u, auto...) {
         return Point{u, 2 * u, 7};
       })},
      {"outliers", mapped([](auto... u) { return Point{(u < 0.002 ? 1e9 : u)...}; })},
      {"every scale", mapped([](double u, auto...) { return Point{std::exp2(900 * u - 140)}; })},
      {"on a map", mapped([](auto... u) { return Point{(5e6 + 3 * u)...}; })},
      {"extreme values", mapped([&](auto... u) { return Point{extreme(u)...}; })},
      {"some not finite", mapped([](auto... u) {
         return Point{(u < 0.05 ? kNan : u > 0.95 ? kInf : u)...};
       })}};
}

RaggedView ragged_points(Inputs& make, int64_t columns = 3) {
  return {make.random({500, columns}), make.of({6}, {0, 0, 1, 4, 40, 500}, kHostInt32)};
}

MaybeRagged any_clouds(Arguments& make, int64_t clouds, int64_t rows, int64_t columns) {
  const DType dtype = make.any_type();
  const double side = make.real({1, 4, 100});
  if (make.flag()) return make.array({clouds, make.extent(rows), columns}, dtype, 0, side);
  return make.ragged(make.array({make.extent(rows), columns}, dtype, 0, side), clouds);
}

/// The first item and the last.
ConstView two_far_clouds(HugeBatch& b) {
  ConstView clouds = b.input({1, 64, 3});
  clouds.shape[0] = 2;
  clouds.strides[0] *= b.count - 1;
  return clouds;
}

TestCall farthest(const MaybeRagged& clouds, const points::FarthestOptions& options) {
  return call_of([=](auto& c, auto... out) {
    if constexpr (sizeof...(out) > 0) {
      points::farthest(c, clouds, options, out...);
    } else {
      return clouds.ragged() ? results_of(points::farthest(c, *clouds.ragged(), options))
                             : results_of(points::farthest(c, clouds.values(), options));
    }
  });
}

const Register kFarthest({"points.farthest"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const int64_t clouds = make.extent(3);
    points::FarthestOptions options{make.integer(0, 60), make.integer({0, 0, 0, 2})};
    if (make.between(0, 3) == 0) {
      options.precomputed = true;
      const int64_t size = make.extent(40);
      return farthest(make.array({clouds, size, size}, make.any_type()), options);
    }
    if (make.between(0, 3) == 0) options.counts = make.array({clouds}, make.index_type(), 0, 50);
    return farthest(any_clouds(make, clouds, 250, make.extent(5)), options);
  };
  const auto ragged = [](Inputs& make) { return farthest(ragged_points(make), {.count = 30}); };
  entry.typical(ragged);
  entry.add("ragged", variants_of(), ragged);
  entry.add("a count per cloud", [](Inputs& make) {
    return farthest(ragged_points(make), {.counts = make.of({5}, {2, 0, 3, 50, 99}, kHostInt32)});
  });
  for (const Dims& shape : {Dims{3, 700, 1}, Dims{2, 300, 19}, Dims{5000, 3}}) {
    entry.add(text(shape), kBothPrecisions, [=](Inputs& make) {
      return farthest(make.random(shape), {.count = 60, .start = 7});
    });
  }
  entry.huge(
      [](HugeBatch& b) { b.keep(points::farthest(b.cpu, two_far_clouds(b), {.count = 9})); });
  entry.add("precomputed", variants_of(), [](Inputs& make) {
    Values distances = random_values(int64_t{2} * 37 * 37, 1, -0.1, 1);
    for (size_t i = 0; i < distances.size(); i += 11) distances[i] = i % 2 == 0 ? kNan : kInf;
    return farthest(make.of({2, 37, 37}, distances), {.count = 40, .precomputed = true});
  });
  for (const Scene& scene : scenes()) {
    entry.add(scene.first, kBothPrecisions, [=](Inputs& make) {
      return farthest(make.of({kScenePoints, 3}, scene.second), {.count = 120});
    });
  }
});

using Search = TestCall (*)(const MaybeRagged& points, const MaybeRagged& queries, int64_t k,
                            double radius);

void add_searches(Entry& entry, Search search) {
  entry.host_only = true;
  entry.fuzz = [=](Arguments& make) {
    const int64_t clouds = make.extent(3);
    const int64_t columns = make.extent(5);
    const MaybeRagged points = any_clouds(make, clouds, 250, columns);
    const MaybeRagged queries = any_clouds(make, clouds, 20, columns);
    const int64_t k = make.integer({0, 1, 3, 16, 33, 200});
    return search(points, queries, k, make.real({0, 0.5, 2, 500}));
  };
  const auto ragged = [=](Inputs& make) {
    const RaggedView points = ragged_points(make);
    return search(points, make.random({5, 9, 3}), 7, 0.9);
  };
  entry.typical(ragged);
  entry.add("ragged", variants_of(), ragged);
  for (const int64_t columns : {1, 2, 6}) {
    entry.add(text(columns, " columns"), kBothPrecisions, [=](Inputs& make) {
      const RaggedView points = ragged_points(make, columns);
      return search(points, make.random({5, 4, columns}), 16, 1.2);
    });
  }
  for (const int64_t k : {1, 8, 9, 32, 70, 500}) {
    entry.add(text("k = ", k), kBothPrecisions, [=](Inputs& make) {
      const ConstView points = make.random({6000, 3});
      return search(points, make.random({9, 3}), k, 0.7);
    });
  }
  entry.add("small leaves", kBothPrecisions, [=](Inputs& make) {
    const ConstView points = make.random({1700, 3});
    return search(points, points.sliced(0, 0, 220), 4, 0.2);
  });
  entry.add("more than there are", [=](Inputs& make) {
    const ConstView points = make.random({450, 3});
    return search(points, points.sliced(0, 0, 3), 460, 9);
  });
  entry.huge([=](HugeBatch& b) {
    const ConstView clouds = two_far_clouds(b);
    for (const Tensor& result : search(clouds, clouds, 4, 0.5).allocating(b.cpu)) b.keep(result);
  });
  for (const Scene& scene : scenes()) {
    entry.add(scene.first, kBothPrecisions, [=](Inputs& make) {
      const ConstView points = make.of({kScenePoints, 3}, scene.second);
      return search(points, points.sliced(0, 0, 20), 12, 0.5);
    });
  }
}

const Register kNearest({"points.nearest"}, [](Entry& entry) {
  add_searches(entry, [](auto& points, auto& queries, int64_t k, double /*radius*/) {
    return call_of<2>([=](auto& c, auto... out) {
      return points::nearest(c, points, queries, {k, k % 2 == 0}, out...);
    });
  });
});

TestCall nearest_backward(const ConstView& grad, const MaybeRagged& points,
                          const MaybeRagged& queries, const ConstView& indices, bool squared) {
  return call_of<2>([=](auto& c, auto... out) {
    return points::nearest_backward(c, grad, points, queries, indices, {squared}, out...);
  });
}

const Register kNearestBackward({"points.nearest_backward"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const int64_t clouds = make.extent(3);
    const int64_t columns = make.extent(5);
    const MaybeRagged points = any_clouds(make, clouds, 30, columns);
    const MaybeRagged queries = any_clouds(make, clouds, 20, columns);
    Dims shape = queries.values().shape;
    if (!shape.empty()) shape[shape.size() - 1] = make.extent(4);
    const ConstView grad = make.array(shape, make.float_type());
    const ConstView indices = make.array(shape, make.index_type(), -1, make.real({0.5, 3, 40}));
    return nearest_backward(grad, points, queries, indices, make.flag());
  };
  const auto ragged = [](Inputs& make) {
    const RaggedView points = ragged_points(make);
    const RaggedView queries{make.random({4, 3}), make.of({6}, {0, 1, 1, 2, 2, 4}, kHostInt32)};
    const ConstView indices = make.of({4, 2}, {-1, -1, 2, 0, 459, 7, 7, -1}, {DType::Int64});
    return nearest_backward(make.random({4, 2}), points, queries, indices, make.index % 2 == 0);
  };
  entry.typical(ragged);
  entry.add("ragged", variants_of(), ragged);
});

points::BallQueryOptions ball(int64_t k, double radius) {
  return {radius, k, k % 2 == 0 ? 0 : radius / 2};
}

const Register kBallQuery({"points.ball_query"}, [](Entry& entry) {
  add_searches(entry, [](auto& points, auto& queries, int64_t k, double radius) {
    return call_of<0>(
        [=](auto& c) { return points::ball_query(c, points, queries, ball(k, radius)); });
  });
});

const Register kBallQueryPadded({"points.ball_query_padded"}, [](Entry& entry) {
  add_searches(entry, [](auto& points, auto& queries, int64_t k, double radius) {
    return call_of([=](auto& c, auto... out) {
      return points::ball_query_padded(c, points, queries, ball(k, radius), out...);
    });
  });
});

}  // namespace
}  // namespace foveal::testing
