#include "backends/cpu/prefetcher.h"
#include "backends/cpu/sequence/windows.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sequence/forward.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using backend::WindowGrid;

constexpr int64_t kGroupWindows = 16;
constexpr int64_t kTileWindows = 128;
constexpr int64_t kTileBytes = 24 << 10;
constexpr int64_t kMostPrefetchedBytes = 256 << 10;

/// Some channels of one row of windows.
template <class T>
struct Strip {
  const WindowGrid& grid;
  const WindowGrid::Image& image;
  int64_t row;
  int64_t channels;
  const T* from;  // The first channel's plane.
  int64_t channel_stride;
  int64_t row_stride;
  T* to;  // The first channel of the first window.
  int64_t window_size;
  bool streaming;
};

/// For where `count` windows from `column` on will be written, which may be in the next strip.
/// Unless they are small, the hardware does not foresee the order of their stores.
template <class T>
Prefetcher output_of(const Strip<T>& strip, int64_t column, int64_t count) {
  const int64_t length = strip.channels * strip.grid.kernel.height * strip.grid.kernel.width;
  const int64_t bytes = length * sizeof(T);
  if (bytes <= 2 * kCacheLine || bytes * count > kMostPrefetchedBytes) return {};
  return {strip.to + column * strip.window_size, length, strip.window_size, count};
}

/// transpose(), straight from registers to whole cache lines, so that the stores drain during the
/// shuffles. It reads whole vectors of each line.
template <class T>
HWY_NOINLINE void stream_transposed(const ListedRows<T> lines, int64_t length, int64_t count, T* to,
                                    int64_t window_size, Prefetcher ahead) {
  using D = TileTag<T>;
  constexpr int64_t kHeight = kLanes<D>;
  constexpr int kWidth = kTileWidth<D>;
  constexpr int64_t kTiles = kCacheLine / sizeof(T) / kHeight;  // Those that complete a cache line.
  const D d;
  const int64_t steps = ahead.steps_for(ceil_div(count, kWidth) * (length / (kTiles * kHeight)));
  for (int64_t window = 0; window < count; window += kWidth) {
    for (int64_t k = 0; k < length; k += kTiles * kHeight) {
      ahead.step(steps);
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
        if (window + i >= count) break;
        for (int64_t t = 0; t < kTiles; ++t) Stream(tiles[t][i], d, target + t * kHeight);
      }
    }
  }
}

/// Cuts strips through a tile of lines. At stride 1, the elements of a kernel row share one line,
/// each starting a little further along it.
template <class T>
class LineCutter {
 public:
  LineCutter(const WindowGrid& grid, const ConstView& x, const LineTile& tile, int workers,
             Scratch& scratch)
      : tile_(tile), area_(grid.kernel.height * grid.kernel.width) {
    const int64_t overhang = (grid.kernel.width - 1) * grid.dilation.width;
    const bool shares =
        grid.stride.width == 1 && overhang <= (grid.kernel.width - 1) * tile.windows;
    sharing_ = shares ? grid.kernel.width : 1;
    overhang_ = shares ? overhang : 0;
    pitch_ = tile.pitch + round_up(overhang_, tile.windows < 16 ? 1 : 16);
    offsets_ = scratch.take<int64_t>(tile.channels * area_);
    for (int64_t k = 0; k < tile.channels * area_; ++k) {
      offsets_[k] = k / sharing_ * pitch_ + k % sharing_ * grid.dilation.width;
    }
    image_offsets_ = offsets_in_image(grid, x, scratch);
    room_ = round_up(tile.channels * area_ / sharing_ * pitch_ + 16, 64);
    lines_ = scratch.take<T>(workers * room_);
    sources_ = scratch.take<Source>(workers * round_up(area_, 8));
  }

