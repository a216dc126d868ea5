// A task owns a tile of the gradient: some rows, columns and channels of one image. It adds up the
// windows that cross the tile in cache, in one fixed order, and writes each element once.

#include "backends/cpu/prefetcher.h"
#include "backends/cpu/sequence/windows.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "core/strides.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sequence/backward.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using backend::WindowGrid;

constexpr int64_t kTileWindows = 64;
constexpr int64_t kTileBytes = 24 << 10;
constexpr int64_t kMostOverhang = 16;
constexpr int64_t kLineSlack = 16;  // For an overhang before the lines, and a vector after them.
constexpr int64_t kSumBytes = 384 << 10;
constexpr int64_t kLeastTileColumns = 64;
constexpr int64_t kLongRunBytes = 1024;

/// What one row of windows gives to a tile.
template <class T>
struct Strip {
  const WindowGrid& grid;
  const T* from;  // The tile's first channel of the row's first window.
  int64_t window_size;
  int64_t channels;
  Range rows;     // The kernel's rows that fall in the tile.
  Range windows;  // Those that cross the tile.
  Range pixels;   // The tile's columns that are in the image.
  Wide<T>* sums;  // The first of them, in the first channel's row on which rows.first falls.
  int64_t row_step;
  int64_t plane_size;
  Prefetcher next;
};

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

/// How far a kernel row's last line is shifted against its first, where it pays to add them up in
/// registers, and else 0. Lines then have that many zeros on either side.
int64_t overhang_of(const WindowGrid& grid) {
  const int64_t overhang = (grid.kernel.width - 1) * grid.dilation.width;
  return grid.stride.width == 1 && overhang <= kMostOverhang ? overhang : 0;
}

/// to[i] += the sum over the `terms` runs, which start `distance` apart, of their element i.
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

/// Turns `count` windows of `depth` channels into lines, or only the kernel rows that are needed.
template <class T>
HWY_INLINE void transpose_windows(const Strip<T>& strip, const T* from, int64_t count,
                                  int64_t depth, Wide<T>* lines, int64_t pitch,
                                  PacedPrefetcher& ahead) {
  const int64_t area = strip.grid.kernel.height * strip.grid.kernel.width;
  const int64_t needed = strip.rows.size() * strip.grid.kernel.width;
  if (area - needed < 16)
    return transpose(EvenRows<T>{from, strip.window_size}, count, depth * area, lines, pitch,
                     ahead);
  for (int64_t k = strip.rows.first * strip.grid.kernel.width; k < depth * area; k += area)
    transpose(EvenRows<T>{from + k, strip.window_size}, count, needed, lines + k * pitch, pitch,
              ahead);
}

