// These only move bits, at the speed of memory. A task has a span of one batch item's cells, so
// that each line of the dense array is cleared and filled, or read, while it is in cache.

#include "foveal/backend/sparse/dense.h"
#include "backends/kernels.h"

#include <numeric>

#include "backends/cpu/cache.h"
#include "backends/cpu/sparse/keys.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/dense.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

void copy_bytes(const void* from, void* to, int64_t count, bool streaming) {
  copy_run(static_cast<const uint8_t*>(from), static_cast<uint8_t*>(to), count, streaming);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(copy_bytes);

namespace {

/// Cells per channels-first span, so that one channel of it stays in L1 cache.
constexpr int64_t kSpanCells = 4096;

/// How a dense array [N, C, D, H, W] is walked: in the order nearest to that in memory.
struct DenseLayout {
  explicit DenseLayout(const ConstView& dense)
      : items(dense.shape[0]),
        channels(dense.shape[1]),
        cells(dense.shape[2] * dense.shape[3] * dense.shape[4]),
        channels_last(dense.strides[1] == 1 || channels == 1) {}

  Dims axis_order() const { return channels_last ? Dims{0, 2, 3, 4, 1} : Dims{0, 1, 2, 3, 4}; }

  /// Cuts each item's cells into spans, and calls body(item, first cell, number of cells).
  template <class Body>
  void for_each_span(const Context& context, const Body& body) const {
    // Elements per channels-last span: 64 KiB of float32, in L2 cache.
    constexpr int64_t kElements = 16384;
    const int64_t length = channels_last ? ceil_div(kElements, channels) : kSpanCells;
    const int64_t across = ceil_div(cells, length);
    const int64_t cost = 4 * items * cells * channels;
    parallel_for_ranges(context, items * across, 1, cost, [&](int64_t task, int64_t /*count*/) {
      const int64_t first = task % across * length;
      body(task / across, first, std::min(length, cells - first));
    });
  }

  int64_t items;
  int64_t channels;
  int64_t cells;
  bool channels_last;
};

template <class Bits>
void scatter(const Context& context, const DenseLayout& layout, const SortedSites& sites,
             const Bits* values, Bits* dense) {
  const bool streaming =
      should_stream(layout.items * layout.cells * layout.channels * int64_t{sizeof(Bits)});
  layout.for_each_span(context, [&](int64_t item, int64_t first, int64_t count) {
    const int64_t channels = layout.channels;
    const int64_t origin = item * layout.cells + first;
    const int64_t* const keys = sites.keys.data();
    const int32_t* const rows = sites.rows;
    const int64_t begin = std::lower_bound(keys, keys + sites.keys.size(), origin) - keys;
    const int64_t end = std::lower_bound(keys, keys + sites.keys.size(), origin + count) - keys;
    if (layout.channels_last) {
      std::fill_n(dense + origin * channels, count * channels, 0);
      for (int64_t i = begin; i < end; ++i) {
        std::copy_n(values + rows[i] * channels, channels, dense + keys[i] * channels);
      }
      return;
    }
    // Every channel has the same sites, so one span of zeros serves them all.
    alignas(kCacheLine) Bits span[kSpanCells];
    std::fill_n(span, count, 0);
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t i = begin; i < end; ++i) span[keys[i] - origin] = values[rows[i] * channels + c];
      Bits* const to = dense + (item * channels + c) * layout.cells + first;
      HWY_DYNAMIC_DISPATCH(copy_bytes)(span, to, count * int64_t{sizeof(Bits)}, streaming);
    }
    finish_streaming(streaming);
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
void mark_cells(const Context& context, const DenseLayout& layout, const Bits* dense,
                uint8_t* marks) {
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max() >> 1;
  layout.for_each_span(context, [&](int64_t item, int64_t first, int64_t count) {
    const int64_t channels = layout.channels;
    const int64_t origin = item * layout.cells + first;
    uint8_t* __restrict const span_marks = marks + origin;
    if (layout.channels_last) {
      for (int64_t i = 0; i < count; ++i) {
        const Bits* const cell = dense + (origin + i) * channels;
        span_marks[i] = (std::accumulate(cell, cell + channels, Bits{0}, std::bit_or<Bits>()) &
                         kMagnitude) != 0;
      }
      return;
    }
    std::fill_n(span_marks, count, 0);
    for (int64_t c = 0; c < channels; ++c) {
      const Bits* const span = dense + (item * channels + c) * layout.cells + first;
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
  const DenseLayout layout(call.dense);
  const DenseOutput out(call.dense.permuted(layout.axis_order()), scratch);
  visit_bits(values.dtype, [&]<class Bits>(Bits) {
    scatter(context, layout, sites, address_of<Bits>(values), address_of<Bits>(out.view()));
  });
  out.commit(context);
}

template <>
void kernel(const Context& context, const backend::GatherSites& call) {
  Scratch scratch(context);
  const DenseOutput out(call.values, scratch);
  const int64_t rows = call.values.shape[0];
  const int64_t cost = 16 * call.values.size();
  parallel_for_ranges(context, rows, kGatherRows, cost, [&](int64_t first, int64_t count) {
    visit_bits(call.values.dtype,
               [&]<class Bits>(Bits) { gather(call, first, count, address_of<Bits>(out.view())); });
  });
  out.commit(context);
}

template <>
Tensor kernel(const Context& context, const backend::FindSites& call) {
  const Dims& shape = call.dense.shape;
  const Site grid{shape[0], shape[2], shape[3], shape[4]};
  const DenseLayout layout(call.dense);
  Scratch scratch(context);
  const ConstView dense = dense_input(context, call.dense.permuted(layout.axis_order()), scratch);
  const std::span<uint8_t> marks = scratch.take_span<uint8_t>(cells_in(grid));
  visit_bits(dense.dtype, [&]<class Bits>(Bits) {
    mark_cells(context, layout, address_of<Bits>(dense), marks.data());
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
#endif
