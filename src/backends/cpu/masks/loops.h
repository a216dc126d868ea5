#pragma once

// The vector loops of resample.cc. Real is float or double.

#include "backends/shared/masks/taps.h"

namespace foveal::cpu {

/// Pixels per side of a tile: a multiple of any vector's bytes, whose rows and taps fit the L1
/// cache.
inline constexpr int64_t kMaskTileSide = 512;
/// Spare elements after each row of cells, for a whole vector that starts at its last one.
inline constexpr int64_t kCellSlack = 16;

/// The cells under a mask's window, with those outside the grid.
template <class Real>
struct Cells {
  MaskPatch patch;
  Real* values;

  int64_t pitch() const { return patch.columns.count + kCellSlack; }
  int64_t size() const { return patch.rows.count * pitch(); }
  /// From the patch's first column, in row `y` of the grid.
  Real* row(int64_t y) const { return values + (y - patch.rows.first) * pitch(); }
};

template <class Real>
struct MaskLoops {
  /// Copies `count` elements from each of `depth` planes.
  void (*pack)(const Real* from, int64_t from_pitch, Real* to, int64_t to_pitch, int64_t depth,
               int64_t count, bool streaming);
  /// to[x] = the sum over m of weights[m] * rows[m * pitch + x], in whole vectors up to `count`.
  void (*sum_rows)(const Real* rows, int64_t pitch, const Real* weights, int64_t depth, Real* to,
                   int64_t count);
  /// Writes one tile of a window, whose rows are `stride` apart. `tile.offset` is into `pixels`.
  void (*fill_tile)(const Cells<Real>& cells, const backend::MaskWindow& tile, Real threshold,
                    uint8_t* pixels, int64_t stride);
};

/// For the instruction set in use.
template <class Real>
MaskLoops<Real> mask_loops();

}  // namespace foveal::cpu
