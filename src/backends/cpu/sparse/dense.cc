// These only move bits, at the speed of memory. A task has a span of one batch item's cells, so
// that each line of the dense array is cleared and filled, or read, while it is in cache.

#include "foveal/backend/sparse/dense.h"
#include "backends/kernels.h"

#include <numeric>

#include "backends/cpu/sparse/keys.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// A dense array with its axes in the order nearest to that in memory.
template <class Memory>
struct InMemoryOrder {
  explicit InMemoryOrder(const BasicView<Memory>& dense)
      : channels_last(dense.strides[1] == 1 || dense.shape[1] == 1),
        view(channels_last ? dense.permuted({0, 2, 3, 4, 1}) : dense) {}

  bool channels_last;
  BasicView<Memory> view;
};

/// Cuts each item's cells into spans.
class Spans {
 public:
  Spans(const Dims& shape, bool channels_last)
      : cells(shape[2] * shape[3] * shape[4]),
        channels(shape[1]),
        items_(shape[0]),
        length_(channels_last ? ceil_div(kElements, channels) : kElements / 4) {}

  /// Calls body(item, first cell, number of cells).
  template <class Body>
  void for_each(const Context& context, const Body& body) const {
    const int64_t across = ceil_div(cells, length_);
    const int workers = workers_for(context, items_ * across, 4 * items_ * cells * channels);
    parallel_for(context, workers, items_ * across, [&](int64_t task, int /*worker*/) {
      const int64_t first = task % across * length_;
      body(task / across, first, std::min(length_, cells - first));
    });
  }

  int64_t cells;
  int64_t channels;

 private:
  /// Elements per channels-last span: 64 KiB of float32, in L2 cache. A channels-first span has a
  /// quarter as many cells, so that one channel of it stays in L1 cache.
  static constexpr int64_t kElements = 16384;

  int64_t items_;
  int64_t length_;
};

template <class Bits>
void scatter(const Context& context, const Spans& spans, bool channels_last,
             const SortedSites& sites, const Bits* values, Bits* dense) {
  spans.for_each(context, [&](int64_t item, int64_t first, int64_t count) {
    const int64_t channels = spans.channels;
    const int64_t origin = item * spans.cells + first;
    const int64_t* const keys = sites.keys.data();
    const int32_t* const rows = sites.rows;
    const int64_t begin = std::lower_bound(keys, keys + sites.keys.size(), origin) - keys;
    const int64_t end = std::lower_bound(keys, keys + sites.keys.size(), origin + count) - keys;
    if (channels_last) {
      std::fill_n(dense + origin * channels, count * channels, 0);
      for (int64_t i = begin; i < end; ++i) {
        std::copy_n(values + rows[i] * channels, channels, dense + keys[i] * channels);
      }
      return;
    }
    for (int64_t c = 0; c < channels; ++c) {
      Bits* const span = dense + (item * channels + c) * spans.cells + first;
      std::fill_n(span, count, 0);
      for (int64_t i = begin; i < end; ++i) span[keys[i] - origin] = values[rows[i] * channels + c];
    }
  });
}

/// Rows per task. A rough estimate, small enough that their outputs stay in cache for all channels.
constexpr int64_t kGatherRows = 128;

/// Reads the dense array in place, whatever its strides: it is far larger than the result.
template <class Bits>
void gather(const backend::GatherSites& call, int64_t first, int64_t count, Bits* __restrict out) {
  const ConstView dense = call.dense;
  const int64_t channels = dense.shape[1];
  int64_t offsets[kGatherRows];
  Bits* rows[kGatherRows];
  int64_t inside = 0;
  for (int64_t row = first; row < first + count; ++row) {
    const Site site = host::site_at(call.sites.coords, row);
    if (host::is_inside(site, call.sites.grid)) {
      offsets[inside] = offset_of(dense, site[0], 0, site[1], site[2], site[3]);
      rows[inside++] = out + row * channels;
    } else {
      std::fill_n(out + row * channels, channels, 0);
    }
  }
  if (dense.strides[1] == 1) {
    for (int64_t i = 0; i < inside; ++i) {
      std::memcpy(rows[i], address_of(dense) + offsets[i] * int64_t{sizeof(Bits)},
                  channels * sizeof(Bits));
    }
    return;
  }
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t i = 0; i < inside; ++i) {
      rows[i][c] = load<Bits>(dense, offsets[i] + c * dense.strides[1]);
    }
  }
}

