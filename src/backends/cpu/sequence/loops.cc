#include "backends/cpu/sequence/loops.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sequence/loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void gather(const T* planes, int64_t count, int64_t plane_stride,
            std::span<const LineSource> sources, int64_t step, T* lines, int64_t pitch) {
  const int64_t plane_pitch = std::ssize(sources) * pitch;
  for (const auto [offset, inside] : sources) {
    const T* from = planes + offset;
    T* to = lines + inside.first;
    for (int64_t c = 0; c < count; ++c, from += plane_stride, to += plane_pitch)
      copy_spaced(from, step, to, inside.size());
    lines += pitch;
  }
}

/// transpose() of a band: a register tile's height of rows, from `top` on, and at least its width
/// of columns. These loops are bound by their instruction count, so rows are located only once.
template <class Rows, class To>
HWY_INLINE void transpose_rows(const Rows from, int64_t top, int64_t columns, To* to,
                               int64_t to_stride) {
  using D = TileTag<To>;
  constexpr int kWidth = kTileWidth<D>;
  decltype(from[0]) rows[kLanes<D>];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<D>; ++i) rows[i] = from[top + i];
  const auto transpose_tile = [&](int64_t left, To * target) HWY_ATTR
      __attribute__((always_inline)) {
    hn::Vec<D> tile[kWidth];
    load_columns(
        D(), [&](int i) HWY_ATTR { return load_lanes(TileRowTag<D>(), rows[i] + left); }, tile);
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) store_lanes(tile[i], D(), target + i * to_stride);
  };
  const int64_t last = columns - kWidth;
  To* target = to + top;
  for (int64_t left = 0; left < last; left += kWidth, target += kWidth * to_stride)
    transpose_tile(left, target);
  transpose_tile(last, to + top + last * to_stride);
}

/// transpose(), which calls prefetch(elements) before each band.
template <class Rows, class To, class Prefetch>
HWY_INLINE void transpose_bands(const Rows from, int64_t rows, int64_t columns, To* to,
                                int64_t to_stride, const Prefetch& prefetch) {
  constexpr int64_t kHeight = kLanes<TileTag<To>>;
  if (kIsFallbackTarget || rows < kHeight || columns < kTileWidth<TileTag<To>>) {
    prefetch(rows * columns);
    return transpose(from, rows, columns, to, to_stride);
  }
  for (int64_t top = 0; top < rows; top += kHeight) {
    prefetch(std::min(kHeight, rows - top) * columns);
    transpose_rows(from, std::min(top, rows - kHeight), columns, to, to_stride);
  }
}

template <class T>
void transpose_lines(const Lines<T> lines, int64_t length, int64_t windows, T* to,
                     int64_t window_size, SpreadPrefetcher& prefetcher) {
  for (int64_t window = 0, count = 0; window < windows; window += count) {
    count = windows - window < 2 * kBlockWindows ? windows - window : kBlockWindows;
    transpose_bands(lines.submatrix(0, window), length, count, to + window * window_size,
                    window_size, [&](int64_t elements) HWY_ATTR { prefetcher.advance(elements); });
  }
}

/// Stores straight from registers, so that the stores drain during the shuffles.
template <class T>
void stream_transposed(const Lines<T> lines, int64_t length, int64_t windows, T* to,
                       int64_t window_size, Prefetcher prefetcher) {
  using D = TileTag<T>;
  constexpr int64_t kHeight = kLanes<D>;
  constexpr int kWidth = kTileWidth<D>;
  constexpr int64_t kTiles = kCacheLine / sizeof(T) / kHeight;  // Register tiles per cache line.
  const D d;
  const int64_t steps =
      prefetcher.steps_for(ceil_div(windows, kWidth) * (length / (kTiles * kHeight)));
  for (int64_t window = 0; window < windows; window += kWidth) {
    for (int64_t k = 0; k < length; k += kTiles * kHeight) {
      prefetcher.step(steps);
      hn::Vec<D> tiles[kTiles][kWidth];
#pragma GCC unroll 4
      for (int64_t t = 0; t < kTiles; ++t) {
        const auto row = [&](int i) HWY_ATTR {
          return LoadU(TileRowTag<D>(), lines[k + t * kHeight + i] + window);
        };
        load_columns(d, row, tiles[t]);
      }
      T* target = to + window * window_size + k;
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i, target += window_size) {
        if (window + i >= windows) break;
        for (int64_t t = 0; t < kTiles; ++t) Stream(tiles[t][i], d, target + t * kHeight);
      }
    }
  }
}

