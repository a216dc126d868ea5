#pragma once

// The scalar work on rotated boxes, which is compiled once and not for each SIMD target.

#include <array>

#include "core/elements.h"
#include "foveal/view.h"
#include "math/rotated_box.h"

namespace foveal {

/// One row of a host view with 5 or 7 columns, as the seven numbers of a 3D box.
template <class T, class Stored>
std::array<T, 7> rotated_fields(const ConstView& boxes, int64_t row) {
  const auto at = [&](int i) { return convert<T>(load<Stored>(boxes, offset_of(boxes, row, i))); };
  if (boxes.shape[1] == 5) return {at(0), at(1), 0, at(2), at(3), 1, at(4)};
  return {at(0), at(1), at(2), at(3), at(4), at(5), at(6)};
}

/// The box of such a row.
template <class T>
BasicRotatedBox<T> read_rotated_box(const ConstView& boxes, int64_t row, bool is_flat);

/// rotated_overlap(), out of line.
template <class T>
T overlap_of(const BasicRotatedBox<T>& a, const BasicRotatedBox<T>& b, Overlap overlap);

}  // namespace foveal
