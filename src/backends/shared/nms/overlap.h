#pragma once

// What NMS needs to know about a kind of box and a measure of overlap. The `cpu` backend adds to
// this, for upright boxes, in cpu/nms/overlap-inl.h.

#include <concepts>
#include <cstdint>

#include "backends/shared/boxes/rotated.h"
#include "core/elements.h"
#include "foveal/backend/rotated.h"

namespace foveal {

/// A kind of box. Its `Shape` is a struct of `Float`s, read from a row of the boxes of its `Call`;
/// NMS drops a shape in which one is not finite.
template <class Kind>
concept BoxKind = requires(typename Kind::Call call, int64_t row) {
  { Kind::read(call, row) } -> std::same_as<typename Kind::Shape>;
};

template <class Test>
using FloatOf = typename Test::Kind::Float;

template <class Test>
using ShapeOf = typename Test::Kind::Shape;

/// The exact pair test, constructed from the call. `exceeds(better, worse)` must be false if
/// the threshold is 1, if the shapes do not intersect, or if either area is zero or overflows.
template <class Test>
concept OverlapTest = BoxKind<typename Test::Kind> &&
    requires(backend::Nms call, ShapeOf<Test> shape) {
  { Test(call).exceeds(shape, shape) } -> std::same_as<bool>;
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
  using Call = backend::Nms;

  static Shape read(const Call& call, int64_t row) {
    const auto at = [&](int i) { return load_as<T>(call.boxes, offset_of(call.boxes, row, i)); };
    return box_from(call.box_format, at(0), at(1), at(2), at(3));
  }
};

template <class T>
struct UprightIou {
  using Kind = UprightBoxes<T>;

  explicit UprightIou(const backend::Nms& call) : threshold(static_cast<T>(call.iou_threshold)) {}
  bool exceeds(const BasicBox<T>& a, const BasicBox<T>& b) const { return iou(a, b) > threshold; }

  T threshold;
};

template <class T>
struct UprightIos {
  using Kind = UprightBoxes<T>;

  explicit UprightIos(const backend::Nms& call) : threshold(static_cast<T>(call.iou_threshold)) {}
  bool exceeds(const BasicBox<T>& a, const BasicBox<T>& b) const { return ios(a, b) > threshold; }

  T threshold;
};

template <class T>
struct RotatedBoxes {
  using Float = T;
  using Shape = BasicRotatedBox<T>;
  using Call = backend::RotatedNms;

  static Shape read(const Call& call, int64_t row) {
    return read_rotated_box<T>(call.boxes, row, call.is_flat);
  }
};

template <class T>
struct RotatedOverlap {
  using Kind = RotatedBoxes<T>;

  explicit RotatedOverlap(const backend::Nms& call)
      : threshold(static_cast<T>(call.iou_threshold)), overlap(call.overlap) {}
  bool exceeds(const BasicRotatedBox<T>& a, const BasicRotatedBox<T>& b) const {
    // No corner is further from its centre than 1.5 lengths.
    const T reach = T{1.5} * (a.length + b.length);
    return std::abs(a.x - b.x) < reach && std::abs(a.y - b.y) < reach &&
           overlap_of(a, b, overlap) > threshold;
  }

  T threshold;
  Overlap overlap;
};

}  // namespace foveal