  void cut(const Strip<T>& strip, int worker) const {
    T* lines = lines_ + worker * room_;
    const std::span sources(sources_ + worker * round_up(area_, 8), area_ / sharing_);
    for (int64_t column = 0; column < strip.image.windows.width; column += tile_.windows) {
      const int64_t count = std::min(tile_.windows, strip.image.windows.width - column);
      locate(strip, column, count + overhang_, sources, lines);
      // Lines without padding are read where they lie. Streaming goes through all of a tile's lines
      // side by side, which in the image may share one set of the cache.
      const auto is_whole = [&](const Source& source)
                                HWY_ATTR { return source.inside.size() == count + overhang_; };
      const bool in_place = image_offsets_ != nullptr && !strip.streaming &&
                            std::all_of(sources.begin(), sources.end(), is_whole);
      PacedPrefetcher ahead(
          output_of(strip, column + count, count),
          count * strip.channels * area_ / (kLanes<TileTag<T>> * kTileWidth<TileTag<T>>));
      for (int64_t channel = 0; channel < strip.channels; channel += tile_.channels) {
        const int64_t depth = std::min(tile_.channels, strip.channels - channel);
        ListedRows<T> rows{lines, offsets_};
        if (in_place) {
          rows = {strip.from + channel * strip.channel_stride + sources[0].offset, image_offsets_};
        } else {
          gather(strip, channel, depth, sources, lines);
        }
        const int64_t length = depth * area_;
        T* to = strip.to + column * strip.window_size + channel * area_;
        const auto bytes =
            reinterpret_cast<uintptr_t>(to) | length * sizeof(T) | strip.window_size * sizeof(T);
        if (strip.streaming && bytes % kCacheLine == 0 && kTileWidth<TileTag<T>> != 1) {
          stream_transposed<T>(rows, length, count, to, strip.window_size,
                               next_tile(strip, channel + depth));
        } else {
          transpose(rows, length, count, to, strip.window_size, ahead);
        }
      }
    }
  }

 private:
  /// Where a line starts in a plane, and the part of it that is not padding.
  struct Source {
    int64_t offset;
    Range inside;
  };

  /// Of each of a tile's kernel elements. Null if no line can be read in place.
  int64_t* offsets_in_image(const WindowGrid& grid, const ConstView& x, Scratch& scratch) const {
    const Size2d last{(grid.kernel.height - 1) * grid.dilation.height,
                      (grid.kernel.width - 1) * grid.dilation.width};
    if (grid.stride.width != 1 || last.height >= x.shape[2] || last.width >= x.shape[3])
      return nullptr;
    int64_t* const offsets = scratch.take<int64_t>(tile_.channels * area_);
    for (int64_t c = 0, k = 0; c < tile_.channels; ++c) {
      for (int64_t y = 0; y <= last.height; y += grid.dilation.height) {
        for (int64_t column = 0; column <= last.width; column += grid.dilation.width)
          offsets[k++] = offset_of(x, 0, c, y, column);
      }
    }
    return offsets;
  }

  /// Padding is the same in every channel, so it is written here, once.
  void locate(const Strip<T>& strip, int64_t column, int64_t length, std::span<Source> sources,
              T* lines) const {
    const WindowGrid& grid = strip.grid;
    const int64_t step = grid.stride.width;
    const int64_t depth = std::min(tile_.channels, strip.channels);
    for (int64_t i = 0, line = 0; i < grid.kernel.height; ++i) {
      const int64_t y = y_of(grid, strip.row, i);
      for (int64_t j = 0; j < grid.kernel.width; j += sharing_, ++line) {
        const int64_t x = x_of(grid, column, j);
        const Range inside = hits(x, step, {0, strip.image.size.width}, {0, length});
        const bool is_read = y >= 0 && y < strip.image.size.height && inside.size() > 0;
        sources[line] =
            is_read ? Source{y * strip.row_stride + x + inside.first * step, inside} : Source{};
        if (sources[line].inside.size() == length) continue;
        for (int64_t c = 0; c < depth; ++c)
          zero_run(lines + (c * std::ssize(sources) + line) * pitch_, pitch_);
      }
    }
  }

  void gather(const Strip<T>& strip, int64_t channel, int64_t depth,
              std::span<const Source> sources, T* line) const {
    const int64_t step = strip.grid.stride.width;
    const int64_t pitch = pitch_;
    for (int64_t c = channel; c < channel + depth; ++c) {
      const T* plane = strip.from + c * strip.channel_stride;
      for (const auto [offset, inside] : sources) {
        T* to = std::exchange(line, line + pitch) + inside.first;
        copy_spaced(plane + offset, step, to, inside.size());
      }
    }
  }

