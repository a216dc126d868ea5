#include "backends/cpu/boxes/blocks.h"

#include "core/strides.h"

namespace foveal::cpu {
namespace {

template <class Bits>
[[gnu::noinline]] void gather_bits(const ConstView& boxes, int64_t first, int64_t count,
                                   Bits* __restrict to) {
  const int64_t step = boxes.strides.back();
  const auto copy_box = [&](int64_t i, int64_t offset) {
    for (int k = 0; k < 4; ++k) to[4 * i + k] = load<Bits>(boxes, offset + k * step);
  };
  if (boxes.rank() == 2) {
    for (int64_t i = 0; i < count; ++i) copy_box(i, (first + i) * boxes.strides[0]);
    return;
  }
  const auto leading = [](const Dims& dims) {
    return Dims(std::span(dims.begin(), dims.end() - 1));
  };
  Odometer<1> at(leading(boxes.shape), {leading(boxes.strides)}, first);
  for (int64_t i = 0; i < count; ++i, at.advance()) copy_box(i, at.offset(0));
}

}  // namespace

void gather_block(const ConstView& boxes, int64_t first, int64_t count, void* to, DType to_type) {
  visit_float(boxes.dtype, [&]<class T>(T) {
    using Bits = std::conditional_t<kIsNarrowFloat<T>, uint16_t, T>;
    if (boxes.dtype == to_type) return gather_bits(boxes, first, count, static_cast<Bits*>(to));
    Bits stored[4 * kBlockBoxes];
    gather_bits(boxes, first, count, stored);
    convert_run(stored, boxes.dtype, to, to_type, 4 * count);
  });
}

}  // namespace foveal::cpu
