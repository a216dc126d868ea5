#pragma once

// Every pooling kernel is a fold: each output row starts at a constant, and is updated once for
// each of its pairs.

#include "backends/cpu/sparse/tiles.h"

namespace foveal::cpu {

enum class Fold {
  Maximum,
  Mean,
  GradientOfAllMaxima,
  FirstWinningTap,
  GradientOfWinningTap,
  WeightedGradient
};

/// Rows of up to this many channels use a short vector, since a whole one would reach into the next
/// cache line.
inline constexpr int64_t kShortRow = 4;

/// The dense matrices that a fold reads.
struct FoldInputs {
  DType dtype;
  int64_t channels;
  const void* x = nullptr;
  const void* y = nullptr;
  const void* grad = nullptr;
  const void* extra = nullptr;  ///< Of the compute type: winning taps, or one weight per row.
};

/// Output rows of the compute type, padded to `width`, in a whole number of cache lines.
struct FoldTile {
  void* data;
  int32_t* pair_counts;  ///< Work space, one per row.
  int64_t first;
  int64_t rows;
  int64_t width;
};

void fold_tile(Fold fold, const FoldInputs& inputs, const FoldTile& tile, TapCursors& cursors);

}  // namespace foveal::cpu
