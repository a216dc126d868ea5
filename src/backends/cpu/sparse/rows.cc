#include "backends/cpu/sparse/rows.h"

#include "backends/cpu/staging.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/rows.cc"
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

int64_t width_in_vectors(DType dtype, int64_t channels) {
  return round_up(channels, dtype == DType::Float64 ? kLanes<Tag<double>> : kLanes<Tag<float>>);
}

HWY_FLATTEN void widen_rows(const ConstView& dense, int64_t first, int64_t rows, const View& wide) {
  const int64_t channels = dense.shape[1];
  const int64_t width = wide.shape[1];
  visit_float(dense.dtype, [&]<class T>(T) HWY_ATTR {
    const T* const from = address_of<T>(dense) + first * channels;
    Wide<T>* const to = address_of<Wide<T>>(wide) + first * width;
    if (width != channels) zero_run(to, rows * width);
    const int64_t runs = width == channels ? 1 : rows;
    const int64_t length = width == channels ? rows * channels : channels;
    for (int64_t i = 0; i < runs; ++i) copy_run(from + i * channels, to + i * width, length);
  });
}

HWY_FLATTEN void narrow_rows(const void* padded, int64_t width, int64_t first, int64_t rows,
                             const View& out, bool streaming) {
  const int64_t channels = out.shape.back();
  visit_float(out.dtype, [&]<class T>(T) HWY_ATTR {
    const auto* const from = static_cast<const Wide<T>*>(padded);
    T* const to = address_of<T>(out) + first * channels;
    if (width == channels) return copy_run(from, to, rows * channels, streaming);
    // While it fits, a short row is written as a whole vector, whose end later rows overwrite.
    const hn::CappedTag<Wide<T>, 4> d;
    int64_t row = 0;
    for (; width == kLanes<decltype(d)> && (rows - row) * channels >= width; ++row) {
      store_lanes(LoadU(d, from + row * width), d, to + row * channels);
    }
    for (; row < rows; ++row) copy_run(from + row * width, to + row * channels, channels);
  });
  finish_streaming(streaming);
}

void pack_one_tap(const TapMatrices& matrices, int64_t tap, void* to) {
  const ConstView& weight = matrices.weight;
  visit_float(weight.dtype, [&]<class T>(T) HWY_ATTR {
    pack_matrix(address_of<T>(weight) + tap * weight.shape[3] * weight.shape[4], weight.shape[3],
                weight.shape[4], matrices.are_transposed, static_cast<Wide<T>*>(to));
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(width_in_vectors);
HWY_EXPORT(widen_rows);
HWY_EXPORT(narrow_rows);
HWY_EXPORT(pack_one_tap);

int64_t padded_channels(DType dtype, int64_t channels) {
  return HWY_DYNAMIC_DISPATCH(width_in_vectors)(dtype, channels);
}

ConstView compute_matrix(const Context& context, const ConstView& matrix, RowEnd row_end,
                         Scratch& scratch) {
  constexpr int64_t kTaskElements = 16384;  // A rough estimate: overhead against load balance.
  const int64_t rows = matrix.shape[0];
  const int64_t channels = matrix.shape[1];
  const DType dtype = compute_type(matrix.dtype);
  const int64_t width = row_end == RowEnd::Exact ? channels : padded_channels(dtype, channels);
  if (width == channels && dtype == matrix.dtype) {
    ConstView dense = dense_input(context, matrix, scratch);
    dense.strides = {channels, 1};  // Those of an axis of size 1 could be anything.
    return dense;
  }
  const View wide = scratch.take_array({rows, width}, dtype);
  if (wide.size() == 0) return wide.sliced(1, 0, channels);
  Scratch staging(context);
  const ConstView dense = dense_input(context, matrix, staging);
  const int64_t task_rows = ceil_div(kTaskElements, width);
  const int64_t cost = 2 * wide.size() * size_of(dtype);
  parallel_for_ranges(context, rows, task_rows, cost, [&](int64_t first, int64_t count) {
    HWY_DYNAMIC_DISPATCH(widen_rows)(dense, first, count, wide);
  });
  return wide.sliced(1, 0, channels);
}

void write_rows(const void* padded, int64_t width, int64_t first, int64_t rows, const View& out,
                bool streaming) {
  HWY_DYNAMIC_DISPATCH(narrow_rows)(padded, width, first, rows, out, streaming);
}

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
