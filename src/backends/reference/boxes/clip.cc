#include "backends/kernels.h"
#include "foveal/backend/box_clip.h"

#include "core/elements.h"

namespace foveal::reference {

template <>
void kernel(const Context& /*context*/, const backend::BoxClip& call) {
  const int64_t row_size = call.boxes.size() / call.boxes.shape[0];
  for (size_t image = 0; image < call.limits.size(); ++image) {
    for (int64_t i = call.offsets[image] * row_size; i < call.offsets[image + 1] * row_size; ++i) {
      const double limit = i % 2 == 0 ? call.limits[image].x : call.limits[image].y;
      auto value = load_as<double>(call.boxes, offset_of_position(call.boxes, i));
      if (value > limit) value = limit;
      if (value < 0) value = 0;
      store_float(call.out, offset_of_position(call.out, i), value);
    }
  }
}

}  // namespace foveal::reference
