#pragma once

// The scalar work on rotated boxes, which is compiled once and not for each SIMD target.

#include "foveal/view.h"
#include "math/rotated_box.h"

namespace foveal {

/// One row of a host view with 5 or 7 columns.
template <class T>
BasicRotatedBox<T> read_rotated_box(const ConstView& boxes, int64_t row, bool is_flat);

/// rotated_overlap(), out of line.
template <class T>
T overlap_of(const BasicRotatedBox<T>& a, const BasicRotatedBox<T>& b, Overlap overlap);

}  // namespace foveal
