#include "ops/yolo/sample.h"

#include <cmath>

#include "foveal/backend/copy.h"

namespace foveal::yolo {

ConstView gather_to_host(Call& call, const ConstView& view) {
  if (view.device.is_host() || view.is_dense()) return call.on_host(view);
  const View packed = call.take_array(view.shape, view.dtype);
  call.run(backend::Copy{view, packed});
  return call.on_host(packed);
}

ConstView subsample(ConstView cells, int64_t count) {
  for (const int axis : {3, 2, 0}) {
    if (cells.shape[axis] > count) {
      const int64_t step = ceil_div(cells.shape[axis], count);
      cells.shape[axis] = ceil_div(cells.shape[axis], step);
      cells.strides[axis] *= cells.shape[axis] > 1 ? step : 0;
    }
    count /= cells.shape[axis];
  }
  return cells;
}

bool holds_integers(Call& call, const ConstView& cells) {
  const auto has_fraction = [&](int64_t count) {
    const auto is_fraction = [](const auto& field) { return field(0) > std::floor(field(0)); };
    return count_matches(call, cells, count, is_fraction).matches > 0;
  };
  return !has_fraction(kSmallSample) && !has_fraction(kLargeSample);
}

}  // namespace foveal::yolo
