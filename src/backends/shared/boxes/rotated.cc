#include "backends/shared/boxes/rotated.h"

#include <array>

#include "core/elements.h"

namespace foveal {

template <class T>
BasicRotatedBox<T> read_rotated_box(const ConstView& boxes, int64_t row, bool is_flat) {
  const auto [x, y, z, width, height, depth, angle] =
      visit_float(boxes.dtype, [&]<class Stored>(Stored) -> std::array<T, 7> {
        const auto at = [&](int i) {
          return convert<T>(load<Stored>(boxes, offset_of(boxes, row, i)));
        };
        if (boxes.shape[1] == 5) return {at(0), at(1), 0, at(2), at(3), 1, at(4)};
        return {at(0), at(1), at(2), at(3), at(4), at(5), at(6)};
      });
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
