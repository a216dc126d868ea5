#include "foveal/backend/sparse/pool.h"
#include "backends/kernels.h"

#include <cmath>

#include "backends/reference/sparse/sites.h"

namespace foveal::reference {

template <>
void kernel(const Context& /*context*/, const backend::SparseMaxPool& call) {
  const auto inputs = links_of(call.forward, call.out.shape[0]);
  fill_matrix(call.out, [&](int64_t output, int64_t channel) {
    double largest = inputs[output].empty() ? 0 : -HUGE_VAL;
    for (const Link& link : inputs[output]) {
      const double value = value_at(call.x, link.source, channel);
      if (value > largest || std::isnan(value)) largest = value;
    }
    return largest;
  });
}

template <>
void kernel(const Context& /*context*/, const backend::SparseMaxPoolBackward& call) {
  const auto inputs = links_of(call.forward, call.y.shape[0]);
  const auto outputs = links_of(call.backward, call.x.shape[0]);
  fill_matrix(call.out, [&](int64_t input, int64_t channel) {
    double sum = 0;
    for (const Link& link : outputs[input]) {
      const double largest = value_at(call.y, link.source, channel);
      const auto is_maximum = [&](int64_t row) {
        const double value = value_at(call.x, row, channel);
        return value == largest || (std::isnan(value) && std::isnan(largest));
      };
      bool wins = is_maximum(input);
      if (call.ties == sparse::Ties::First) {
        for (const Link& other : inputs[link.source]) {
          if (other.tap < link.tap && is_maximum(other.source)) wins = false;
        }
      }
      if (wins) sum += value_at(call.grad, link.source, channel);
    }
    return sum;
  });
}

template <>
void kernel(const Context& /*context*/, const backend::SparseAvgPool& call) {
  const auto inputs = links_of(call.forward, call.out.shape[0]);
  fill_matrix(call.out, [&](int64_t output, int64_t channel) {
    double sum = 0;
    for (const Link& link : inputs[output]) sum += value_at(call.x, link.source, channel);
    return inputs[output].empty() ? 0 : sum / static_cast<double>(inputs[output].size());
  });
}

template <>
void kernel(const Context& /*context*/, const backend::SparseAvgPoolBackward& call) {
  const auto inputs = links_of(call.forward, call.grad.shape[0]);
  const auto outputs = links_of(call.backward, call.out.shape[0]);
  fill_matrix(call.out, [&](int64_t input, int64_t channel) {
    double sum = 0;
    for (const Link& link : outputs[input]) {
      const auto count = static_cast<double>(inputs[link.source].size());
      sum += value_at(call.grad, link.source, channel) / count;
    }
    return sum;
  });
}

}  // namespace foveal::reference
