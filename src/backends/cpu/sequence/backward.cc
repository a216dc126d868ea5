// A task owns a tile of the gradient: some rows, columns and channels of one image. It adds up the
// windows that cross the tile in cache, in one fixed order, and writes each element once.

#include "backends/cpu/sequence/loops.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// The most windows in a tile of lines. A rough balance between long lines and many channels.
constexpr int64_t kTileWindows = 64;
/// The size of a tile's sums, which should stay in the L2 cache: three quarters of 512 KiB.
constexpr int64_t kSumBytes = 384 << 10;
/// Windows that cross two tiles are read twice, so tiles are no narrower. A rough estimate.
constexpr int64_t kMinTileColumns = 64;
/// The run of each window that a tile should read, long enough to prefetch well. A rough estimate.
constexpr int64_t kLongRunBytes = 1024;

/// Splits the gradient into tiles, and sums them. `grad` and `out` are contiguous.
template <class T>
class Fold {
  using W = Wide<T>;

 public:
  Fold(const WindowGrid& grid, const ConstView& grad, const View& out)
      : loops_(std::get<FoldLoops<T>>(sequence_loops())),
        grid_(grid),
        grad_(grad),
        out_(out),
        map_(out.shape[2], out.shape[3]),
        span_((grid.kernel.height - 1) * grid.dilation.height + 1,
              (grid.kernel.width - 1) * grid.dilation.width + 1),
        area_(grid.kernel.height * grid.kernel.width),
        by_rows_(copies_kernel_rows(grid, sizeof(W))),
        lines_(grid, out.shape[1], sizeof(W), kTileWindows, kCacheLine / 2, overhang_of(grid)) {}

