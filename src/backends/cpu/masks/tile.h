#pragma once

#include "backends/shared/masks/taps.h"

namespace foveal::cpu {

/// Pixels per side of a tile, a multiple of any vector's bytes. Its lines should last in the L1 or
/// L2 cache from one strip to the next, and each tile works out its taps again.
inline constexpr int64_t kMaskTileSide = 256;
/// Elements after each row of a patch, for a whole vector that starts at its last cell.
inline constexpr int64_t kPatchSlack = 16;

/// Real is the arithmetic type, and the arrays are dense.
template <class Real>
struct MaskTile {
  MaskPatch patch;
  backend::MaskWindow part;
  int64_t stride;  ///< Between rows of `pixels`.
  uint8_t* pixels;
  const Real* planes;
  const Real* weights;  ///< One for each plane.
  int64_t depth;
  Size2d grid;
  Real threshold;
  Real* cells;  ///< Scratch for the patch.

  int64_t pitch() const { return patch.columns.count + kPatchSlack; }
};

}  // namespace foveal::cpu