template <int64_t kBytes>
HWY_INLINE void copy_chunk(const std::byte* from, std::byte* to) {
  if constexpr (kBytes <= 16) {
    std::memcpy(to, from, kBytes);
  } else {
    const hn::CappedTag<uint8_t, kBytes> d;
    StoreU(LoadU(d, reinterpret_cast<const uint8_t*>(from)), d, reinterpret_cast<uint8_t*>(to));
  }
}

constexpr int64_t kMaxChunkBytes = std::max<int64_t>(kLanes<Tag<uint8_t>>, 16);

/// Copies in the largest chunks that fit in a run. The last chunk overlaps the one before it.
template <int64_t kBytes = kMaxChunkBytes>
HWY_NOINLINE void copy_bytes(const CopyNest& nest, const void* from, void* to, int64_t bytes,
                             const Prefetcher& prefetcher) {
  if constexpr (kBytes > 2) {
    if (bytes < kBytes) return copy_bytes<kBytes / 2>(nest, from, to, bytes, prefetcher);
  }
  const int64_t last = bytes - kBytes;
  for_each_run(nest, from, to, prefetcher,
               [&](const std::byte* source, std::byte* target) HWY_ATTR {
                 if constexpr (kBytes == kMaxChunkBytes) {
                   for (int64_t at = 0; at < last; at += kBytes)
                     copy_chunk<kBytes>(source + at, target + at);
                 } else if (last > 0) {
                   copy_chunk<kBytes>(source, target);
                 }
                 copy_chunk<kBytes>(source + last, target + last);
               });
}

template <class T>
constexpr UnfoldLoops<T> unfold_loops() {
  UnfoldLoops<T> loops{gather<T>, transpose_lines<T>, nullptr, copy_bytes<>, zero_rows<T>};
  if constexpr (!kIsFallbackTarget && kLanes<Tag<T>> != 1)
    loops.stream_transposed = stream_transposed<T>;
  return loops;
}

/// to[i * step] += from[i]
template <class T>
HWY_INLINE void add_run(const T* from, Wide<T>* to, int64_t step, int64_t count) {
  const Tag<Wide<T>> d;
  if (step != 1) {
    for (int64_t i = 0; i < count; ++i) to[i * step] += convert<Wide<T>>(from[i]);
    return;
  }
  write_run(d, to, count, false, [&](int64_t i, int64_t n) HWY_ATTR {
    return Add(load_up_to(d, to + i, n), load_up_to(d, from + i, n));
  });
}

/// The same for a line, past whose end a vector may be read.
template <class W>
HWY_INLINE void add_line(const W* from, W* to, int64_t step, int64_t count) {
#if HWY_TARGET != HWY_SCALAR
  if (step == 2) {
    const Tag<W> d;
    const auto twice = IndicesFromVec(d, hn::ShiftRight<1>(Iota(hn::RebindToSigned<Tag<W>>(), 0)));
    return write_run(d, to, 2 * count - 1, false, [&](int64_t i, int64_t n) HWY_ATTR {
      const auto sum = load_up_to(d, to + i, n);
      return OddEven(sum, Add(sum, TableLookupLanes(LoadU(d, from + i / 2), twice)));
    });
  }
#endif
  add_run(from, to, step, count);
}

