#pragma once

// What NMS needs to know about a kind of box and a measure of overlap. The `cpu` backend adds to
// this in cpu/nms/overlap-inl.h.

#include <array>
#include <concepts>
#include <cstdint>

#include "math/box.h"

namespace foveal {

/// A kind of box. Its `Shape` is a struct of `Float`s, made from the `kColumns` numbers of an input
/// row; NMS drops a shape in which one is not finite. `bounds` is an upright box that contains it.
template <class Kind>
concept BoxKind = requires(BoxFormat format, std::array<typename Kind::Float, Kind::kColumns> row,
                           typename Kind::Shape shape) {
  { Kind::shape_of(format, row) } -> std::same_as<typename Kind::Shape>;
  { Kind::bounds(shape) } -> std::same_as<BasicBox<typename Kind::Float>>;
};

template <class Test>
using FloatOf = typename Test::Kind::Float;

template <class Test>
using ShapeOf = typename Test::Kind::Shape;

/// The exact pair test, constructed from the threshold. `exceeds(better, worse)` must be false if
/// the threshold is 1, if the two bounds do not intersect, or if either area is zero or overflows.
template <class Test>
concept OverlapTest = BoxKind<typename Test::Kind> &&
    requires(FloatOf<Test> threshold, ShapeOf<Test> shape) {
  { Test(threshold).exceeds(shape, shape) } -> std::same_as<bool>;
};

/// Zero times an infinity or a NaN is NaN. Unlike one with std::isfinite, this loop vectorises.
template <class T, class Shape>
bool are_all_finite(const Shape* shapes, int64_t count) {
  constexpr int64_t kFields = sizeof(Shape) / sizeof(T);
  const auto* fields = reinterpret_cast<const T*>(shapes);
  int all = 1;
  for (int64_t i = 0; i < kFields * count; ++i) all &= 0 * fields[i] == 0 ? 1 : 0;
  return all != 0;
}

template <class T>
struct UprightBoxes {
  using Float = T;
  using Shape = BasicBox<T>;
  static constexpr int kColumns = 4;

  static Shape shape_of(BoxFormat format, const std::array<T, 4>& row) {
    return box_from(format, row[0], row[1], row[2], row[3]);
  }
  static Shape bounds(const Shape& box) { return box; }
};

template <class T>
struct UprightIou {
  using Kind = UprightBoxes<T>;

  explicit UprightIou(T iou_threshold) : threshold(iou_threshold) {}
  bool exceeds(const BasicBox<T>& a, const BasicBox<T>& b) const { return iou(a, b) > threshold; }

  T threshold;
};

}  // namespace foveal