/// Sets a byte for each cell. A float is zero when all its bits but the sign are.
template <class Bits>
void mark_cells(const Context& context, const Spans& spans, bool channels_last, const Bits* dense,
                uint8_t* marks) {
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max() >> 1;
  spans.for_each(context, [&](int64_t item, int64_t first, int64_t count) {
    const int64_t channels = spans.channels;
    const int64_t origin = item * spans.cells + first;
    uint8_t* __restrict const span_marks = marks + origin;
    if (channels_last) {
      for (int64_t i = 0; i < count; ++i) {
        const Bits* const cell = dense + (origin + i) * channels;
        span_marks[i] = (std::accumulate(cell, cell + channels, Bits{0}, std::bit_or<Bits>()) &
                         kMagnitude) != 0;
      }
      return;
    }
    std::fill_n(span_marks, count, 0);
    for (int64_t c = 0; c < channels; ++c) {
      const Bits* const span = dense + (item * channels + c) * spans.cells + first;
      for (int64_t i = 0; i < count; ++i) span_marks[i] |= (span[i] & kMagnitude) != 0;
    }
  });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::ScatterSites& call) {
  Scratch scratch(context);
  const SortedSites sites = distinct_sites(context, call.sites, call.sites.grid, scratch);
  const ConstView values = dense_input(context, call.values, scratch);
  const InMemoryOrder dense(call.dense);
  const DenseOutput out(dense.view, scratch);
  visit_bits(values.dtype, [&](auto bits) {
    using Bits = decltype(bits);
    scatter(context, {call.dense.shape, dense.channels_last}, dense.channels_last, sites,
            address_of<Bits>(values), address_of<Bits>(out.view()));
  });
  out.commit(context);
}

template <>
void kernel(const Context& context, const backend::GatherSites& call) {
  Scratch scratch(context);
  const DenseOutput out(call.values, scratch);
  const int64_t rows = call.values.shape[0];
  const int64_t tasks = ceil_div(rows, kGatherRows);
  const int workers = workers_for(context, tasks, 16 * call.values.size());
  parallel_for(context, workers, tasks, [&](int64_t task, int /*worker*/) {
    const int64_t first = task * kGatherRows;
    visit_bits(call.values.dtype, [&](auto bits) {
      gather(call, first, std::min(kGatherRows, rows - first),
             address_of<decltype(bits)>(out.view()));
    });
  });
  out.commit(context);
}

template <>
Tensor kernel(const Context& context, const backend::FindSites& call) {
  const Dims& shape = call.dense.shape;
  const Site grid{shape[0], shape[2], shape[3], shape[4]};
  const InMemoryOrder ordered(call.dense);
  Scratch scratch(context);
  const ConstView dense = dense_input(context, ordered.view, scratch);
  const std::span<uint8_t> marks = scratch.take_span<uint8_t>(cells_in(grid));
  visit_bits(dense.dtype, [&](auto bits) {
    mark_cells(context, {shape, ordered.channels_last}, ordered.channels_last,
               address_of<decltype(bits)>(dense), marks.data());
  });
  const int64_t count = std::count(marks.begin(), marks.end(), 1);
  const std::span<int64_t> keys = scratch.take_span<int64_t>(count);
  for (int64_t key = 0, found = 0; found < count; ++key) {
    keys[found] = key;
    found += marks[key];
  }
  return coords_of(context, keys, grid, call.columns, DType::Int32);
}

}  // namespace foveal::cpu
