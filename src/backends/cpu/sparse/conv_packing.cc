#include "backends/cpu/sparse/conv_packing.h"

#include "core/arithmetic.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/conv_packing.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void pack_matrix(const T* from, int64_t rows, int64_t columns, bool is_transposed, Wide<T>* to) {
  constexpr int64_t kWidth = panel_width(dtype_of<T>());
  const int64_t depth = is_transposed ? columns : rows;
  const int64_t width = is_transposed ? rows : columns;
  const int64_t whole = width / kWidth * kWidth;
  if (whole < width) zero_run(to + whole * depth, depth * kWidth);
  if (is_transposed) {
    for (int64_t left = 0; left < width; left += kWidth) {
      transpose(EvenRows<T>{from + left * columns, columns}, std::min(kWidth, width - left), depth,
                to + left * depth, kWidth);
    }
    return;
  }
  for (int64_t k = 0; k < depth; ++k, from += columns, to += kWidth) {
    for (int64_t left = 0; left < whole; left += kWidth) {
      copy_run(from + left, to + left * depth, kWidth);
    }
    if (whole < width) copy_run(from + whole, to + whole * depth, width - whole);
  }
}

}  // namespace

void pack_one_tap(const TapMatrices& matrices, int64_t tap, void* to) {
  const ConstView& weight = matrices.weight;
  visit_float(weight.dtype, [&](auto tag) HWY_ATTR {
    using T = decltype(tag);
    pack_matrix(address_of<T>(weight) + tap * weight.shape[3] * weight.shape[4], weight.shape[3],
                weight.shape[4], matrices.are_transposed, static_cast<Wide<T>*>(to));
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(pack_one_tap);

Dims TapMatrices::packed_shape() const {
  const Dims& shape = weight.shape;
  const int64_t width = panel_width(weight.dtype);
  return {shape[0] * shape[1] * shape[2], ceil_div(shape[are_transposed ? 3 : 4], width),
          shape[are_transposed ? 4 : 3], width};
}

void TapMatrices::pack_tap(int64_t tap, void* to) const {
  HWY_DYNAMIC_DISPATCH(pack_one_tap)(*this, tap, to);
}

void TapMatrices::pack_all(const Context& context, const View& to) const {
  if (to.size() == 0) return;
  const int64_t taps = to.shape[0];
  parallel_for(context, workers_for(context, taps, 8 * to.size()), taps, [&](int64_t tap, int) {
    pack_tap(tap, address_of(to) + offset_of(to, tap) * size_of(to.dtype));
  });
}

}  // namespace foveal::cpu
#endif
