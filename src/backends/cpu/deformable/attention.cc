// Schedules the loops of loops.h. Planes are taken in waves of about one for each worker, so that a
// copy of their values, or the sums of their gradients, stay in cache and take little scratch. Each
// pixel's gradient has one owner, which adds the queries in their order.

#include "backends/cpu/deformable/loops.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "core/strides.h"

namespace foveal::cpu {
namespace {

/// Queries per task. A rough estimate: some tens of microseconds of work.
constexpr int64_t kTaskQueries = 256;
/// Where pixels are seldom read twice, all heads take this many queries in turn. The heads share
/// their pages, whose addresses then stay in the TLB.
constexpr int64_t kInterleavedQueries = 32;
/// From this many samples per pixel, the values are first copied plane by plane. In place, a head's
/// rows lie so far apart that they compete for a few sets of each cache.
constexpr int64_t kSamplesPerPixelToPack = 4;
/// A worker takes as many planes of a wave as fit in this. A rough estimate: half an L2 cache.
constexpr int64_t kWaveBytesPerWorker = 256 << 10;
/// Workers that share the sums of one plane. Each locates every sample, so more would gain little.
constexpr int64_t kMaxPlaneParts = 8;

AttentionSamples samples_of(const Context& context, const backend::AttentionSampling& sampling,
                            Scratch& scratch) {
  const int64_t points = sampling.weights.size() > 0 ? sampling.points() : 0;
  const int64_t padded = round_up(points, kPointRun);
  const auto per_point = [&](int64_t backend::AttentionLevel::*field) {
    auto* const table = scratch.take<int32_t>(padded);
    int64_t point = 0;
    for (const backend::AttentionLevel& level : sampling.levels) {
      const int64_t end = std::min(level.end_point, points);
      for (; point < end; ++point) table[point] = static_cast<int32_t>(level.*field);
    }
    std::fill(table + point, table + padded, 0);
    return table;
  };
  return {dense_input(context, sampling.locations, scratch),
          dense_input(context, sampling.weights, scratch),
          sampling.weights.shape[2],
          points,
          sampling.discrete,
          per_point(&backend::AttentionLevel::height),
          per_point(&backend::AttentionLevel::width),
          per_point(&backend::AttentionLevel::first_pixel)};
}

bool revisits_pixels(const ConstView& value, const AttentionSamples& in) {
  return in.weights.shape[1] * in.points >= kSamplesPerPixelToPack * value.shape[1];
}

bool should_pack(const ConstView& value, const AttentionSamples& in) {
  const bool is_readable = (value.shape[3] <= 1 || value.strides[3] == 1) && is_aligned(value);
  const bool pays = value.strides[1] > value.shape[3] && revisits_pixels(value, in);
  return value.size() > 0 && (!is_readable || pays);
}

/// A pass over all samples, in the unit of workers_for(). Rows that are read once take longer.
int64_t cost_of(const ConstView& value, const AttentionSamples& in) {
  const int64_t rows = revisits_pixels(value, in) ? 1 : 2;
  return saturating_product(in.weights.size(), 16 + rows * value.shape[3] * size_of(value.dtype));
}

/// Some heads of one image, or all heads of some images.
struct Wave {
  int64_t first_image = 0;
  int64_t images = 0;
  int64_t first_head = 0;
  int64_t heads = 0;

  int64_t planes() const { return images * heads; }

  /// Of an array [N, S, heads, C], as [images, heads, S, C].
  template <class Memory>
  BasicView<Memory> planes_of(const BasicView<Memory>& view) const {
    return view.sliced(0, first_image, first_image + images)
        .sliced(2, first_head, first_head + heads)
        .permuted({0, 2, 1, 3});
  }

  template <class Memory>
  PlaneRows<Memory> rows_of(const BasicView<Memory>& planes, int64_t plane, int64_t begin,
                            int64_t end) const {
    if (planes.size() == 0) return {nullptr, 0, begin, end};
    const int64_t offset = offset_of(planes, plane / heads, plane % heads, begin);
    return {address_of(planes) + offset * size_of(planes.dtype), planes.strides[2], begin, end};
  }

