#pragma once

// Pooling is a fold: each output row starts at a constant, and each of its pairs updates it once.

#include "foveal/view.h"

namespace foveal::cpu {

enum class Fold {
  Maximum,
  Mean,
  GradientOfAllMaxima,
  FirstWinningTap,
  GradientOfWinningTap,
  WeightedGradient
};

/// Up to this many channels use a short vector: a whole one would reach into the next cache line.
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

}  // namespace foveal::cpu
