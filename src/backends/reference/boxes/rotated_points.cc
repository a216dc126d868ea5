#include "backends/kernels.h"
#include "backends/shared/boxes/rectangle.h"
#include "core/buffer.h"
#include "core/elements.h"

namespace foveal::reference {

template <>
void kernel(const Context& /*context*/, const backend::RotatedCorners& call) {
  visit_float(call.boxes.dtype, [&]<class Stored>(Stored) {
    for (int64_t row = 0; row < call.boxes.size() / 5; ++row) {
      std::array<Wide<Stored>, 5> box;
      for (int i = 0; i < 5; ++i)
        box[i] = load_as<Wide<Stored>>(call.boxes, offset_of_position(call.boxes, 5 * row + i));
      const auto corners = corners_of(box);
      for (int i = 0; i < 8; ++i)
        store_float(call.out, offset_of_position(call.out, 8 * row + i), corners[i]);
    }
  });
}

template <>
void kernel(const Context& context, const backend::RotatedFromPoints& call) {
  Scratch scratch(context);
  auto* const buffer = scratch.take<Point>(call.max_points);
  auto* const hull = scratch.take<Point>(call.max_points + 1);
  for (int64_t set = 0; set < call.set_count(); ++set) {
    const auto points = read_point_set(call, set, buffer);
    write_box(call, set,
              points ? std::optional(least_area_rectangle(*points, hull)) : std::nullopt);
  }
}

}  // namespace foveal::reference