  void run(const Context& context) const {
    const int64_t width = columns_in_tile();
    const int64_t rows_in_tile = std::max<int64_t>(kSumBytes / sizeof(W) / width, 1);
    const int64_t channels = channels_in_tile(rows_in_tile);
    const int64_t blocks = ceil_div(out_.shape[1], channels);
    const int64_t across = ceil_div(map_.width, width);
    const int64_t stacks = out_.shape[0] * blocks * across;  // Of tiles, one above the other.
    const int workers =
        workers_for(context, stacks * map_.height, (grad_.size() + out_.size()) * sizeof(W));
    const int64_t fitting_bands =
        ceil_div(map_.height, std::max<int64_t>(rows_in_tile / channels, 1));
    const int64_t wanted_bands = workers == 1 ? 1 : ceil_div(2 * workers, stacks);
    int64_t band_rows = ceil_div(map_.height, std::max(fitting_bands, wanted_bands));
    if (band_rows > grid_.stride.height) band_rows -= band_rows % grid_.stride.height;
    const int64_t bands = ceil_div(map_.height, band_rows);

    // An odd number of cache lines keeps the planes out of each other's cache sets.
    const int64_t plane_size = round_up(band_rows * width, 32) + 16;
    const int64_t worker_size =
        channels * plane_size + (by_rows_ ? 0 : lines_.size + 2 * kLineMargin);
    Scratch scratch(context);
    W* memory = scratch.take<W>(workers * worker_size);
    const auto tile_of = [&](int64_t task) {
      const int64_t left = task % across * width;
      const int64_t top = task / across % bands * band_rows;
      const int64_t channel = task / across / bands % blocks * channels;
      return tile_at(task / across / bands / blocks,
                     {channel, std::min(channel + channels, out_.shape[1])},
                     {top, std::min(top + band_rows, map_.height)},
                     {left, std::min(left + width, map_.width)});
    };
    const int64_t tasks = stacks * bands;
    parallel_for(context, workers, tasks, [&](int64_t task, int worker) {
      const Tile tile = tile_of(task);
      const Tile next = tile_of(std::min(task + 1, tasks - 1));
      W* const sums = memory + worker * worker_size;
      sum(tile, sums, plane_size, sums + channels * plane_size + kLineMargin,
          task + 1 < tasks ? prefetch_windows(next, next.window_rows.first) : Prefetcher());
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
    const Range down =
        indices_within(-grid_.padding.height, grid_.stride.height,
                       {ys.first - span_.height + 1, ys.end}, {0, image.windows.height});
    const Range across =
        indices_within(-grid_.padding.width, grid_.stride.width,
                       {xs.first - span_.width + 1, xs.end}, {0, image.windows.width});
    return {index, channels, band, columns, ys, xs, down, across};
  }

  /// The tile's first channel of the first window of a row.
  const T* windows_of(const Tile& tile, int64_t row) const {
    const WindowGrid::Image& image = grid_.images[tile.image];
    return address_of<T>(grad_) + (image.first_row + row * image.windows.width) * grad_.shape[1] +
           tile.channels.first * area_;
  }

  Range kernel_rows_in(const Tile& tile, int64_t row) const {
    return indices_within(y_of(grid_, row, 0), grid_.dilation.height, tile.read_rows,
                          {0, grid_.kernel.height});
  }

  /// Prefetches what a row of windows adds to a tile, unless that is a small part of tall windows.
  Prefetcher prefetch_windows(const Tile& tile, int64_t row) const {
    if (row == tile.window_rows.end || tile.window_columns.size() == 0 ||
        2 * kernel_rows_in(tile, row).size() + 16 < grid_.kernel.height)
      return {};
    return {windows_of(tile, row) + tile.window_columns.first * grad_.shape[1],
            tile.channels.size() * area_, grad_.shape[1], tile.window_columns.size()};
  }

  /// Windows that cross two bands are read twice, so a band is several kernels high.
  int64_t wanted_rows() const {
    return std::min(map_.height, span_.height * (span_.height == grid_.stride.height ? 1 : 8));
  }

  /// Rows are split if they would leave too few channels for long reads of each window. The splits
  /// decide the order of the additions, so they do not depend on the thread count.
  int64_t columns_in_tile() const {
    const int64_t channels = std::min(out_.shape[1], ceil_div(kLongRunBytes / sizeof(T), area_));
    const int64_t fitting = kSumBytes / sizeof(W) / channels / wanted_rows();
    const int64_t min_columns =
        std::min<int64_t>(std::max(kMinTileColumns, 8 * span_.width), kSumBytes / sizeof(W));
    const int64_t parts = ceil_div(map_.width, std::max(fitting, min_columns));
    return std::min(map_.width, round_up(ceil_div(map_.width, parts), 16));
  }

  /// The rest of kSumBytes goes to channels, for longer reads of each window.
  int64_t channels_in_tile(int64_t rows_in_tile) const {
    const int64_t channels = out_.shape[1];
    const int64_t fitting = std::clamp<int64_t>(rows_in_tile / wanted_rows(), 1, channels);
    if (fitting <= lines_.channels) return fitting;
    return std::min(channels,
                    round_up(ceil_div(channels, ceil_div(channels, fitting)), lines_.channels));
  }

  void sum(const Tile& tile, W* sums, int64_t plane_size, W* lines, const Prefetcher& after) const {
    const int64_t width = tile.columns.size();
    std::fill_n(sums, tile.channels.size() * plane_size, W{0});
    if (tile.window_columns.size() == 0) return;
    for (int64_t row = tile.window_rows.first; row < tile.window_rows.end; ++row) {
      const Range rows = kernel_rows_in(tile, row);
      if (rows.size() == 0) continue;
      const FoldStrip<W> strip{
          .grid = grid_,
          .window_size = grad_.shape[1],
          .channels = tile.channels.size(),
          .rows = rows,
          .windows = tile.window_columns,
          .pixels = tile.read_columns,
          .sums = sums + (y_of(grid_, row, rows.first) - tile.band.first) * width,
          .row_step = grid_.dilation.height * width,
          .plane_size = plane_size,
          .next = row + 1 < tile.window_rows.end ? prefetch_windows(tile, row + 1) : after};
      const T* from = windows_of(tile, row);
      by_rows_ ? loops_.add_by_rows(strip, from)
               : loops_.add_through_lines(strip, from, lines_, lines);
    }
  }

  void write(const Tile& tile, const W* sums, int64_t plane_size) const {
    const bool streaming = should_stream(out_.size() * sizeof(T));
    const int64_t width = tile.columns.size();
    T* const corner = address_of<T>(out_) + offset_of(out_, tile.image, tile.channels.first,
                                                      tile.band.first, tile.columns.first);
    if (width == map_.width) {
      loops_.copy_rows(sums, plane_size, corner, out_.strides[1], tile.channels.size(),
                       tile.band.size() * width, streaming);
    } else {
      for (int64_t c = 0; c < tile.channels.size(); ++c) {
        loops_.copy_rows(sums + c * plane_size, width, corner + c * out_.strides[1], map_.width,
                         tile.band.size(), width, streaming);
      }
    }
    finish_streaming(streaming);
  }

  const FoldLoops<T>& loops_;
  const WindowGrid& grid_;
  const ConstView& grad_;
  const View& out_;
  Size2d map_;
  Size2d span_;  // The pixels that a window spans.
  int64_t area_;
  bool by_rows_;
  LineTile lines_;
};

}  // namespace

template <>
void kernel(const Context& context, const backend::Im2SequenceBackward& call) {
  if (call.grad.size() == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  const ConstView grad = dense_input(context, call.grad, scratch);
  const DenseOutput out(call.out, scratch);
  visit_float(grad.dtype, [&]<class T>(T) { Fold<T>(call.grid, grad, out.view()).run(context); });
  out.commit(context);
}

}  // namespace foveal::cpu
