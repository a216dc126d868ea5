#include "backends/kernels.h"
#include "backends/shared/boxes/rotated.h"
#include "core/elements.h"
#include "foveal/backend/rotated.h"

namespace foveal::reference {

template <>
void kernel(const Context& /*context*/, const backend::RotatedIou& call) {
  visit_float(call.arithmetic_type(), [&]<class T>(T) {
    for (int64_t position = 0; position < call.out.size(); ++position) {
      const int64_t i = call.is_paired() ? position : position / call.b.shape[0];
      const int64_t j = position % call.b.shape[0];
      store_float(call.out, offset_of_position(call.out, position),
                  overlap_of(read_rotated_box<Wide<T>>(call.a, i, call.is_flat),
                             read_rotated_box<Wide<T>>(call.b, j, call.is_flat), call.overlap));
    }
  });
}

}  // namespace foveal::reference
