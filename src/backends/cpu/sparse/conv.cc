#include "backends/cpu/sparse/conv.h"

#include "backends/cpu/sparse/kernels.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

constexpr std::string_view kFormat = "cpu panels";

/// A tap's matrix as a kernel multiplies by it: [Cin, Cout], or its transpose.
struct TapMatrix {
  int64_t depth;
  int64_t columns;
  int64_t depth_stride;
  int64_t column_stride;
};

TapMatrix as_given(const Dims& shape) { return {shape[3], shape[4], shape[4], 1}; }
TapMatrix transposed(const Dims& shape) { return {shape[4], shape[3], 1, shape[4]}; }

Dims packed_shape(const ConstView& weight, const TapMatrix& matrix) {
  const int64_t width = panel_width(weight.dtype);
  return {weight.shape[0] * weight.shape[1] * weight.shape[2], ceil_div(matrix.columns, width),
          matrix.depth, width};
}

template <class T>
void pack_tap(const T* from, const TapMatrix matrix, Wide<T>* __restrict to) {
  constexpr int64_t kWidth = panel_width(dtype_of<T>());
  const auto pack_row = [&](int64_t k, int64_t left, int64_t stride) {
    const T* const row = from + k * matrix.depth_stride + left * stride;
    Wide<T>* const line = to + left * matrix.depth + k * kWidth;
    if (left + kWidth <= matrix.columns) {
      for (int64_t i = 0; i < kWidth; ++i) line[i] = convert<Wide<T>>(row[i * stride]);
      return;
    }
    std::fill_n(line, kWidth, 0);
    for (int64_t i = 0; left + i < matrix.columns; ++i) line[i] = convert<Wide<T>>(row[i * stride]);
  };
  // Either way, the weight is read a few of its rows at a time.
  if (matrix.column_stride != 1) {
    for (int64_t left = 0; left < matrix.columns; left += kWidth) {
      for (int64_t k = 0; k < matrix.depth; ++k) pack_row(k, left, matrix.column_stride);
    }
    return;
  }
  for (int64_t top = 0; top < matrix.depth; top += kWidth) {
    for (int64_t left = 0; left < matrix.columns; left += kWidth) {
      for (int64_t k = top; k < std::min(top + kWidth, matrix.depth); ++k) pack_row(k, left, 1);
    }
  }
}

void pack(const Context& context, const ConstView& weight, const TapMatrix& matrix,
          const View& packed) {
  if (packed.size() == 0) return;
  Scratch scratch(context);
  const ConstView dense = dense_input(context, weight, scratch);
  const int64_t taps = packed.shape[0];
  const int workers = workers_for(context, taps, 8 * packed.size());
  parallel_for(context, workers, taps, [&](int64_t tap, int /*worker*/) {
    visit_float(dense.dtype, [&](auto tag) {
      using T = decltype(tag);
      pack_tap(address_of<T>(dense) + tap * matrix.depth * matrix.columns, matrix,
               address_of<Wide<T>>(packed) + offset_of(packed, tap));
    });
  });
}

ConstView packed_in_scratch(const Context& context, const ConstView& weight,
                            const TapMatrix& matrix, Scratch& scratch) {
  const View packed = scratch.take_array(packed_shape(weight, matrix), compute_type(weight.dtype));
  pack(context, weight, matrix, packed);
  return packed;
}

backend::WeightPacking pack_weight(const Context& context, const backend::PackWeight& call) {
  const TapMatrix matrix = as_given(call.weight.shape);
  Tensor packed(context, packed_shape(call.weight, matrix), compute_type(call.weight.dtype));
  copy_view(context, call.weight, call.copy);
  pack(context, call.copy, matrix, packed);
  return {kFormat, packed};
}

void conv(const Context& context, const backend::SparseConv& call) {
  Scratch scratch(context);
  const ConstView x = compute_matrix(context, call.x, RowEnd::Exact, scratch);
  const ConstView packed =
      call.packing != nullptr && call.packing->format == kFormat
          ? call.packing->data.view()
          : packed_in_scratch(context, call.weight, as_given(call.weight.shape), scratch);
  const DenseOutput out(call.out, scratch);
  convolve_rows(context, x, call.forward, packed, call.bias, out.view());
  out.commit(context);
}

void conv_backward(const Context& context, const backend::SparseConvBackward& call) {
  const auto& [input, weight, bias] = call.out;
  Scratch scratch(context);
  const ConstView grad = compute_matrix(
      context, call.grad, weight || bias ? RowEnd::WholeVectors : RowEnd::Exact, scratch);

  // The input's gradient is the last step that takes memory, and the first that writes.
  SegmentSums sums;
  std::optional<ConstView> x;
  std::optional<DenseOutput> weight_out;
  std::optional<DenseOutput> bias_out;
  if (weight) x = compute_matrix(context, call.x, RowEnd::Exact, scratch);
  if (weight) weight_out.emplace(*weight, scratch);
  if (bias) bias_out.emplace(*bias, scratch);
  if (weight || bias) sums = sum_segments(context, grad, x, call.forward, scratch);

  if (input) {
    const ConstView packed =
        packed_in_scratch(context, call.weight, transposed(call.weight.shape), scratch);
    const DenseOutput out(*input, scratch);
    convolve_rows(context, grad, call.backward, packed, std::nullopt, out.view());
    out.commit(context);
  }
  const auto finish = [&](const View& segments, const std::optional<DenseOutput>& out) {
    if (!out) return;
    add_segments(context, segments, out->view());
    out->commit(context);
  };
  finish(sums.weight, weight_out);
  finish(sums.bias, bias_out);
}

}  // namespace

void add_sparse_conv(backend::KernelSet& kernels) {
  kernels.add<backend::PackWeight>({pack_weight});
  kernels.add<backend::SparseConv>({conv});
  kernels.add<backend::SparseConvBackward>({conv_backward});
}

}  // namespace foveal::cpu
