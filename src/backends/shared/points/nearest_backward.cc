// The gradient of the distances to the nearest points. It is one pass over the pairs that the
// search found, and so takes a small part of that search's time.

#include <cmath>

#include "backends/kernels.h"
#include "core/buffer.h"
#include "core/elements.h"
#include "core/strides.h"
#include "foveal/backend/points.h"

namespace foveal::host {

template <>
void kernel(const Context& context, const backend::NearestPointsBackward& call) {
  Scratch scratch(context);
  const auto copy_of = [&](const ConstView& values) {
    const View copy = scratch.take_array(values.shape, DType::Float64);
    convert_elements(values, copy);
    return address_of<double>(copy);
  };
  const auto zeros_like = [&](const ConstView& values) {
    const View zeros = scratch.take_array(values.shape, DType::Float64);
    std::fill_n(address_of<double>(zeros), zeros.size(), 0);
    return zeros;
  };
  const double* const points = copy_of(call.points.values);
  const double* const queries = copy_of(call.queries.values);
  const double* const grad = copy_of(call.grad);
  const View points_grad = zeros_like(call.points.values);
  const View queries_grad = zeros_like(call.queries.values);
  const auto* const rows = address_of<int32_t>(call.rows);
  const int64_t columns = call.points.columns();

  for (int64_t pair = 0, pairs = call.rows.size(); pair < pairs; ++pair) {
    if (rows[pair] < 0) continue;
    const int64_t point = rows[pair] * columns;
    const int64_t query = pair / call.k * columns;
    const auto difference = [&](int64_t i) { return points[point + i] - queries[query + i]; };
    double square = 0;
    for (int64_t i = 0; i < columns; ++i) square += difference(i) * difference(i);
    if (square == 0 && !call.squared) continue;
    const double factor = call.squared ? 2 * grad[pair] : grad[pair] / std::sqrt(square);
    for (int64_t i = 0; i < columns; ++i) {
      const double term = factor * difference(i);
      address_of<double>(points_grad)[point + i] += term;
      address_of<double>(queries_grad)[query + i] -= term;
    }
  }
  convert_elements(points_grad, call.points_grad);
  convert_elements(queries_grad, call.queries_grad);
}

}  // namespace foveal::host
