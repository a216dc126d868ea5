// Schedules the loops of loops.h. In the backward, one task owns all sums of a plane, and adds the
// queries in their order.

#include "backends/cpu/convert.h"
#include "backends/cpu/deformable/loops.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "core/strides.h"

namespace foveal::cpu {
namespace {

/// Queries per task. A rough estimate: some tens of microseconds of work.
constexpr int64_t kTaskQueries = 128;
/// From this many samples per pixel, the values are first copied plane by plane. In place, a head's
/// rows lie so far apart that they compete for a few sets of each cache.
constexpr int64_t kSamplesPerPixelToPack = 4;

AttentionArrays arrays_of(const Context& context, const ConstView& value,
                          const backend::AttentionSampling& sampling, Scratch& scratch) {
  const int64_t padded = sampling.weights.size() > 0 ? round_up(sampling.points(), kPointRun) : 0;
  const auto per_point = [&](int64_t backend::AttentionLevel::*field) {
    auto* const table = scratch.take<int32_t>(padded);
    int64_t point = 0;
    for (const backend::AttentionLevel& level : sampling.levels) {
      const int64_t end = std::min(level.end_point, padded);
      for (; point < end; ++point) table[point] = static_cast<int32_t>(level.*field);
    }
    std::fill(table + point, table + padded, 0);
    return table;
  };
  return {value,
          dense_input(context, sampling.locations, scratch),
          dense_input(context, sampling.weights, scratch),
          sampling.points(),
          sampling.discrete,
          per_point(&backend::AttentionLevel::height),
          per_point(&backend::AttentionLevel::width),
          per_point(&backend::AttentionLevel::first_pixel)};
}

/// The bytes for a copy of the values, or 0 if they are best read in place.
int64_t bytes_to_pack(const AttentionArrays& in) {
  const ConstView& value = in.value;
  const bool is_readable = (value.shape[3] <= 1 || value.strides[3] == 1) && is_aligned(value);
  const bool pays = value.strides[1] > value.shape[3] &&
                    in.weights.shape[1] * in.points >= kSamplesPerPixelToPack * value.shape[1];
  return is_readable && !pays ? 0 : bytes_of(value.shape, value.dtype);
}

ConstView packed(const Context& context, const ConstView& value, void* buffer) {
  const Dims by_plane{0, 2, 1, 3};
  const ConstView planes = value.permuted(by_plane);
  const View copy{buffer, 0, value.dtype, planes.shape, strides_of(planes.shape), Device{}};
  copy_view(context, planes, copy);
  return copy.permuted(by_plane);
}

/// A pass over all samples, in the unit of workers_for(): two rows of each come from the L2 cache.
int64_t cost_of(const AttentionArrays& in) {
  return saturating_product(in.weights.size(), 16 + in.value.shape[3] * size_of(in.value.dtype));
}

template <class Body>
void for_each_query_range(const Context& context, const AttentionArrays& in, const Body& body) {
  const int64_t queries = in.weights.shape[1];
  const int64_t heads = in.value.shape[2];
  const int64_t ranges = ceil_div(queries, kTaskQueries);
  const int64_t tasks = in.value.shape[0] * heads * ranges;
  parallel_for(context, workers_for(context, tasks, cost_of(in)), tasks, [&](int64_t task, int) {
    const int64_t plane = task / ranges;
    const int64_t begin = task % ranges * kTaskQueries;
    body(QueryRange{plane / heads, plane % heads, begin, std::min(begin + kTaskQueries, queries)});
  });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::DeformableAttention& call) {
  Scratch scratch(context);
  AttentionArrays in = arrays_of(context, call.value, call.sampling, scratch);
  const DenseOutput out(call.out, scratch);
  if (const int64_t bytes = bytes_to_pack(in); bytes > 0) {
    in.value = packed(context, in.value, scratch.take<std::byte>(bytes));
  }
  for_each_query_range(context, in,
                       [&](const QueryRange& range) { attend(in, range, out.view()); });
  out.commit(context);
}

template <>
void kernel(const Context& context, const backend::DeformableAttentionBackward& call) {
  Scratch scratch(context);
  AttentionArrays in = arrays_of(context, call.value, call.sampling, scratch);
  const ConstView grad = dense_input(context, call.grad, scratch);
  const DenseOutput value_grads(call.out.value, scratch);
  const DenseOutput location_grads(call.out.locations, scratch);
  const DenseOutput weight_grads(call.out.weights, scratch);

  // One buffer holds the packed values, and later each worker's sums. So that it is no larger than
  // the values, 16-bit ones get at most a worker for every two planes.
  const DType dtype = call.value.dtype;
  const DType wide = dtype == DType::Float64 ? dtype : DType::Float32;
  const int64_t pixels = call.value.shape[1];
  const int64_t heads = call.value.shape[2];
  const int64_t channels = call.value.shape[3];
  const int64_t planes = channels > 0 ? call.value.shape[0] * heads : 0;
  const int64_t plane_bytes = round_up(pixels * channels * size_of(wide), Allocator::kAlignment);
  const int workers =
      workers_for(context, std::max<int64_t>(planes * size_of(dtype) / size_of(wide), 1),
                  saturating_sum(cost_of(in), bytes_of(call.value.shape, wide)));
  const int64_t packed_bytes = bytes_to_pack(in);
  auto* const buffer = scratch.take<std::byte>(std::max(packed_bytes, workers * plane_bytes));

  if (in.weights.size() > 0) {
    if (packed_bytes > 0) in.value = packed(context, in.value, buffer);
    for_each_query_range(context, in, [&](const QueryRange& range) {
      differentiate_samples(in, range, grad, location_grads.view(), weight_grads.view());
    });
  }
  parallel_for(context, workers, planes, [&](int64_t plane, int worker) {
    const QueryRange all{plane / heads, plane % heads, 0, in.points > 0 ? grad.shape[1] : 0};
    std::byte* const sums = buffer + worker * plane_bytes;
    std::memset(sums, 0, plane_bytes);
    scatter_grads(in, all, grad, sums);
    const View& out = value_grads.view();
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      convert_run(sums + pixel * channels * size_of(wide), wide,
                  address_of(out) + offset_of(out, all.image, pixel, all.head) * size_of(dtype),
                  dtype, channels);
    }
  });
  value_grads.commit(context);
  location_grads.commit(context);
  weight_grads.commit(context);
}

}  // namespace foveal::cpu
