#include "backends/cpu/sparse/conv.h"
#include "backends/kernels.h"

#include "backends/cpu/staging.h"

namespace foveal::cpu {

constexpr std::string_view kFormat = "cpu panels";

template <>
backend::WeightPacking kernel(const Context& context, const backend::PackWeight& call) {
  const TapMatrices matrices{call.copy};
  Tensor packed(context, matrices.packed_shape(), compute_type(call.weight.dtype));
  copy_view(context, call.weight, call.copy);
  matrices.pack_all(context, packed);
  return {kFormat, packed};
}

template <>
void kernel(const Context& context, const backend::SparseConv& call) {
  Scratch scratch(context);
  const ConstView x = compute_matrix(context, call.x, RowEnd::Exact, scratch);
  TapMatrices matrices{dense_input(context, call.weight, scratch)};
  if (call.packing != nullptr && call.packing->format == kFormat) {
    matrices.packed = address_of(call.packing->data.view());
  }
  const DenseOutput out(call.out, scratch);
  convolve_rows(context, x, call.forward, matrices, call.options(), out.view());
  out.commit(context);
}

template <>
void kernel(const Context& context, const backend::SparseConvBackward& call) {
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
    const TapMatrices matrices{dense_input(context, call.weight, scratch), true};
    const DenseOutput out(*input, scratch);
    convolve_rows(context, grad, call.backward, matrices, {}, out.view());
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

}  // namespace foveal::cpu
