#include "backends/shared/boxes/rotated.h"

namespace foveal {

template <class T>
BasicRotatedBox<T> read_rotated_box(const ConstView& boxes, int64_t row, bool is_flat) {
  const auto [x, y, z, width, height, depth, angle] = visit_float(
      boxes.dtype, [&]<class Stored>(Stored) { return rotated_fields<T, Stored>(boxes, row); });
  return rotated_box_from(x, y, z, width, height, depth, angle, is_flat);
}

template <class T>
T overlap_of(const BasicRotatedBox<T>& a, const BasicRotatedBox<T>& b, Overlap overlap) {
  return rotated_overlap(a, b, overlap);
}

template BasicRotatedBox<float> read_rotated_box(const ConstView&, int64_t, bool);
template BasicRotatedBox<double> read_rotated_box(const ConstView&, int64_t, bool);
template float overlap_of(const BasicRotatedBox<float>&, const BasicRotatedBox<float>&, Overlap);
template double overlap_of(const BasicRotatedBox<double>&, const BasicRotatedBox<double>&, Overlap);

}  // namespace foveal