/// The same for a row of a kernel, which often fills half a vector or more, but not a whole one.
template <class T>
HWY_INLINE void add_kernel_row(const T* from, Wide<T>* to, int64_t step, int64_t count) {
  using Half = hn::CappedTag<Wide<T>, (kLanes<Tag<Wide<T>>> + 1) / 2>;
  const int64_t last = count - kLanes<Half>;
  if (kIsFallbackTarget || step != 1 || last < 0 || last >= kLanes<Half>)
    return add_run(from, to, step, count);
  // The halves overlap, so both are loaded before either is stored.
  const Half d;
  const auto upper = Add(LoadU(d, to + last), load_lanes(d, from + last));
  StoreU(Add(LoadU(d, to), load_lanes(d, from)), d, to);
  StoreU(upper, d, to + last);
}

/// to[i] += the sum of element i of `terms` runs, which start `distance` apart.
template <class W>
HWY_INLINE void add_runs(const W* from, int64_t terms, int64_t distance, W* to, int64_t count) {
  const Tag<W> d;
  write_run(d, to, count, false, [&](int64_t i, int64_t n) HWY_ATTR {
    auto sum = LoadU(d, from + i);
    for (int64_t term = 1; term < terms; ++term)
      sum = Add(sum, LoadU(d, from + i + term * distance));
    return Add(load_up_to(d, to + i, n), sum);
  });
}

/// Adds the lines of some windows and channels to the strip's sums.
template <class W>
HWY_NOINLINE void add_lines(const FoldStrip<W>& strip, Range windows, Range channels,
                            const W* HWY_RESTRICT lines, int64_t pitch,
                            SpreadPrefetcher& prefetcher) {
  const WindowGrid& grid = strip.grid;
  const int64_t channel_pitch = grid.kernel.height * grid.kernel.width * pitch;
  const int64_t step = grid.stride.width;
  const int64_t plane_size = strip.plane_size;
  const int64_t most_terms = terms_of(grid);
  const int64_t distance = pitch - grid.dilation.width;
  for (int64_t j = 0; j < grid.kernel.width; j += most_terms) {
    const int64_t terms = std::min(most_terms, grid.kernel.width - j);
    const int64_t overhang = (terms - 1) * grid.dilation.width;
    const int64_t x = x_of(grid, windows.first, j);
    const Range inside = indices_within(x, step, strip.pixels, {0, windows.size() + overhang});
    if (inside.size() == 0) continue;
    for (int64_t i = strip.rows.first; i < strip.rows.end; ++i) {
      const W* line = lines + (i * grid.kernel.width + j) * pitch + inside.first;
      W* to = strip.sums + channels.first * plane_size + (i - strip.rows.first) * strip.row_step +
              (x + inside.first * step - strip.pixels.first);
      // Channels innermost: a load that overlaps a store just before it would stall.
      for (int64_t c = 0; c < channels.size(); ++c, line += channel_pitch, to += plane_size) {
        prefetcher.advance(terms * windows.size());
        if (!kIsFallbackTarget && terms == 3) {
          add_runs(line, 3, distance, to, inside.size());
        } else if (terms > 1) {
          add_runs(line, terms, distance, to, inside.size());
        } else {
          add_line(line, to, step, inside.size());
        }
      }
    }
  }
}

