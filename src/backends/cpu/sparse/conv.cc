#include "backends/cpu/sparse/conv.h"
#include "backends/kernels.h"

#include "backends/cpu/staging.h"

namespace foveal::cpu {

constexpr std::string_view kFormat = "cpu panels";

template <>
backend::WeightPacking kernel(const Context& context, const backend::PackWeight& call) {
  Scratch scratch(context);
  const TapMatrices matrices = TapMatrices::of(context, call.copy, scratch);
  Tensor packed(context, matrices.packed_shape(), compute_type(call.weight.dtype));
  copy_view(context, call.weight, call.copy);
  matrices.pack_all(context, packed);
  return {kFormat, packed};
}

template <>
void kernel(const Context& context, const backend::SparseConv& call) {
  Scratch scratch(context);
  const ConstView x = compute_matrix(context, call.x, RowEnd::Exact, scratch);
  TapMatrices matrices = TapMatrices::of(context, call.weight, scratch);
  if (call.packing != nullptr && call.packing->format == kFormat) {
    matrices.packed = call.packing->data.view();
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
  std::optional<ParameterGradients> parameters;
  if (weight || bias) parameters.emplace(context, call, grad, scratch);
  if (input) {
    const TapMatrices matrices = TapMatrices::of(context, call.weight, scratch).transposed();
    const DenseOutput out(*input, scratch);
    convolve_rows(context, grad, call.backward, matrices, {}, out.view());
    out.commit(context);
  }
  if (parameters) parameters->write();
}

}  // namespace foveal::cpu
