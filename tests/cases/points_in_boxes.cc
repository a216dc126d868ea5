// The points in 3D boxes, and their pooling.

#include "foveal/points_in_boxes.h"

#include <cmath>

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

using boxes3d::PoolMode;

/// The arguments of any of these operators. Each takes those that it has.
struct Scene {
  MaybeRagged points;
  MaybeRagged boxes;
  ConstView values{};
  ConstView grad{};
  boxes3d::RoiAwarePoolOptions options{};
  int64_t count = 5;
};

TestCall call_by_name(const std::string& name, const Scene& a) {
  if (name == "boxes3d.points_in_boxes_all") {
    return {[=](const Context& c) {
      return results_of(boxes3d::points_in_boxes_all(c, a.points, a.boxes));
    }};
  }
  if (name == "boxes3d.roi_point_pool") {
    return call_of<2>([=](auto& c, auto... out) {
      return boxes3d::roi_point_pool(c, a.values, a.points, a.boxes, a.count, out...);
    });
  }
  return call_of([=](auto& c, auto... out) {
    if (name == "boxes3d.points_in_boxes")
      return boxes3d::points_in_boxes(c, a.points, a.boxes, out...);
    if (name == "boxes3d.roi_aware_pool")
      return boxes3d::roi_aware_pool(c, a.values, a.points, a.boxes, a.options, out...);
    if (name == "boxes3d.roi_point_pool_backward")
      return boxes3d::roi_point_pool_backward(c, a.grad, a.values, a.points, a.boxes, a.count,
                                              out...);
    return boxes3d::roi_aware_pool_backward(c, a.grad, a.values, a.points, a.boxes, a.options,
                                            out...);
  });
}

Dims pooled_shape(const std::string& name, int64_t boxes, const Scene& a, int64_t channels) {
  const Dims& grid = a.options.output_size;
  if (name.starts_with("boxes3d.roi_point")) return {boxes, clamped(a.count), channels};
  return {boxes, clamped(grid[0]), clamped(grid[1]), clamped(grid[2]), channels};
}

TestCall fuzzed(const std::string& name, Arguments& make) {
  const int64_t items = make.extent(3);
  const int64_t points = make.extent(250);
  const int64_t boxes = make.extent(20);
  const int64_t channels = make.channels();
  const DType dtype = make.float_type();
  const double side = make.real({4, 1, 100});
  const ConstView cloud = make.array({points, make.one_of({3, 4})}, make.any_type(), 0, side);
  const ConstView rois = make.array({boxes, 7}, make.any_type(), 0, side);
  Scene a{cloud, rois, make.array({points, channels}, dtype)};
  if (make.flag()) {
    a.points = make.ragged(cloud, items);
    a.boxes = make.ragged(rois, items);
  }
  a.options = {{make.integer(1, 4), make.integer(1, 2), make.integer(1, 3)},
               make.enumerator(PoolMode::Avg),
               make.maybe(make.integer(0, 3))};
  a.count = make.integer(1, 9);
  if (name.ends_with("_backward"))
    a.grad = make.array(pooled_shape(name, boxes, a, channels), dtype);
  return call_by_name(name, a);
}

constexpr int64_t kPoints = 700;
constexpr int64_t kBoxes = 24;

/// Changes a point or a box, given its number.
using Change = std::function<void(size_t, std::span<double>)>;

/// Two ragged items of points in a cube of side 8, and of boxes among them.
MakeCall call_on(const std::string& name, const Change& change = {}) {
  return [=](Inputs& make) {
    Values points = random_values(3 * kPoints, 1, 0, 8);
    Values boxes = random_values(7 * kBoxes, 2, 0.5, 7);
    for (size_t i = 0; change && i < kPoints; ++i) {
      change(i, std::span(points).subspan(3 * i, 3));
      if (i < kBoxes) change(i, std::span(boxes).subspan(7 * i, 7));
    }
    Scene a{{make.of({kPoints, 3}, points), make.of({3}, {0, 600, kPoints}, kHostInt32)},
            {make.of({kBoxes, 7}, boxes), make.of({3}, {0, 20, kBoxes}, kHostInt32)},
            make.random({kPoints, 5})};
    a.options = {{3, 1, 2}, make.index % 2 == 0 ? PoolMode::Max : PoolMode::Avg};
    if (make.index % 3 == 1) a.options.max_points = 4;
    a.count = make.index % 2 == 0 ? 40 : 3;
    a.grad = make.random(pooled_shape(name, kBoxes, a, 5));
    return call_by_name(name, a);
  };
}

