#pragma once

#include <array>
#include <cmath>
#include <limits>

#include "core/elements.h"
#include "foveal/box_format.h"

namespace foveal {

/// Rewrites one axis of a box: its position, and its size or far side. A number that both formats
/// hold is kept exactly.
template <class Float>
[[gnu::always_inline]] inline std::array<Float, 2> convert_axis(BoxFormat from, BoxFormat to,
                                                                Float a, Float b) {
  using enum BoxFormat;
  if (from == to) return {a, b};
  if (from == Xyxy) return {to == Xywh ? a : (a + b) / 2, b - a};
  if (from == Xywh) return to == Xyxy ? std::array{a, a + b} : std::array{a + b / 2, b};
  return {a - b / 2, to == Xyxy ? a + b / 2 : b};
}

template <class Float>
struct MeasuredBox {
  Float x1;
  Float y1;
  Float x2;
  Float y2;
  Float area;  ///< NaN if the box is not finite.
};

/// One row of [R, 4] boxes.
template <class Float>
MeasuredBox<Float> measure_box(const ConstView& boxes, int64_t row, BoxFormat format) {
  const auto field = [&](int i) { return load_as<Float>(boxes, offset_of(boxes, row, i)); };
  const auto [x1, x2] = convert_axis(format, BoxFormat::Xyxy, field(0), field(2));
  const auto [y1, y2] = convert_axis(format, BoxFormat::Xyxy, field(1), field(3));
  const bool is_finite =
      std::isfinite(x1) && std::isfinite(y1) && std::isfinite(x2) && std::isfinite(y2);
  return {x1, y1, x2, y2,
          is_finite ? (x2 - x1) * (y2 - y1) : std::numeric_limits<Float>::quiet_NaN()};
}

}  // namespace foveal
