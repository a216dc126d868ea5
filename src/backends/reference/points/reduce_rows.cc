#include <cmath>

#include "backends/kernels.h"
#include "core/buffer.h"
#include "core/elements.h"
#include "core/strides.h"
#include "foveal/backend/point_features.h"

namespace foveal::reference {
namespace {

using points::Reduce;

/// The element at a row-major position.
double element(const ConstView& view, int64_t position) {
  return load_as<double>(view, offset_of_position(view, position));
}

template <class T>
std::span<T> zeros(Scratch& scratch, int64_t count) {
  const std::span<T> all = scratch.take_span<T>(count);
  std::ranges::fill(all, T{});
  return all;
}

void write(std::span<const double> elements, const View& out) {
  for (int64_t i = 0; i < out.size(); ++i)
    store_float(out, offset_of_position(out, i), elements[i]);
}

/// Calls visit(link, weight, position in the values, position in the result) for each link and
/// channel.
template <class Visit>
void for_each_term(const backend::Links& links, const ConstView& values, const Visit& visit) {
  const int64_t channels = values.shape.back();
  for (int64_t i = 0; i < links.count; ++i) {
    const int64_t source = links.sources ? load<int32_t>(*links.sources, i) : i / links.width;
    const int64_t target = links.targets ? load<int32_t>(*links.targets, i) : i / links.width;
    if (source < 0 || target < 0) continue;
    double weight = links.weights ? element(*links.weights, i) : 1;
    if (values.dtype != DType::Float64) weight = static_cast<float>(weight);
    for (int64_t c = 0; c < channels; ++c)
      visit(i, weight, source * channels + c, target * channels + c);
  }
}

/// One element of the result.
struct Reduction {
  double value;
  int64_t terms;
  int64_t winner;  ///< The link of the first maximum
};

std::span<Reduction> reduce_all(const ConstView& values, const backend::Links& links, Reduce reduce,
                                int64_t size, Scratch& scratch) {
  const std::span<Reduction> all = zeros<Reduction>(scratch, size);
  for_each_term(links, values, [&](int64_t link, double weight, int64_t from, int64_t to) {
    const double term = weight * element(values, from);
    Reduction& so_far = all[to];
    const bool is_greater = term > so_far.value || (std::isnan(term) && !std::isnan(so_far.value));
    if (so_far.terms++ == 0 || (reduce == Reduce::Max && is_greater)) {
      so_far.value = term;
      so_far.winner = link;
    } else if (reduce != Reduce::Max) {
      so_far.value += term;
    }
  });
  return all;
}

}  // namespace

template <>
void kernel(const Context& context, const backend::ReduceRows& call) {
  Scratch scratch(context);
  const auto all = reduce_all(call.values, call.links, call.reduce, call.out.size(), scratch);
  for (int64_t i = 0; i < call.out.size(); ++i) {
    const int64_t divisor = call.reduce == Reduce::Mean ? std::max<int64_t>(all[i].terms, 1) : 1;
    store_float(call.out, offset_of_position(call.out, i),
                all[i].value / static_cast<double>(divisor));
  }
}

template <>
void kernel(const Context& context, const backend::ReduceRowsBackward& call) {
  Scratch scratch(context);
  // Only a maximum depends on the values. For the others, any array of their shape will do.
  const double zero = 0;
  const ConstView nothing = broadcast(view(&zero, {}), call.values.shape);
  const auto forward = reduce_all(call.reduce == Reduce::Max ? call.values : nothing, call.links,
                                  call.reduce, call.grad.size(), scratch);
  const auto for_values = zeros<double>(scratch, call.values.size());
  const auto for_weights = zeros<double>(scratch, call.links.count);
  for_each_term(call.links, call.values,
                [&](int64_t link, double weight, int64_t from, int64_t to) {
                  if (call.reduce == Reduce::Max && forward[to].winner != link) return;
                  const double grad = element(call.grad, to);
                  const int64_t divisor = call.reduce == Reduce::Mean ? forward[to].terms : 1;
                  for_values[from] += weight * grad / static_cast<double>(divisor);
                  if (call.weights_grad) for_weights[link] += grad * element(call.values, from);
                });
  write(for_values, call.values_grad);
  if (call.weights_grad) write(for_weights, *call.weights_grad);
}

template <>
std::optional<int64_t> kernel(const Context& /*context*/, const backend::ResolveIndices& call) {
  auto* const rows = address_of<int32_t>(call.rows);
  std::optional<int64_t> fault;
  for (size_t item = 0; item + 1 < call.row_offsets.size(); ++item) {
    const int64_t row_count = call.row_offsets[item + 1] - call.row_offsets[item];
    for (int64_t i = call.index_offsets[item]; i < call.index_offsets[item + 1]; ++i) {
      const auto index = load_as<int64_t>(call.indices, offset_of_position(call.indices, i));
      const bool is_row = index >= 0 && index < row_count;
      rows[i] = is_row ? static_cast<int32_t>(call.row_offsets[item] + index) : -1;
      if (!is_row && index != -1 && !fault) fault = i;
    }
  }
  return fault;
}

}  // namespace foveal::reference