  QueryRange queries_of(const AttentionSamples& in, int64_t plane, int64_t begin,
                        int64_t end) const {
    const int64_t query = (first_image + plane / heads) * in.weights.shape[1] + begin;
    return {query * in.heads + first_head + plane % heads, end - begin};
  }
};

/// The first and largest wave, of at most `max_planes`.
Wave first_wave(const ConstView& value, int workers, int64_t plane_bytes, int64_t max_planes) {
  const int64_t heads = value.shape[2];
  const int64_t each =
      std::max<int64_t>(kWaveBytesPerWorker / std::max<int64_t>(plane_bytes, 1), 1);
  const int64_t planes = std::min(workers * each, max_planes);
  if (planes < heads) return {.images = 1, .heads = planes};
  return {.images = std::min(ceil_div(planes, heads), max_planes / heads), .heads = heads};
}

template <class Body>
void for_each_wave(const ConstView& value, const Wave& first, const Body& body) {
  for (int64_t image = 0; image < value.shape[0]; image += first.images) {
    for (int64_t head = 0; head < value.shape[2]; head += first.heads) {
      body(Wave{image, std::min(first.images, value.shape[0] - image), head,
                std::min(first.heads, value.shape[2] - head)});
    }
  }
}

/// Calls body(queries, the values of their plane) for all of a wave. With a `buffer`, the values
/// are packed into it.
template <class Body>
void for_each_query_range(const Context& context, int workers, const AttentionSamples& in,
                          const ConstView& value, const Wave& wave, void* buffer,
                          const Body& body) {
  ConstView planes = wave.planes_of(value);
  if (buffer != nullptr) {
    const View copy{buffer, 0, value.dtype, planes.shape, strides_of(planes.shape), Device{}};
    copy_view(context, planes, copy);
    planes = copy;
  }
  const int64_t queries = in.weights.shape[1];
  const int64_t heads_in_turn = buffer != nullptr || revisits_pixels(value, in) ? 1 : wave.heads;
  const int64_t ranges =
      std::clamp(ceil_div(queries, heads_in_turn > 1 ? kInterleavedQueries : kTaskQueries),
                 std::min<int64_t>(workers, queries), queries);
  parallel_for(context, workers, wave.planes() * ranges, [&](int64_t task, int /*worker*/) {
    const int64_t plane = task / heads_in_turn / ranges * heads_in_turn + task % heads_in_turn;
    const int64_t range = task / heads_in_turn % ranges;
    body(wave.queries_of(in, plane, range * queries / ranges, (range + 1) * queries / ranges),
         wave.rows_of(planes, plane, 0, value.shape[1]));
  });
}

/// The first pixel of one of `parts` of a plane, which get about equally many samples.
int64_t first_pixel_of(const backend::AttentionSampling& sampling, int64_t part, int64_t parts) {
  if (part == 0) return 0;
  const int64_t target = part * sampling.points();  // In points, times `parts`.
  int64_t begin = 0;
  for (const backend::AttentionLevel& level : sampling.levels) {
    const int64_t end = level.end_point * parts;
    if (target < end) {
      return level.first_pixel + level.height * level.width * (target - begin) / (end - begin);
    }
    begin = end;
  }
  return INT64_MAX;
}

}  // namespace

template <>
void kernel(const Context& context, const backend::DeformableAttention& call) {
  Scratch scratch(context);
  const ConstView& value = call.value;
  const AttentionSamples in = samples_of(context, call.sampling, scratch);
  const DenseOutput out(call.out, scratch);
  const int workers = workers_for(context, out.view().size() / value.shape[3], cost_of(value, in));
  Wave first{.images = value.shape[0], .heads = value.shape[2]};
  void* buffer = nullptr;
  if (should_pack(value, in)) {
    const int64_t plane_bytes = value.shape[1] * value.shape[3] * size_of(value.dtype);
    first = first_wave(value, workers, plane_bytes, first.planes());
    buffer = scratch.take<std::byte>(saturating_product(first.planes(), plane_bytes));
  }
  for_each_wave(value, first, [&](const Wave& wave) {
    for_each_query_range(context, workers, in, value, wave, buffer,
                         [&](QueryRange queries, const PlaneRows<const void>& rows) {
                           attend(in, queries, rows, out.view());
                         });
  });
  out.commit(context);
}

template <>
void kernel(const Context& context, const backend::DeformableAttentionBackward& call) {
  Scratch scratch(context);
  const ConstView& value = call.value;
  const AttentionSamples in = samples_of(context, call.sampling, scratch);
  const ConstView grad = dense_input(context, call.grad, scratch);
  const DenseOutput value_grads(call.out.value, scratch);
  const DenseOutput location_grads(call.out.locations, scratch);
  const DenseOutput weight_grads(call.out.weights, scratch);

  // One buffer holds a wave's packed values, and then its sums. So that it is no larger than the
  // values, 16-bit ones have at most half of their planes in it, or half of their only one.
  const int64_t sum_size = value.dtype == DType::Float64 ? sizeof(double) : sizeof(float);
  const int64_t widening = sum_size / size_of(value.dtype);
  const int64_t planes = value.shape[0] * value.shape[2];
  const int64_t pixels = value.shape[1];
  const int64_t window = planes > 1 ? pixels : ceil_div(pixels, widening);
  const int64_t row_bytes = value.shape[3] * sum_size;
  const int64_t cost = saturating_sum(cost_of(value, in), bytes_of(value.shape, value.dtype));
  const int workers = workers_for(context, INT64_MAX, cost);
  const Wave first =
      first_wave(value, workers, window * row_bytes, std::max<int64_t>(planes / widening, 1));
  auto* const buffer =
      scratch.take<std::byte>(saturating_product(first.planes(), window * row_bytes));

  const auto differentiate_pixels = [&](const Wave& wave, int64_t from, int64_t to) {
    const View out = wave.planes_of(value_grads.view());
    const int64_t parts = std::clamp<int64_t>(workers / wave.planes(), 1, kMaxPlaneParts);
    parallel_for(context, workers, wave.planes() * parts, [&](int64_t task, int /*worker*/) {
      const int64_t plane = task / parts;
      const int64_t begin = std::max(first_pixel_of(call.sampling, task % parts, parts), from);
      const int64_t end = std::min(first_pixel_of(call.sampling, task % parts + 1, parts), to);
      if (begin >= end) return;
      differentiate_values(in, wave.queries_of(in, plane, 0, in.points > 0 ? grad.shape[1] : 0),
                           grad, buffer + (plane * window + begin - from) * row_bytes,
                           wave.rows_of(out, plane, begin, end));
    });
  };
  for_each_wave(value, first, [&](const Wave& wave) {
    if (in.points > 0) {
      for_each_query_range(context, workers, in, value, wave,
                           should_pack(value, in) ? buffer : nullptr,
                           [&](QueryRange queries, const PlaneRows<const void>& rows) {
                             differentiate_samples(in, queries, rows, grad, location_grads.view(),
                                                   weight_grads.view());
                           });
    }
    for (int64_t from = 0; from < pixels && row_bytes > 0; from += window) {
      differentiate_pixels(wave, from, std::min(from + window, pixels));
    }
  });
  value_grads.commit(context);
  location_grads.commit(context);
  weight_grads.commit(context);
}

}  // namespace foveal::cpu