template <class T>
void add_through_lines(const FoldStrip<Wide<T>>& strip, const T* from, const LineTile& tile,
                       Wide<T>* lines, SpreadPrefetcher& prefetcher) {
  const Size2d kernel = strip.grid.kernel;
  const int64_t area = kernel.height * kernel.width;
  const int64_t overhang = overhang_of(strip.grid);
  const int64_t needed = strip.rows.size() * kernel.width;  // Lines per channel.
  // Nearly equal parts, so that the last is not a sliver.
  const int64_t parts = ceil_div(strip.windows.size(), tile.windows);
  const int64_t part = std::min(round_up(ceil_div(strip.windows.size(), parts), 16), tile.windows);

  for (int64_t column = strip.windows.first; column < strip.windows.end; column += part) {
    const Range windows{column, std::min(column + part, strip.windows.end)};
    if (overhang > 0) {
      // The zeros after one line are also those before the next.
      const int64_t gap = tile.pitch - windows.size();
      std::fill_n(lines - overhang, overhang, Wide<T>{0});
      zero_rows(lines + windows.size(), tile.pitch, tile.channels * area, gap, false);
    }
    for (int64_t channel = 0; channel < strip.channels; channel += tile.channels) {
      const Range channels{channel, std::min(channel + tile.channels, strip.channels)};
      const auto transpose_part = [&](int64_t first, int64_t count) HWY_ATTR {
        const T* source = from + column * strip.window_size + channel * area + first;
        transpose_bands(EvenRows<T>{source, strip.window_size}, windows.size(), count,
                        lines + first * tile.pitch, tile.pitch,
                        [&](int64_t elements) HWY_ATTR { prefetcher.advance(elements); });
      };
      // Kernel rows outside the tile are skipped if that saves a register tile per channel.
      if (area - needed < 16) {
        transpose_part(0, channels.size() * area);
      } else {
        for (int64_t c = 0; c < channels.size(); ++c)
          transpose_part(c * area + strip.rows.first * kernel.width, needed);
      }
      add_lines(strip, windows, channels, lines, tile.pitch, prefetcher);
    }
  }
}

template <class T>
void add_by_rows(const FoldStrip<Wide<T>> strip, const T* windows) {
  const Size2d kernel = strip.grid.kernel;
  const int64_t step = strip.grid.dilation.width;
  for (int64_t column = strip.windows.first; column < strip.windows.end; ++column) {
    const Range inside =
        indices_within(x_of(strip.grid, column, 0), step, strip.pixels, {0, kernel.width});
    if (inside.size() == 0) continue;
    const int64_t left = x_of(strip.grid, column, inside.first) - strip.pixels.first;
    for (int64_t c = 0; c < strip.channels; ++c) {
      const T* from = windows + column * strip.window_size +
                      (c * kernel.height + strip.rows.first) * kernel.width + inside.first;
      Wide<T>* to = strip.sums + c * strip.plane_size + left;
      for (int64_t i = 0; i < strip.rows.size(); ++i) {
        add_kernel_row(from + i * kernel.width, to + i * strip.row_step, step, inside.size());
      }
    }
  }
}

template <class T>
void write_sums(Wide<T>* sums, int64_t count, int64_t length, int64_t kept, T* to,
                int64_t to_stride, bool streaming, SpreadPrefetcher& prefetcher) {
  const Tag<Wide<T>> d;
  // Pieces that end on the result's cache lines, with a little prefetching between them.
  constexpr int64_t kPieceBytes = 8 * kCacheLine;
  for (int64_t i = 0; i < count; ++i, to += to_stride) {
    for (int64_t at = 0, piece = 0; at < length; at += piece) {
      const auto skew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(to + at) % kCacheLine);
      piece = std::min<int64_t>((kPieceBytes - skew) / sizeof(T), length - at);
      prefetcher.advance(kWriteWork * piece);
      copy_run(sums + i * length + at, to + at, piece, streaming);
    }
  }
  const int64_t written = count * length;
  write_run(d, sums, kept, false,
            [&](int64_t i, int64_t n) HWY_ATTR { return load_up_to(d, sums + written + i, n); });
  zero_run(sums + kept, written);
}

template <class T>
constexpr FoldLoops<T> kFoldLoops{add_through_lines<T>, add_by_rows<T>, write_sums<T>};

constexpr SequenceLoops kLoops{unfold_loops<uint8_t>(),  unfold_loops<uint16_t>(),
                               unfold_loops<uint32_t>(), unfold_loops<uint64_t>(),
                               kFoldLoops<float>,        kFoldLoops<double>,
                               kFoldLoops<Float16>,      kFoldLoops<BFloat16>};

}  // namespace

const SequenceLoops* sequence_loops_of_target() { return &kLoops; }

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(sequence_loops_of_target);

const SequenceLoops& sequence_loops() { return *HWY_DYNAMIC_DISPATCH(sequence_loops_of_target)(); }

}  // namespace foveal::cpu
#endif