/// Applies a function of the row's number to its first `columns` values.
Change each(size_t columns, const std::function<double(size_t, double)>& function) {
  return [=](size_t row, std::span<double> values) {
    for (double& value : values.first(std::min(columns, values.size())))
      value = function(row, value);
  };
}

std::vector<std::pair<std::string, Change>> hard_scenes() {
  const Values extremes{kNan, kInf, -kInf, 0, -1, 1e30, -3e38, 3e38, 1e-42, 1.7e308, 5e-324};
  return {
      {"points on faces",
       [](size_t, std::span<double> values) {
         for (double& value : values) value = std::round(value);
         if (values.size() == 7) values[6] = 0;
       }},
      {"points in a sweep's order",
       [](size_t row, std::span<double> values) {
         if (values.size() == 3) values[0] = values[1] = values[2] = static_cast<double>(row) / 80;
       }},
      {"extreme values",
       [=](size_t row, std::span<double> values) {
         if (row % 2 == 0) values[row % values.size()] = extremes[row / 2 % extremes.size()];
       }},
      {"boxes of every size",
       [](size_t row, std::span<double> values) {
         for (double& value : values.first(std::min<size_t>(6, values.size())))
           value = std::ldexp(value, 9 * static_cast<int>(row % 12) - 50);
       }},
      {"far from the origin", each(2, [](size_t, double value) { return value + 5e6; })},
      {"clusters far apart",
       each(3, [](size_t row, double value) { return value + 3e9 * (row % 3); })},
      {"tiny", each(6, [](size_t, double value) { return value * 1e-40; })},
      {"vast", each(6, [](size_t, double value) { return value * 4e37; })},
      {"all alike", each(7, [](size_t, double) { return 1; })},
  };
}

void fill(Entry& entry) {
  const std::string name = entry.name;
  entry.host_only = true;
  entry.fuzz = [=](Arguments& make) { return fuzzed(name, make); };
  entry.typical(call_on(name));
  entry.scratch(call_on(name));
  entry.add("every type", variants_of(kFloats, {Placement::Dense}), call_on(name));
  if (name == "boxes3d.roi_aware_pool_backward") {
    entry.add("points in many boxes", kBothPrecisions, [=](Inputs& make) {
      const Scene a{.points = make.random({2, 3}, 0.9, 1.1),
                    .boxes = make.random({520, 7}, 1, 1.1),
                    .values = make.random({2, 131}),
                    .grad = make.random({520, 1, 1, 1, 131}),
                    .options = {{1, 1, 1}, PoolMode::Max}};
      return call_by_name(name, a);
    });
  }
  if (entry.is_backward()) return;  // It finds the points as its forward does.
  for (const auto& [title, change] : hard_scenes())
    entry.add(title, kBothPrecisions, call_on(name, change));
  if (name != "boxes3d.points_in_boxes") return;
  entry.huge([](HugeBatch& b) {
    // Two clouds, which are the first item and the last.
    ConstView points = b.input({1, 64, 4});
    points.shape[0] = 2;
    points.strides[0] *= b.count - 1;
    const Array boxes = Array::random({2, 9, 7}, DType::Float32);
    b.keep(boxes3d::points_in_boxes(b.cpu, points, boxes));
  });
}

const Register kInBoxes({"boxes3d.points_in_boxes", "boxes3d.points_in_boxes_all",
                         "boxes3d.roi_aware_pool", "boxes3d.roi_aware_pool_backward",
                         "boxes3d.roi_point_pool", "boxes3d.roi_point_pool_backward"},
                        fill);

}  // namespace
}  // namespace foveal::testing
