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
void pack_rows(const T* from, int64_t stride, int64_t depth, int64_t width, Wide<T>* to) {
  constexpr int64_t kPanel = panel_width(dtype_of<T>());
  constexpr int64_t kAhead = 16;  // The prefetch distance in rows. A rough estimate.
  const int64_t whole = width / kPanel * kPanel;
  for (int64_t k = 0; k < depth; ++k, to += kPanel) {
    const T* const row = from + k * stride;
    for (int64_t left = 0; left < whole; left += kPanel) {
      prefetch_ahead(row + left, kAhead * stride * int64_t{sizeof(T)});
      copy_run(row + left, to + left * depth, kPanel);
    }
    if (whole < width) copy_run(row + whole, to + whole * depth, width - whole);
  }
}

template <class T>
void pack_columns(const T* from, int64_t stride, int64_t depth, int64_t width, Wide<T>* to) {
  constexpr int64_t kPanel = panel_width(dtype_of<T>());
  using D = TileTag<Wide<T>>;
  for (int64_t left = 0; left < width; left += kPanel) {
    const int64_t count = std::min(kPanel, width - left);
    const int64_t next = std::min(kPanel, width - left - count);
    const Prefetcher ahead(from + (next > 0 ? left + count : 0) * stride, depth, stride, next);
    transpose(EvenRows<T>{from + left * stride, stride}, count, depth, to + left * depth, kPanel,
              PacedPrefetcher(ahead, kPanel * depth / (kLanes<D> * kTileWidth<D>)));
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

void pack_panels(const ConstView& taps, int64_t tap, int64_t first, int64_t end, void* panels) {
  const int64_t depth = taps.shape[1];
  const int64_t width = std::min(end, taps.shape[2]) - first;
  visit_float(taps.dtype, [&]<class T>(T) HWY_ATTR {
    constexpr int64_t kPanel = panel_width(dtype_of<T>());
    const T* const from = address_of<T>(taps) + offset_of(taps, tap, 0, first);
    auto* const to = static_cast<Wide<T>*>(panels);
    if (width % kPanel != 0) zero_run(to + width / kPanel * kPanel * depth, depth * kPanel);
    if (taps.strides[2] == 1) return pack_rows(from, taps.strides[1], depth, width, to);
    pack_columns(from, taps.strides[2], depth, width, to);
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(width_in_vectors);
HWY_EXPORT(widen_rows);
HWY_EXPORT(narrow_rows);
HWY_EXPORT(pack_panels);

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

TapMatrices TapMatrices::of(const Context& context, const ConstView& weight, Scratch& scratch) {
  const int64_t taps = weight.shape[0] * weight.shape[1] * weight.shape[2];
  const int64_t inputs = weight.shape[3];
  const int64_t outputs = weight.shape[4];
  const bool by_output = is_output_major(weight) && is_aligned(weight);
  ConstView matrices = by_output ? weight : dense_input(context, weight, scratch);
  matrices.shape = {taps, inputs, outputs};
  matrices.strides =
      by_output ? Dims{inputs, 1, taps * inputs} : Dims{inputs * outputs, outputs, 1};
  return {matrices};
}

Dims TapMatrices::packed_shape() const {
  const int64_t width = panel_width(taps.dtype);
  return {taps.shape[0], ceil_div(taps.shape[2], width), taps.shape[1], width};
}

void TapMatrices::pack(int64_t tap, int64_t first, int64_t end, void* to) const {
  HWY_DYNAMIC_DISPATCH(pack_panels)(taps, tap, first, end, to);
}

void TapMatrices::pack_all(const Context& context, const View& to) const {
  if (to.size() == 0) return;
  const int64_t count = to.shape[0];
  parallel_for(context, workers_for(context, count, 8 * to.size()), count, [&](int64_t tap, int) {
    pack(tap, 0, taps.shape[2], address_of(to) + offset_of(to, tap) * size_of(to.dtype));
  });
}

}  // namespace foveal::cpu
#endif
