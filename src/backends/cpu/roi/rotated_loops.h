#pragma once

// The SIMD inner loops of rotated RoIAlign. rotated.h has the method.

#include "backends/cpu/roi/loops.h"
#include "backends/shared/roi/rotated_grid.h"

namespace foveal::cpu {

/// The most samples that are located at once, and the most that locate() writes after them.
inline constexpr int64_t kMaxLocated = 1024;
inline constexpr int64_t kSpareSamples = 16;

/// The four pixels around a sample. A pixel of weight zero would turn Inf into NaN, so in its place
/// its neighbour is listed twice.
struct Neighbours {
  int32_t rows[2];  ///< -1 for a sample that is off the map.
  int32_t columns[2];
};

/// The samples of consecutive bins.
template <class W>
struct Samples {
  /// `count` bins, from `first` on.
  Samples slice(int64_t first, int64_t count) const {
    return {neighbours + first * per_bin, weights + 4 * first * per_bin, count, per_bin};
  }

  Neighbours* neighbours;
  W* weights;  ///< [samples][row][column]
  int64_t bins;
  int64_t per_bin;
};

template <class T>
struct SampleLoops {
  using W = Wide<T>;

  /// Lists the samples of a patch. No pixel lies outside `area`, which is not empty.
  void (*locate)(const RotatedGrid& grid, const Footprint& area, const Patch& patch,
                 Neighbours* neighbours, W* weights);
  /// Writes `sums`, [bins][channels], and up to a default block after them.
  void (*pool_in_place)(const Samples<W>& samples, const InterleavedMap<T>& map, W* sums);
  void (*store_rows)(const W* from, int64_t from_stride, T* to, int64_t to_stride, int64_t count,
                     int64_t length, bool streaming);
  /// Writes `sums`, [bins][block]. Prefetches `steps` per bin.
  void (*pool_from_ring)(const Samples<W>& samples, Ring<W> ring, W* sums, Prefetcher& prefetcher,
                         int64_t steps);
  /// Adds `grad`, [bins][block], to those rows of the ring that are from `top` to before `bottom`.
  template <class Sum>
  using Scatter = void(const Samples<W>& samples, const W* grad, Ring<Sum> ring, int64_t top,
                       int64_t bottom, Prefetcher& prefetcher, int64_t steps);
  Scatter<W>* scatter_to_ring;
  Scatter<double>* scatter_to_doubles;
};

using AllSampleLoops = ByTypeAndBlock<SampleLoops>;

/// Those of the current SIMD target.
const AllSampleLoops& all_sample_loops();

/// For the block of a BlockLoops.
template <class T>
const SampleLoops<T>& sample_loops(int64_t block) {
  const auto& [small, usual, large] = std::get<ByBlock<SampleLoops<T>>>(all_sample_loops());
  if (block == kSmallBlock) return small;
  return block == kDefaultBlock ? usual : large;
}

}  // namespace foveal::cpu
