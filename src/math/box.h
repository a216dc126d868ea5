#pragma once

// The box arithmetic on which every backend must agree to the bit.

#include <algorithm>
#include <cmath>

#include "foveal/box_format.h"

namespace foveal {

template <class T>
struct BasicBox {
  T x1;
  T y1;
  T x2;
  T y2;

  static BasicBox from(BoxFormat format, T a, T b, T c, T d) {
    if (format == BoxFormat::Xywh) return {a, b, a + c, b + d};
    if (format == BoxFormat::Cxcywh)
      return {a - 0.5F * c, b - 0.5F * d, a + 0.5F * c, b + 0.5F * d};
    return {a, b, c, d};
  }

  T area() const { return (x2 - x1) * (y2 - y1); }

  /// Zero times an infinity or a NaN is NaN; this way takes one branch, not four.
  bool is_finite() const { return (0 * x1 + 0 * y1) + (0 * x2 + 0 * y2) == 0; }
};

using Box = BasicBox<float>;

/// Zero or NaN, and so above no threshold, if either box is empty or inverted.
template <class T>
T iou(const BasicBox<T>& a, const BasicBox<T>& b) {
  const T width = std::max(std::min(a.x2, b.x2) - std::max(a.x1, b.x1), T{0});
  const T height = std::max(std::min(a.y2, b.y2) - std::max(a.y1, b.y1), T{0});
  const T intersection = width * height;
  return intersection / (a.area() + b.area() - intersection);
}

}  // namespace foveal
