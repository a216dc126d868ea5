#pragma once

// The SIMD inner loops of im2sequence. Only these are compiled for each SIMD target; forward.cc and
// backward.cc schedule them.

#include <span>

#include "backends/cpu/prefetcher.h"
#include "backends/cpu/sequence/windows.h"
#include "core/elements.h"

namespace foveal::cpu {

/// Where a line starts in a plane of the image, and the part of it that is not padding.
struct LineSource {
  int64_t offset;
  Range inside;
};

/// `count` lines of `windows` elements, at listed offsets from `base`.
template <class T>
struct Lines {
  const T* base;
  const int64_t* offsets;
  int64_t count;
  int64_t windows;
};

/// One level of a loop nest of copies. Steps are in bytes.
struct CopyLoop {
  int64_t count;
  int64_t from_step;
  int64_t to_step;
};

/// The forward pass only moves elements, so T is an unsigned integer.
template <class T>
struct UnfoldLoops {
  /// The elements that a transpose holds in registers at once.
  int64_t register_tile;

  /// Copies the sources of `count` planes, with elements `step` apart, to lines `pitch` apart.
  void (*gather)(const T* planes, int64_t count, int64_t plane_stride,
                 std::span<const LineSource> sources, int64_t step, T* lines, int64_t pitch);
  /// to[w * window_size + k] = element w of line k. Calls the prefetcher once per register tile.
  void (*transpose)(const Lines<T>& lines, T* to, int64_t window_size, PacedPrefetcher& prefetcher);
  /// The same with non-temporal stores of whole cache lines. It reads whole vectors of each line.
  /// Null on targets that go without it.
  void (*stream_transposed)(const Lines<T>& lines, T* to, int64_t window_size,
                            Prefetcher prefetcher);
  /// Copies a run of at least two bytes in each iteration of a loop nest.
  void (*copy_runs)(CopyLoop outer, CopyLoop inner, const std::byte* from, std::byte* to,
                    int64_t bytes);
};

/// What one row of windows adds to a tile of the gradient.
template <class W>
struct FoldStrip {
  const backend::WindowGrid& grid;
  int64_t window_size;
  int64_t channels;
  Range rows;     ///< The kernel's rows that fall in the tile.
  Range windows;  ///< Those that cross the tile.
  Range pixels;   ///< The tile's columns that are in the image.
  W* sums;        ///< The first of them, in the first channel's row on which rows.first falls.
  int64_t row_step;
  int64_t plane_size;
  Prefetcher next;
};

/// Elements that the backward pass needs before its lines, for an overhang, and after them, for a
/// vector. 16 is the widest vector of floats.
inline constexpr int64_t kLineMargin = 16;

/// How far a kernel row's last line is shifted against its first, if the row's lines are added up
/// in registers, and otherwise 0. Lines then have that many zeros on either side.
inline int64_t overhang_of(const backend::WindowGrid& grid) {
  const int64_t overhang = (grid.kernel.width - 1) * grid.dilation.width;
  return grid.stride.width == 1 && overhang <= kLineMargin ? overhang : 0;
}

/// For the backward pass. `from` is the tile's first channel of the row's first window.
template <class T>
struct FoldLoops {
  using W = Wide<T>;

  void (*add_through_lines)(const FoldStrip<W>& strip, const T* from, const LineTile& tile,
                            W* lines);
  void (*add_by_rows)(const FoldStrip<W>& strip, const T* from);
  void (*store)(const W* sums, T* to, int64_t count, bool streaming);
};

/// The current SIMD target's UnfoldLoops or FoldLoops.
template <class Loops>
const Loops& sequence_loops();

}  // namespace foveal::cpu
