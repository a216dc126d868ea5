#include <algorithm>

#include "backends/kernels.h"
#include "foveal/backend/boxes.h"
#include "math/box_formats.h"

namespace foveal::reference {
namespace {

template <class Float>
void fill_table(const backend::BoxIou& call) {
  for (int64_t i = 0; i < call.out.shape[0]; ++i) {
    const auto a = measure_box<Float>(call.boxes1, i, call.box_format);
    for (int64_t j = 0; j < call.out.shape[1]; ++j) {
      const auto b = measure_box<Float>(call.boxes2, j, call.box_format);
      const Float width = std::max<Float>(std::min(a.x2, b.x2) - std::max(a.x1, b.x1), 0);
      const Float height = std::max<Float>(std::min(a.y2, b.y2) - std::max(a.y1, b.y1), 0);
      const Float intersection = width * height;
      const Float both = a.area + b.area;
      store_float(call.out, offset_of(call.out, i, j),
                  intersection > 0 || std::isnan(both) ? intersection / (both - intersection) : 0);
    }
  }
}

void box_iou(const Context& /*context*/, const backend::BoxIou& call) {
  visit_float(call.arithmetic_type(), [&](auto tag) { fill_table<Wide<decltype(tag)>>(call); });
}

}  // namespace

template <>
backend::Kernel<backend::BoxIou> kernel() {
  return {box_iou};
}

}  // namespace foveal::reference