template <class T>
HWY_NOINLINE void add_through_lines(const Strip<T>& strip, const LineTile& tile,
                                    Wide<T>* HWY_RESTRICT lines) {
  using W = Wide<T>;
  const WindowGrid& grid = strip.grid;
  const int64_t area = grid.kernel.height * grid.kernel.width;
  const int64_t step = grid.stride.width;
  const int64_t plane_size = strip.plane_size;
  const int64_t pitch = tile.pitch;
  const int64_t overhang = overhang_of(grid);
  const int64_t terms = overhang > 0 ? grid.kernel.width : 1;
  const int64_t distance = pitch - grid.dilation.width;
  const int64_t line_count = strip.channels * strip.rows.size() * grid.kernel.width;
  const int64_t transposed_tiles =
      ceil_div(strip.windows.size(), kLanes<TileTag<W>>) * line_count / kTileWidth<TileTag<W>>;
  PacedPrefetcher ahead(
      strip.next,
      transposed_tiles + ceil_div(strip.windows.size(), tile.windows) * line_count / terms);
  for (int64_t column = strip.windows.first; column < strip.windows.end; column += tile.windows) {
    const int64_t count = std::min(tile.windows, strip.windows.end - column);
    if (overhang > 0) {
      zero_run(lines - overhang, overhang);
      for (int64_t k = 0; k < tile.channels * area; ++k)
        zero_run(lines + k * pitch + count, pitch - count);
    }
    for (int64_t channel = 0; channel < strip.channels; channel += tile.channels) {
      const int64_t depth = std::min(tile.channels, strip.channels - channel);
      transpose_windows(strip, strip.from + column * strip.window_size + channel * area, count,
                        depth, lines, pitch, ahead);
      // Channels innermost: a load that overlaps a store just before it would stall.
      for (int64_t j = 0; j < grid.kernel.width; j += terms) {
        const int64_t x = x_of(grid, column, j);
        const Range inside = hits(x, step, strip.pixels, {0, count + overhang});
        if (inside.size() == 0) continue;
        for (int64_t i = strip.rows.first; i < strip.rows.end; ++i) {
          const W* line = lines + (i * grid.kernel.width + j) * pitch + inside.first;
          W* to = strip.sums + channel * plane_size + (i - strip.rows.first) * strip.row_step +
                  (x + inside.first * step - strip.pixels.first);
          for (int64_t c = 0; c < depth; ++c, line += area * pitch, to += plane_size) {
            ahead();
            if (terms == 3) {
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
  }
}

template <class T>
void add_by_rows(const Strip<T>& strip) {
  const Size2d kernel = strip.grid.kernel;
  const int64_t step = strip.grid.dilation.width;
  for (int64_t column = strip.windows.first; column < strip.windows.end; ++column) {
    const Range inside = hits(x_of(strip.grid, column, 0), step, strip.pixels, {0, kernel.width});
    if (inside.size() == 0) continue;
    const int64_t left = x_of(strip.grid, column, inside.first) - strip.pixels.first;
    for (int64_t c = 0; c < strip.channels; ++c) {
      const T* from = strip.from + column * strip.window_size +
                      (c * kernel.height + strip.rows.first) * kernel.width + inside.first;
      Wide<T>* to = strip.sums + c * strip.plane_size + left;
      for (int64_t i = 0; i < strip.rows.size(); ++i) {
        add_run(from + i * kernel.width, to + i * strip.row_step, step, inside.size());
      }
    }
  }
}

/// Cuts the gradient into tiles, and sums them. `grad` and `out` are contiguous.
template <class T>
class Fold {
  using W = Wide<T>;

 public:
  Fold(const WindowGrid& grid, const ConstView& grad, const View& out)
      : grid_(grid),
        grad_(grad),
        out_(out),
        canvas_(out.shape[2], out.shape[3]),
        reach_((grid.kernel.height - 1) * grid.dilation.height + 1,
               (grid.kernel.width - 1) * grid.dilation.width + 1),
        area_(grid.kernel.height * grid.kernel.width),
        by_rows_(goes_by_rows(grid, sizeof(W))),
        lines_(grid, out.shape[1], sizeof(W), kTileWindows, kTileBytes, kCacheLine / 2,
               overhang_of(grid)) {}

  void run(const Context& context) const {
    const int64_t width = columns_in_tile();
    const int64_t rows_in_tile = std::max<int64_t>(kSumBytes / sizeof(W) / width, 1);
    const int64_t depth = channels_in_tile(rows_in_tile);
    const int64_t blocks = ceil_div(out_.shape[1], depth);
    const int64_t across = ceil_div(canvas_.width, width);
    const int64_t stacks = out_.shape[0] * blocks * across;
    const int workers =
        workers_for(context, stacks * canvas_.height, (grad_.size() + out_.size()) * sizeof(W));
    const int64_t fitting_bands =
        ceil_div(canvas_.height, std::max<int64_t>(rows_in_tile / depth, 1));
    const int64_t wanted_bands = workers == 1 ? 1 : ceil_div(2 * workers, stacks);
    int64_t band_rows = ceil_div(canvas_.height, std::max(fitting_bands, wanted_bands));
    if (band_rows > grid_.stride.height) band_rows -= band_rows % grid_.stride.height;
    const int64_t bands = ceil_div(canvas_.height, band_rows);

    // The odd cache line keeps planes out of each other's cache sets.
    const int64_t plane_size = round_up(band_rows * width, 32) + 16;
    const int64_t room = depth * plane_size + (by_rows_ ? 0 : lines_.size + 2 * kLineSlack);
    Scratch scratch(context);
    W* memory = scratch.take<W>(workers * room);
    const auto tile_of = [&](int64_t task) HWY_ATTR {
      const int64_t left = task % across * width;
      const int64_t top = task / across % bands * band_rows;
      const int64_t channel = task / across / bands % blocks * depth;
      return tile_at(task / across / bands / blocks,
                     {channel, std::min(channel + depth, out_.shape[1])},
                     {top, std::min(top + band_rows, canvas_.height)},
                     {left, std::min(left + width, canvas_.width)});
    };
    const int64_t tasks = stacks * bands;
    parallel_for(context, workers, tasks, [&](int64_t task, int worker) HWY_ATTR {
      const Tile tile = tile_of(task);
      const Tile next = tile_of(std::min(task + 1, tasks - 1));
      W* const sums = memory + worker * room;
      sum(tile, sums, plane_size, sums + depth * plane_size + kLineSlack,
          task + 1 < tasks ? prefetcher_of(next, next.window_rows.first) : Prefetcher());
      write(tile, sums, plane_size);
    });
  }

 private:
  struct Tile {
    int64_t image;
    Range channels;
    Range band;
    Range columns;
    // The part that is in the image, and the windows that cross it.
    Range read_rows;
    Range read_columns;
    Range window_rows;
    Range window_columns;
  };

  Tile tile_at(int64_t index, Range channels, Range band, Range columns) const {
    const WindowGrid::Image& image = grid_.images[index];
    const Range ys{band.first, std::clamp(image.size.height, band.first, band.end)};
    const Range xs{columns.first, std::clamp(image.size.width, columns.first, columns.end)};
    return {index,
            channels,
            band,
            columns,
            ys,
            xs,
            hits(-grid_.padding.height, grid_.stride.height, {ys.first - reach_.height + 1, ys.end},
                 {0, image.windows.height}),
            hits(-grid_.padding.width, grid_.stride.width, {xs.first - reach_.width + 1, xs.end},
                 {0, image.windows.width})};
  }

  /// The tile's first channel of the first window of a row.
  const T* windows_of(const Tile& tile, int64_t row) const {
    const WindowGrid::Image& image = grid_.images[tile.image];
    return address_of<T>(grad_) + (image.first_row + row * image.windows.width) * grad_.shape[1] +
           tile.channels.first * area_;
  }

  Range kernel_rows_in(const Tile& tile, int64_t row) const {
    return hits(y_of(grid_, row, 0), grid_.dilation.height, tile.read_rows,
                {0, grid_.kernel.height});
  }

  /// For what a row of windows gives to a tile, unless that is a small part of tall windows.
  Prefetcher prefetcher_of(const Tile& tile, int64_t row) const {
    if (row == tile.window_rows.end || tile.window_columns.size() == 0 ||
        2 * kernel_rows_in(tile, row).size() + 16 < grid_.kernel.height)
      return {};
    return {windows_of(tile, row) + tile.window_columns.first * grad_.shape[1],
            tile.channels.size() * area_, grad_.shape[1], tile.window_columns.size()};
  }

  /// Windows that cross two bands are read twice, so a band is several kernels high.
  int64_t wanted_rows() const {
    return std::min(canvas_.height, reach_.height * (reach_.height == grid_.stride.height ? 1 : 8));
  }

  /// Rows are cut where they would leave no room for long reads of each window. The cuts decide
  /// the order of the additions, so they do not depend on the thread count.
  int64_t columns_in_tile() const {
    const int64_t channels = std::min(out_.shape[1], ceil_div(kLongRunBytes / sizeof(T), area_));
    const int64_t fitting = kSumBytes / sizeof(W) / channels / wanted_rows();
    const int64_t least =
        std::min<int64_t>(std::max(kLeastTileColumns, 8 * reach_.width), kSumBytes / sizeof(W));
    const int64_t parts = ceil_div(canvas_.width, std::max(fitting, least));
    return std::min(canvas_.width, round_up(ceil_div(canvas_.width, parts), 16));
  }

  /// What room is left goes to channels, for longer reads of each window.
  int64_t channels_in_tile(int64_t rows_in_tile) const {
    const int64_t channels = out_.shape[1];
    const int64_t fitting = std::clamp<int64_t>(rows_in_tile / wanted_rows(), 1, channels);
    if (fitting <= lines_.channels) return fitting;
    return std::min(channels,
                    round_up(ceil_div(channels, ceil_div(channels, fitting)), lines_.channels));
  }

  void sum(const Tile& tile, W* sums, int64_t plane_size, W* lines, const Prefetcher& after) const {
    const int64_t width = tile.columns.size();
    zero_run(sums, tile.channels.size() * plane_size);
    if (tile.window_columns.size() == 0) return;
    for (int64_t row = tile.window_rows.first; row < tile.window_rows.end; ++row) {
      const Range rows = kernel_rows_in(tile, row);
      if (rows.size() == 0) continue;
      const Strip<T> strip{
          .grid = grid_,
          .from = windows_of(tile, row),
          .window_size = grad_.shape[1],
          .channels = tile.channels.size(),
          .rows = rows,
          .windows = tile.window_columns,
          .pixels = tile.read_columns,
          .sums = sums + (y_of(grid_, row, rows.first) - tile.band.first) * width,
          .row_step = grid_.dilation.height * width,
          .plane_size = plane_size,
          .next = row + 1 < tile.window_rows.end ? prefetcher_of(tile, row + 1) : after};
      by_rows_ ? add_by_rows(strip) : add_through_lines(strip, lines_, lines);
    }
  }

  void write(const Tile& tile, const W* sums, int64_t plane_size) const {
    const bool streaming = should_stream(out_.size() * sizeof(T));
    const int64_t width = tile.columns.size();
    const int64_t joined_rows = width == canvas_.width ? tile.band.size() : 1;
    for (int64_t c = 0; c < tile.channels.size(); ++c) {
      T* const corner = address_of<T>(out_) + offset_of(out_, tile.image, tile.channels.first + c,
                                                        tile.band.first, tile.columns.first);
      for (int64_t y = 0; y < tile.band.size(); y += joined_rows) {
        copy_run(sums + c * plane_size + y * width, corner + y * canvas_.width, joined_rows * width,
                 streaming);
      }
    }
    finish_streaming(streaming);
  }

  const WindowGrid& grid_;
  const ConstView& grad_;
  const View& out_;
  Size2d canvas_;
  Size2d reach_;  // The pixels that a window spans.
  int64_t area_;
  bool by_rows_;
  LineTile lines_;
};

}  // namespace

void im2sequence_backward(const Context& context, const backend::Im2SequenceBackward& call) {
  if (call.grad.size() == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  const ConstView grad = dense_input(context, call.grad, scratch);
  const DenseOutput out(call.out, scratch);
  visit_float(grad.dtype,
              [&]<class T>(T) HWY_ATTR { Fold<T>(call.grid, grad, out.view()).run(context); });
  out.commit(context);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(im2sequence_backward);

template <>
backend::Kernel<backend::Im2SequenceBackward> kernel() {
  return {FOVEAL_DISPATCH(im2sequence_backward)};
}

}  // namespace foveal::cpu
#endif
