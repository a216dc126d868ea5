#include "foveal/backend/sparse/conv.h"
#include "backends/kernels.h"

#include "backends/reference/sparse/sites.h"
#include "core/strides.h"

namespace foveal::reference {
namespace {

int64_t weight_offset(const ConstView& weight, int64_t tap, int64_t from, int64_t to) {
  return offset_of_position(weight, (tap * weight.shape[3] + from) * weight.shape[4] + to);
}

double weight_at(const ConstView& weight, int64_t tap, int64_t from, int64_t to) {
  return load_as<double>(weight, weight_offset(weight, tap, from, to));
}

void input_gradient(const backend::SparseConvBackward& call, const View& out) {
  const auto outputs = links_of(call.backward, out.shape[0]);
  fill_matrix(out, [&](int64_t input, int64_t from) {
    double sum = 0;
    for (const Link& link : outputs[input]) {
      for (int64_t to = 0; to < call.grad.shape[1]; ++to) {
        sum += value_at(call.grad, link.source, to) * weight_at(call.weight, link.tap, from, to);
      }
    }
    return sum;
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
  const auto inputs = links_of(call.forward, call.out.shape[0]);
  fill_matrix(call.out, [&](int64_t output, int64_t to) {
    double sum = call.bias ? value_at(*call.bias, to) : 0;
    for (const Link& link : inputs[output]) {
      for (int64_t from = 0; from < call.x.shape[1]; ++from) {
        sum += value_at(call.x, link.source, from) * weight_at(call.weight, link.tap, from, to);
      }
    }
    return sum;
  });
}

template <>
void kernel(const Context& /*context*/, const backend::SparseConvBackward& call) {
  if (call.out.input) input_gradient(call, *call.out.input);
  if (call.out.weight) weight_gradient(call, *call.out.weight);
  if (call.out.bias) bias_gradient(call.grad, *call.out.bias);
}

}  // namespace foveal::reference
