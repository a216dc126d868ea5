#include "foveal/backend/sparse/conv.h"
#include "backends/kernels.h"

#include "backends/reference/sparse/sites.h"
#include "core/strides.h"

namespace foveal::reference {
namespace {

int64_t weight_offset(const ConstView& weight, int64_t tap, int64_t from, int64_t to) {
  return offset_of_position(weight, (tap * weight.shape[3] + from) * weight.shape[4] + to);
}

/// Sums x[source] * (weight[tap], or its transpose) over each target's pairs, and applies
/// `options`.
void convolve(const ConstView& x, const backend::PairList& list, const ConstView& weight,
              bool is_transposed, const sparse::ConvOptions& options, const View& out) {
  const auto links = links_of(list, out.shape[0]);
  fill_matrix(out, [&](int64_t target, int64_t column) {
    double sum = options.bias ? value_at(*options.bias, column) : 0;
    for (const auto [tap, source] : links[target]) {
      for (int64_t k = 0; k < x.shape[1]; ++k) {
        const int64_t at = is_transposed ? weight_offset(weight, tap, column, k)
                                         : weight_offset(weight, tap, k, column);
        sum += value_at(x, source, k) * load_as<double>(weight, at);
      }
    }
    if (options.scale) sum *= value_at(*options.scale, column);
    if (options.shift) sum += value_at(*options.shift, column);
    if (options.residual) sum += value_at(*options.residual, target, column);
    return options.relu && sum < 0 ? 0 : sum;
  });
}

void weight_gradient(const backend::SparseConvBackward& call, const View& out) {
  const auto offsets = call.forward.tap_offsets.elements<int64_t>();
  const auto outputs = call.forward.targets.elements<int32_t>();
  const auto inputs = call.forward.sources.elements<int32_t>();
  for (int64_t tap = 0; tap < call.forward.taps(); ++tap) {
    for (int64_t from = 0; from < call.x.shape[1]; ++from) {
      for (int64_t to = 0; to < call.grad.shape[1]; ++to) {
        double sum = 0;
        for (int64_t i = offsets[tap]; i < offsets[tap + 1]; ++i) {
          sum += value_at(call.x, inputs[i], from) * value_at(call.grad, outputs[i], to);
        }
        store_float(out, weight_offset(out, tap, from, to), sum);
      }
    }
  }
}

void bias_gradient(const ConstView& grad, const View& out) {
  for (int64_t to = 0; to < grad.shape[1]; ++to) {
    double sum = 0;
    for (int64_t output = 0; output < grad.shape[0]; ++output) sum += value_at(grad, output, to);
    store_float(out, offset_of(out, to), sum);
  }
}

}  // namespace

template <>
backend::WeightPacking kernel(const Context& /*context*/, const backend::PackWeight& call) {
  copy_elements(call.weight, call.copy);
  return {};
}

template <>
void kernel(const Context& /*context*/, const backend::SparseConv& call) {
  convolve(call.x, call.forward, call.weight, false, call.options(), call.out);
}

template <>
void kernel(const Context& /*context*/, const backend::SparseConvBackward& call) {
  const auto& [input, weight, bias] = call.out;
  if (input) convolve(call.grad, call.backward, call.weight, true, {}, *input);
  if (weight) weight_gradient(call, *weight);
  if (bias) bias_gradient(call.grad, *bias);
}

}  // namespace foveal::reference
