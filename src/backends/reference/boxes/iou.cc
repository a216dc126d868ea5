#include "backends/kernels.h"
#include "core/elements.h"
#include "foveal/backend/boxes.h"
#include "math/box.h"

namespace foveal::reference {

template <>
void kernel(const Context& /*context*/, const backend::BoxIou& call) {
  visit_float(call.arithmetic_type(), [&]<class T>(T) {
    const auto box_at = [&](const ConstView& boxes, int64_t row) {
      const auto field = [&](int i) { return load_as<Wide<T>>(boxes, offset_of(boxes, row, i)); };
      return box_from(call.box_format, field(0), field(1), field(2), field(3));
    };
    for (int64_t i = 0; i < call.out.shape[0]; ++i) {
      const auto a = box_at(call.boxes1, i);
      const auto with = [&](int64_t j) {
        return reported_overlap(a, box_at(call.boxes2, j), call.overlap);
      };
      if (call.is_paired()) {
        store_float(call.out, offset_of(call.out, i), with(i));
        continue;
      }
      for (int64_t j = 0; j < call.out.shape[1]; ++j) {
        store_float(call.out, offset_of(call.out, i, j), with(j));
      }
    }
  });
}

}  // namespace foveal::reference