  /// The image rows that the tile at `channel`, or else the next strip's first, is first to read.
  Prefetcher next_tile(const Strip<T>& strip, int64_t channel) const {
    const WindowGrid& grid = strip.grid;
    if (strip.image.windows.width > tile_.windows || strip.row_stride <= 0) return {};
    const bool wraps = channel == strip.channels;
    const int64_t end = y_of(grid, strip.row + (wraps ? 1 : 0), grid.kernel.height - 1) + 1;
    const int64_t fresh = strip.image.windows.height == 1
                              ? grid.kernel.height
                              : std::min(grid.stride.height, grid.kernel.height);
    if (end < fresh || end > strip.image.size.height) return {};
    return {
        strip.from + (wraps ? 0 : channel) * strip.channel_stride +
            (end - fresh) * strip.row_stride,
        (fresh - 1) * std::min(strip.row_stride, strip.image.size.width) + strip.image.size.width,
        strip.channel_stride, tile_.channels};
  }

  LineTile tile_;
  int64_t area_;
  int64_t sharing_;   // Kernel elements a line.
  int64_t overhang_;  // How much longer that makes a line.
  int64_t pitch_;
  int64_t room_;
  int64_t* offsets_;  // Of each of a tile's kernel elements, in the lines.
  int64_t* image_offsets_;
  T* lines_;
  Source* sources_;
};

/// One level of a nest of copies.
struct Repeat {
  int64_t count;
  int64_t from_step;
  int64_t to_step;
};

template <class T, class Copy>
HWY_INLINE void repeat(const Repeat outer, const Repeat inner, const T* from, T* to,
                       const Copy& copy) {
  for (int64_t i = 0; i < outer.count; ++i) {
    const T* source = from + i * outer.from_step;
    T* target = to + i * outer.to_step;
    for (int64_t n = 0; n < inner.count; ++n)
      copy(source + n * inner.from_step, target + n * inner.to_step);
  }
}

/// Copies runs of one length, each of which `Chunk` fits into at least once.
template <class Chunk, class T>
HWY_INLINE void copy_runs_by(const Repeat outer, const Repeat inner, const T* from, T* to,
                             int64_t length) {
  const Chunk d;
  const int64_t last = length - kLanes<Chunk>;
  if (last == 0) {
    return repeat(outer, inner, from, to, [&](const T* source, T* target) HWY_ATTR {
      StoreU(LoadU(d, source), d, target);
    });
  }
  repeat(outer, inner, from, to, [&](const T* source, T* target) HWY_ATTR {
    for (int64_t i = 0; i < last; i += kLanes<Chunk>) StoreU(LoadU(d, source + i), d, target + i);
    StoreU(LoadU(d, source + last), d, target + last);
  });
}

/// The same for any runs, whose source elements are `spacing` apart.
template <class T>
HWY_NOINLINE void copy_runs(const Repeat outer, const Repeat inner, const T* from, int64_t spacing,
                            T* to, int64_t length) {
  if (spacing != 1 || length < 2) {
    repeat(outer, inner, from, to, [&](const T* source, T* target) HWY_ATTR {
      for (int64_t i = 0; i < length; ++i) target[i] = source[i * spacing];
    });
  } else if (length >= kLanes<Tag<T>>) {
    copy_runs_by<Tag<T>>(outer, inner, from, to, length);
  } else if (length >= 16) {
    copy_runs_by<hn::CappedTag<T, 16>>(outer, inner, from, to, length);
  } else if (length >= 8) {
    copy_runs_by<hn::CappedTag<T, 8>>(outer, inner, from, to, length);
  } else if (length >= 4) {
    copy_runs_by<hn::CappedTag<T, 4>>(outer, inner, from, to, length);
  } else {
    copy_runs_by<hn::CappedTag<T, 2>>(outer, inner, from, to, length);
  }
}

