#include "backends/kernels.h"
#include "foveal/backend/yolo_decode.h"

#include <cmath>

#include "core/elements.h"

namespace foveal::reference {

template <>
void kernel(const Context& /*context*/, const backend::YoloDecode& call) {
  const auto read = [](const ConstView& view, int64_t position) {
    return load_as<double>(view, offset_of_position(view, position));
  };
  const int64_t fields = call.x.shape.back();
  double max_abs = 0;
  for (int64_t i = 0; i < call.x.size(); ++i) {
    const int64_t field = i % fields;
    const int64_t pair = i / fields * 2 + field % 2;
    double value = read(call.x, i);
    if (call.logits) value = 1 / (1 + std::exp(-value));
    if (field < 2) {
      value = (2 * value - call.offset + read(call.grid, pair)) * read(call.stride, pair);
    } else if (field < 4) {
      value = (2 * value) * (2 * value) * read(call.anchor_grid, pair);
    }
    store_float(call.out, offset_of_position(call.out, i), value);
    const double magnitude = std::abs(read(call.out, i));
    if (magnitude > max_abs || std::isnan(magnitude)) max_abs = magnitude;
  }
  if (call.max_abs) store_float(*call.max_abs, 0, max_abs);
}

}  // namespace foveal::reference
