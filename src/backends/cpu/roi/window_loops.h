#pragma once

// The SIMD inner loops of position-sensitive pooling. No two bins of a box read the same plane, so
// there are no channels to share a vector. Instead, one vector is a "window" of adjacent pixels in
// a row, which usually holds all the columns of a bin. The map is then used where it lies.

#include "backends/cpu/roi/plane_sums.h"
#include "backends/shared/roi/bins.h"

namespace foveal::cpu {

inline constexpr int64_t kWindowBytes = 32;
template <class W>
inline constexpr int64_t kWindowPixels = kWindowBytes / sizeof(W);

/// It lies inside its row.
template <class W>
struct Window {
  W weights[kWindowPixels<W>];  ///< Zero for the pixels that are not in the bin.
  int32_t first;
  int32_t bin;  ///< The column of bins.
};

template <class W>
struct WindowPlan {
  Bins<W> bins;
  /// Of each box, from bin to bin.
  std::span<std::span<const Window<W>>> windows;
};

/// One row of bins of one pooled channel. Its planes are consecutive.
struct BinRow {
  int64_t channel;
  int64_t row;
};

template <class T>
struct WindowLoops {
  /// The rows of `x` are contiguous, and at least a window long. `out` is dense and contiguous.
  void (*pool)(const WindowPlan<Wide<T>>& plan, const ConstView& x, BinRow bins, int64_t first_box,
               int64_t end_box, const View& out);
  void (*spread)(const WindowPlan<Wide<T>>& plan, const ConstView& grad, BinRow bins,
                 const PlaneSums& sums);
};

/// Those of the current SIMD target.
template <class T>
WindowLoops<T> window_loops();

}  // namespace foveal::cpu