template <class T>
void cut_by_rows(const Strip<T>& strip) {
  const WindowGrid& grid = strip.grid;
  const auto [height, width] = grid.kernel;
  const Size2d size = strip.image.size;
  const Range rows =
      hits(y_of(grid, strip.row, 0), grid.dilation.height, {0, size.height}, {0, height});
  const int64_t step = grid.dilation.width;
  const Range inner = hits(-grid.padding.width, grid.stride.width,
                           {0, size.width - (width - 1) * step}, {0, strip.image.windows.width});

  // Windows without padding at their sides go in groups, so that image rows are read in order.
  for (int64_t column = 0, group = 1; column < strip.image.windows.width; column += group) {
    const bool is_inner = column >= inner.first && column < inner.end;
    group = is_inner ? std::min(kGroupWindows, inner.end - column) : 1;
    T* windows = strip.to + column * strip.window_size;
    for (int64_t n = 0; n < group && (!is_inner || rows.size() < height); ++n) {
      zero_run(windows + n * strip.window_size, strip.channels * height * width);
    }
    const Range columns = hits(x_of(grid, column, 0), step, {0, size.width}, {0, width});
    if (columns.size() == 0 || rows.size() == 0) continue;
    const T* from = strip.from + y_of(grid, strip.row, rows.first) * strip.row_stride +
                    x_of(grid, column, columns.first);
    const Repeat down{rows.size(), grid.dilation.height * strip.row_stride, width};
    const Repeat across{group, grid.stride.width, strip.window_size};
    const bool has_short_rows = width * int64_t{sizeof(T)} < kCacheLine;
    Prefetcher ahead = has_short_rows ? output_of(strip, column + group, group) : Prefetcher();
    const int64_t steps = ahead.steps_for(strip.channels);
    for (int64_t c = 0; c < strip.channels; ++c) {
      ahead.step(steps);
      copy_runs(group > 1 ? down : across, group > 1 ? across : down,
                from + c * strip.channel_stride, step,
                windows + (c * height + rows.first) * width + columns.first, columns.size());
    }
  }
}

/// `x` has adjacent columns, and `out` is contiguous.
template <class T>
void cut(const Context& context, const WindowGrid& grid, const ConstView& x, const View& out) {
  const int64_t area = grid.kernel.height * grid.kernel.width;
  const int64_t bytes = out.size() * sizeof(T);
  const bool by_rows = goes_by_rows(grid, sizeof(T));
  const LineTile tile(grid, x.shape[1], sizeof(T), kTileWindows, kTileBytes, kCacheLine);

  Scratch scratch(context);
  const std::span<int64_t> row_starts = scratch.take_span<int64_t>(x.shape[0] + 1);
  row_starts[0] = 0;
  for (int64_t n = 0; n < x.shape[0]; ++n)
    row_starts[n + 1] = row_starts[n] + grid.images[n].windows.height;
  const int64_t tiles = ceil_div(x.shape[1], tile.channels);
  const int workers = workers_for(context, row_starts.back() * tiles, 2 * bytes);
  // Rows of windows are split by channels only where there are few of them.
  const int64_t wanted_parts = workers == 1 ? 1 : ceil_div(4 * workers, row_starts.back());
  const int64_t part_channels = ceil_div(tiles, wanted_parts) * tile.channels;
  const int64_t parts = ceil_div(x.shape[1], part_channels);
  std::optional<LineCutter<T>> cutter;
  if (!by_rows) cutter.emplace(grid, x, tile, workers, scratch);
  const bool streaming = !by_rows && should_stream(bytes);

  parallel_for(context, workers, row_starts.back() * parts, [&](int64_t task, int worker) HWY_ATTR {
    const int64_t n = std::upper_bound(row_starts.begin(), row_starts.end(), task / parts) -
                      row_starts.begin() - 1;
    const WindowGrid::Image& image = grid.images[n];
    const int64_t row = task / parts - row_starts[n];
    const int64_t channel = task % parts * part_channels;
    const Strip<T> strip{grid,
                         image,
                         row,
                         std::min(part_channels, x.shape[1] - channel),
                         address_of<T>(x) + offset_of(x, n, channel),
                         x.strides[1],
                         x.strides[2],
                         address_of<T>(out) +
                             (image.first_row + row * image.windows.width) * out.shape[1] +
                             channel * area,
                         out.shape[1],
                         streaming};
    if (by_rows) return cut_by_rows(strip);
    cutter->cut(strip, worker);
    finish_streaming(streaming);
  });
}

}  // namespace

void im2sequence(const Context& context, const backend::Im2Sequence& call) {
  if (call.x.size() == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  const bool is_usable = call.x.strides[3] == 1 && is_aligned(call.x);
  const ConstView x = is_usable ? call.x : dense_input(context, call.x, scratch);
  const DenseOutput out(call.out, scratch);
  visit_bits(x.dtype, [&]<class T>(T) HWY_ATTR { cut<T>(context, call.grid, x, out.view()); });
  out.commit(context);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(im2sequence);

template <>
backend::Kernel<backend::Im2Sequence> kernel() {
  return {FOVEAL_DISPATCH(im2sequence), kAllTypes};
}

}  // namespace foveal::cpu
#endif
