#pragma once

// The SIMD inner loops of roi_pool.cc. Vectors run along a block of channels.

#include "backends/shared/roi/bins.h"

namespace foveal::cpu {

/// A copy of a part of the map, as [blocks][rows][columns][block].
template <class W>
struct Tile {
  W* data;
  Footprint area;
  int64_t block_stride;

  int64_t width() const { return area.right - area.left; }
  /// Add a column of the map to get the index of a pixel.
  int64_t row(int64_t y) const { return (y - area.top) * width() - area.left; }
};

/// Where roi_pool's results go. Both arrays have these strides.
template <class W>
struct Maxima {
  W* values;
  int32_t* argmax;  ///< May be null.
  int64_t block_stride;
  int64_t bin_stride;
  int64_t map_width;
};

/// `pooled` and `grad` are [bins][block].
template <class W>
struct BinLoops {
  void (*max_pixels)(const BoxBins<W>& bins, const Tile<W>& map, int64_t blocks,
                     const Maxima<W>& out);
  /// RoIAlign's maxima, of one block.
  void (*pool)(Pooling pooling, const BoxBins<W>& bins, const Tile<W>& map, W* pooled);
  /// Adds its gradient to `sums`, which is laid out like `map`.
  void (*spread)(Pooling pooling, const BoxBins<W>& bins, const Tile<W>& map, const W* grad,
                 W* sums);
};

/// Those of the current SIMD target, for a small or a default block.
template <class W>
BinLoops<W> bin_loops(int64_t block);

}  // namespace foveal::cpu
