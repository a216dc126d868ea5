#pragma once

// The SIMD inner loops of im2sequence. Only these are compiled for each SIMD target; forward.cc and
// backward.cc schedule them.

#include <span>
#include <tuple>

#include "backends/cpu/cache.h"
#include "backends/cpu/sequence/spread_prefetcher.h"
#include "backends/cpu/sequence/windows.h"
#include "core/elements.h"

namespace foveal::cpu {

/// Where a line starts in a plane of the image, and the part of it that is not padding.
struct LineSource {
  int64_t offset;
  Range inside;
};

/// Lines at listed offsets from a base. They are a transpose's rows, like EvenRows.
template <class T>
struct Lines {
  const T* base;
  const int64_t* offsets;

  const T* operator[](int64_t line) const { return base + offsets[line]; }

  Lines submatrix(int64_t line, int64_t column) const { return {base + column, offsets + line}; }
};

/// One level of a loop nest of copies. Steps are in bytes.
struct CopyLoop {
  int64_t count;
  int64_t from_step;
  int64_t to_step;
};

/// Loops over channels, and within those over kernel rows and windows in either order.
struct CopyNest {
  CopyLoop channels;
  CopyLoop outer;
  CopyLoop inner;
};

/// Calls copy(from, to) in each iteration of the nest.
template <class Copy>
[[gnu::always_inline]] inline void for_each_run(const CopyNest nest, const void* from, void* to,
                                                Prefetcher prefetcher, const Copy& copy) {
  const auto [channels, outer, inner] = nest;
  const int64_t steps = prefetcher.steps_for(channels.count);
  for (int64_t c = 0; c < channels.count; ++c) {
    prefetcher.step(steps);
    for (int64_t i = 0; i < outer.count; ++i) {
      auto* source =
          static_cast<const std::byte*>(from) + c * channels.from_step + i * outer.from_step;
      auto* target = static_cast<std::byte*>(to) + c * channels.to_step + i * outer.to_step;
      for (int64_t n = 0; n < inner.count; ++n)
        copy(source + n * inner.from_step, target + n * inner.to_step);
    }
  }
}

/// Windows that are transposed at a time: so few that their cache lines are completed while in the
/// L1 cache, and of floats, a whole cache line of each line.
inline constexpr int64_t kBlockWindows = 16;

/// The forward pass only moves elements, so T is an unsigned integer.
template <class T>
struct UnfoldLoops {
  /// Copies the sources of `count` planes, with elements `step` apart, to lines `pitch` apart.
  void (*gather)(const T* planes, int64_t count, int64_t plane_stride,
                 std::span<const LineSource> sources, int64_t step, T* lines, int64_t pitch);
  /// to[w * window_size + k] = element w of line k. Advances the prefetcher for each.
  void (*transpose)(Lines<T> lines, int64_t length, int64_t windows, T* to, int64_t window_size,
                    SpreadPrefetcher& prefetcher);
  /// The same with non-temporal stores of whole cache lines. It reads whole vectors of each line.
  /// Null on targets that go without it.
  void (*stream_transposed)(Lines<T> lines, int64_t length, int64_t windows, T* to,
                            int64_t window_size, Prefetcher prefetcher);
  /// Copies a run of at least two bytes in each iteration of the nest.
  void (*copy_bytes)(const CopyNest& nest, const void* from, void* to, int64_t bytes,
                     const Prefetcher& prefetcher);
  void (*zero_rows)(T* to, int64_t stride, int64_t count, int64_t length, bool streaming);
};

/// What one row of windows adds to a tile of the gradient.
template <class W>
struct FoldStrip {
  const WindowGrid& grid;
  int64_t window_size;
  int64_t channels;
  Range rows;     ///< The kernel's rows that fall in the tile.
  Range windows;  ///< Those that cross the tile.
  Range pixels;   ///< The tile's columns that are in the image.
  W* sums;        ///< The first of them, in the first channel's row on which rows.first falls.
  int64_t row_step;
  int64_t plane_size;
};

/// Elements that the backward pass needs before its lines, for an overhang, and after them, for a
/// vector. 16 is the widest vector of floats.
inline constexpr int64_t kLineMargin = 16;

/// How many neighbouring lines of a kernel row are added up in registers.
inline int64_t terms_of(const WindowGrid& grid) {
  if (grid.stride.width != 1) return 1;
  return std::min(grid.kernel.width, kLineMargin / grid.dilation.width + 1);
}

/// How far the last of them is shifted against the first. Lines have that many zeros on either
/// side.
inline int64_t overhang_of(const WindowGrid& grid) {
  return (terms_of(grid) - 1) * grid.dilation.width;
}

/// The time to write a sum out, in units of the time to transpose an element. A rough estimate.
inline constexpr int64_t kWriteWork = 4;

/// For the backward pass. `from` is the tile's first channel of the row's first window.
template <class T>
struct FoldLoops {
  using W = Wide<T>;

  /// Advances the prefetcher twice for each element: as it is transposed, and as it is added.
  void (*add_through_lines)(const FoldStrip<W>& strip, const T* from, const LineTile& tile,
                            W* lines, SpreadPrefetcher& prefetcher);
  void (*add_by_rows)(FoldStrip<W> strip, const T* from);
  /// Writes `count` runs of `length` sums. The `kept` sums after them move to the front, and the
  /// others become zero. Advances the prefetcher by kWriteWork for each sum that it writes.
  void (*write_sums)(W* sums, int64_t count, int64_t length, int64_t kept, T* to, int64_t to_stride,
                     bool streaming, SpreadPrefetcher& prefetcher);
};

using SequenceLoops = std::tuple<UnfoldLoops<uint8_t>, UnfoldLoops<uint16_t>, UnfoldLoops<uint32_t>,
                                 UnfoldLoops<uint64_t>, FoldLoops<float>, FoldLoops<double>,
                                 FoldLoops<Float16>, FoldLoops<BFloat16>>;

/// Those of the current SIMD target.
const SequenceLoops& sequence_loops();

}  // namespace foveal::cpu
