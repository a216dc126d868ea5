#pragma once

// The SIMD inner loops of RoIAlign. Vectors run along the channels, which are processed in blocks.
// Only these loops are compiled for each SIMD target; forward.cc and backward.cc schedule them.

#include <array>
#include <tuple>

#include "backends/cpu/cache.h"
#include "backends/cpu/roi/plan.h"
#include "core/elements.h"

namespace foveal::cpu {

/// Channels per block. 16 floats are a cache line and an AVX-512 vector. Small blocks waste fewer
/// lanes on up to 4 channels. Large ones, for the backward pass and roi_pool, access memory in
/// longer runs.
inline constexpr int64_t kSmallBlock = 4;
inline constexpr int64_t kDefaultBlock = 16;
inline constexpr int64_t kLargeBlock = 64;

/// A box is processed in pieces whose intermediate result, between the vertical and the horizontal
/// pass, has at most this size. That leaves room for the inputs in a 32 KiB L1 cache.
inline constexpr int64_t kIntermediateBytes = 20 << 10;

/// Consecutive pixels of one block of channels, in a planar or a channels-last array.
template <class T>
struct PixelRun {
  T* data;
  int64_t pixels;
  int64_t channels;
  int64_t pixel_stride;  ///< 1 in a planar array.
  int64_t channel_stride;
};

/// One image of a map whose pixels each hold `channels` adjacent values.
template <class T>
struct InterleavedMap {
  const T* data;
  Size2d strides;
  int64_t channels;
};

/// A ring buffer of rows of the map, each [width][block].
template <class W>
struct Ring {
  W* data;
  const int64_t* row_offsets;  ///< Indexed by the row of the map.
};

/// Ring::row_offsets for a map of `height` rows.
inline const int64_t* ring_row_offsets(int64_t height, int64_t ring_rows, int64_t row_size,
                                       Scratch& scratch) {
  auto* offsets = scratch.take<int64_t>(height);
  for (int64_t y = 0; y < height; ++y) offsets[y] = y % ring_rows * row_size;
  return offsets;
}

/// Bounds the scratch: every thread may have a ring of up to 4 MiB, and larger rings may together
/// take four times the size of the call's arrays.
inline int64_t max_ring_bytes(int64_t array_bytes) {
  return std::max(int64_t{4} << 20, saturating_product(4, array_bytes));
}

inline int64_t max_rings(int64_t ring_bytes, int64_t array_bytes) {
  return ring_bytes <= max_ring_bytes(0) ? kHuge : max_ring_bytes(array_bytes) / ring_bytes;
}

/// A Prefetcher whose step is a cache line of each of several planes. Memory delivers those faster
/// than one plane after another.
class PlanePrefetcher {
 public:
  PlanePrefetcher() = default;

  template <class T>
  PlanePrefetcher(const T* first, int64_t length, int64_t stride, int64_t planes)
      : first_(first),
        bytes_(length * int64_t{sizeof(T)}),
        stride_bytes_(stride * int64_t{sizeof(T)}),
        planes_(planes) {}

  int64_t steps_for(int64_t calls) const { return ceil_div(bytes_, calls * kCacheLine); }

  [[gnu::always_inline]] void step(int64_t steps) {
    for (; steps > 0 && done_ < bytes_; --steps, done_ += kCacheLine) {
      uintptr_t line = reinterpret_cast<uintptr_t>(first_) + done_;
#pragma GCC unroll 4
      for (int64_t i = 0; i < planes_; ++i, line += stride_bytes_)
        __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    }
  }

 private:
  const void* first_ = nullptr;
  int64_t bytes_ = 0;
  int64_t stride_bytes_ = 0;
  int64_t planes_ = 0;
  int64_t done_ = 0;
};

/// The rows of a box that fall in a band of the map.
struct Crossing {
  int64_t first_slot;
  int64_t end_slot;
  int64_t first_bin;
  int64_t end_bin;

  /// Those of a bin's taps that are in the band.
  template <class W>
  std::span<const Tap<W>> taps_of(std::span<const Tap<W>> taps) const {
    const auto misses = [&](Tap<W> tap) { return tap.index < first_slot || tap.index >= end_slot; };
    while (!taps.empty() && misses(taps.front())) taps = taps.subspan(1);
    while (!taps.empty() && misses(taps.back())) taps = taps.first(taps.size() - 1);
    return taps;
  }
};

/// Moves blocks of channels in and out of the arrays.
template <class T>
struct BlockLoops {
  using W = Wide<T>;

  int64_t block;

  /// Copies and widens a run to [pixels][block], and zeroes the unused lanes.
  void (*load_block)(const PixelRun<const T>& from, W* to);
  /// The inverse. `temporary` holds `block` rows of the pixels, which are rounded up to 16.
  void (*store_block)(const W* from, const PixelRun<T>& to, W* temporary, bool streaming);
  /// store_block(), which also zeroes `from`.
  void (*drain_block)(W* from, const PixelRun<T>& to, W* temporary, bool streaming);
  void (*zero_rows)(T* to, int64_t stride, int64_t count, int64_t length, bool streaming);
};

/// With the loops for upright boxes.
template <class T>
struct RoiLoops : BlockLoops<T> {
  using W = Wide<T>;
  using Planner = RoiPlanner<W>;
  using MapPrefetcher = PlanePrefetcher;

  /// Pools one box into `out`, [bins][channels]. `intermediate` holds a default block for each
  /// column slot, or kIntermediateBytes if that is more, and then one block that may be read.
  void (*pool_in_place)(const BoxPlan<W>& plan, const InterleavedMap<T>& map, Size2d bins,
                        W* intermediate, T* out, bool streaming);
  /// Pools one box into `pooled`, [bins][block]. Prefetches `steps` per row and column of bins.
  void (*pool_from_ring)(const BoxPlan<W>& plan, Ring<W> ring, Size2d bins, W* intermediate,
                         W* pooled, PlanePrefetcher& prefetcher, int64_t steps);
  /// Adds to the ring the crossing's rows of a box's gradient, [rows][bins_across][block].
  /// `intermediate` holds one such row.
  void (*scatter_to_ring)(const BoxPlan<W>& plan, const Crossing& crossing, const W* grad,
                          int64_t bins_across, W* intermediate, Ring<W> ring,
                          Prefetcher prefetcher);
};

/// For small, default and large blocks.
template <class Loops>
using ByBlock = std::array<Loops, 3>;
template <template <class> class Loops>
using ByTypeAndBlock = std::tuple<ByBlock<Loops<float>>, ByBlock<Loops<double>>,
                                  ByBlock<Loops<Float16>>, ByBlock<Loops<BFloat16>>>;
using AllRoiLoops = ByTypeAndBlock<RoiLoops>;

/// Those of the current SIMD target.
const AllRoiLoops& all_roi_loops();

/// `allows_large_block` is for callers that do not pool.
template <class T>
const RoiLoops<T>& roi_loops(int64_t channels, bool allows_large_block = false) {
  const auto& [small, usual, large] = std::get<ByBlock<RoiLoops<T>>>(all_roi_loops());
  if (channels <= kSmallBlock) return small;
  return allows_large_block && channels >= kLargeBlock ? large : usual;
}

}  // namespace foveal::cpu
