// A task owns a tile of the gradient: some rows, columns and channels of one image. It adds up the
// windows that cross the tile in one fixed order, and writes each element once. Only a few rows of
// sums are held, which slide down the tile, so that they and the next row of windows stay in cache.

#include "backends/cpu/sequence/loops.h"
#include "backends/cpu/sequence/transposes.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// The most windows in a tile of lines. A rough balance between long lines and many channels.
constexpr int64_t kTileWindows = 64;
/// The size of a tile of lines. It must stay in a 32 KiB L1 cache, while as many bytes of windows
/// are read, and as many again are prefetched.
constexpr int64_t kLineTileBytes = 12 << 10;
/// The size of one row of a tile's windows, and twice that of its sums: half of a 512 KiB L2 cache.
constexpr int64_t kTileBytes = 256 << 10;
/// The most sums, for a kernel so tall that a tile has one channel.
constexpr int64_t kMaxSumBytes = 384 << 10;
/// Windows that cross two tiles are read twice, so tiles are no narrower. A rough estimate.
constexpr int64_t kMinTileColumns = 64;
/// Runs of these sizes are read and written at nearly full speed. Rough estimates.
constexpr int64_t kLongReadBytes = 2048;
constexpr int64_t kLongWriteBytes = 1024;

/// Whether to add a kernel's rows rather than transpose lines. At stride 1, each row would load the
/// sums that the last window has just stored, shifted by one, which stalls.
bool adds_kernel_rows(const WindowGrid& grid, int64_t element_bytes) {
  const auto is_wide = [](const WindowGrid::Image& image) { return image.windows.width >= 16; };
  const bool has_long_lines = grid.stride.width == 1 && std::ranges::any_of(grid.images, is_wide) &&
                              grid.kernel.height * grid.kernel.width <= kMaxLines / 4;
  return !has_long_lines && copies_kernel_rows(grid, element_bytes);
}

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
        overlap_(std::max<int64_t>(span_.height - grid.stride.height, 0)),
        area_(grid.kernel.height * grid.kernel.width),
        by_rows_(adds_kernel_rows(grid, sizeof(W))),
        lines_(grid, out.shape[1], sizeof(W), kLineTileBytes, kTileWindows, kCacheLine / 4,
               overhang_of(grid)) {}

  void run(const Context& context) const {
    const int64_t width = columns_in_tile();
    const int64_t fitting_rows = std::max<int64_t>(kMaxSumBytes / sizeof(W) / width, 1);
    const int64_t held = std::min(wanted_rows(width), fitting_rows);
    const int64_t channels = channels_in_tile(width, held);
    const int64_t blocks = ceil_div(out_.shape[1], channels);
    const int64_t across = ceil_div(map_.width, width);
    const int64_t stacks = out_.shape[0] * blocks * across;  // Of tiles, one above the other.
    const int workers =
        workers_for(context, stacks * map_.height, (grad_.size() + out_.size()) * sizeof(W));
    // Sums that cannot hold a window do not slide.
    const int64_t fitting_bands = held < wanted_rows(width) ? ceil_div(map_.height, held) : 1;
    const int64_t wanted_bands = workers == 1 ? 1 : ceil_div(2 * workers, stacks);
    int64_t band_rows = ceil_div(map_.height, std::max(fitting_bands, wanted_bands));
    if (band_rows > grid_.stride.height) band_rows -= band_rows % grid_.stride.height;
    const int64_t bands = ceil_div(map_.height, band_rows);

    // An odd number of cache lines keeps the planes out of each other's cache sets.
    const int64_t plane_size = round_up(held * width, 32) + 16;
    const int64_t lines_size = round_up(lines_.channels * area_ * lines_.pitch, 64);
    const int64_t worker_size =
        channels * plane_size + (by_rows_ ? 0 : lines_size + 2 * kLineMargin);
    Scratch scratch(context);
    W* memory = scratch.take<W>(workers * worker_size);
    const std::span<bool> has_started = scratch.take_span<bool>(workers);
    std::ranges::fill(has_started, false);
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
      W* const sums = memory + worker * worker_size;
      if (!std::exchange(has_started[worker], true)) std::fill_n(sums, channels * plane_size, W{0});
      const Tile next = tile_of(std::min(task + 1, tasks - 1));
      fold(tile_of(task), task + 1 < tasks ? &next : nullptr, {sums, plane_size, held},
           sums + channels * plane_size + kLineMargin);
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

  /// Some rows of each of a tile's channels. They are zero between tiles.
  struct Sums {
    W* values;
    int64_t plane_size;
    int64_t rows;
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
    return {index, channels, band, columns, ys, xs, across.size() > 0 ? down : Range{}, across};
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
  SpreadPrefetcher prefetch_windows(const Tile* tile, int64_t row, int64_t work) const {
    if (by_rows_ || tile == nullptr || row == tile->window_rows.end ||
        2 * kernel_rows_in(*tile, row).size() + 16 < grid_.kernel.height)
      return {};
    return {windows_of(*tile, row) + tile->window_columns.first * grad_.shape[1],
            tile->channels.size() * area_, grad_.shape[1], tile->window_columns.size(), work};
  }

  /// The rows of sums to hold: enough for long writes, and for sliding to cost little.
  int64_t wanted_rows(int64_t width) const {
    const int64_t written = std::max(2 * overlap_, ceil_div(kLongWriteBytes / sizeof(T), width));
    return std::min(map_.height, overlap_ + round_up(written, grid_.stride.height));
  }

  /// What one column of one channel takes of kTileBytes, in the sums or in a row of windows.
  int64_t column_bytes(int64_t rows) const {
    return std::max<int64_t>(2 * rows * sizeof(W), area_ * sizeof(T) / grid_.stride.width);
  }

  /// Rows are split if they would leave too few channels for long reads of each window. The splits
  /// decide the order of the additions, so they do not depend on the thread count.
  int64_t columns_in_tile() const {
    const int64_t channels = std::min(out_.shape[1], ceil_div(kLongReadBytes / sizeof(T), area_));
    const int64_t fitting = kTileBytes / channels / column_bytes(wanted_rows(map_.width));
    const int64_t min_columns =
        std::min<int64_t>(std::max(kMinTileColumns, 8 * span_.width), kMaxSumBytes / sizeof(W));
    const int64_t parts = ceil_div(map_.width, std::max(fitting, min_columns));
    return std::min(map_.width, round_up(ceil_div(map_.width, parts), 16));
  }

  /// The rest of kTileBytes goes to channels, for longer reads of each window.
  int64_t channels_in_tile(int64_t width, int64_t rows) const {
    const int64_t channels = out_.shape[1];
    const int64_t fitting =
        std::clamp<int64_t>(kTileBytes / width / column_bytes(rows), 1, channels);
    if (fitting <= lines_.channels) return fitting;
    const int64_t blocks = (channels + fitting / 2) / fitting;  // To the nearest.
    return std::min(channels, round_up(ceil_div(channels, blocks), lines_.channels));
  }

  void fold(const Tile& tile, const Tile* next, const Sums& sums, W* lines) const {
    const int64_t width = tile.columns.size();
    // The image row at which the sums must start for a row of windows, if they now start at `top`.
    const auto top_for = [&](int64_t row, int64_t top) {
      if (row == tile.window_rows.end) return tile.band.end;
      const int64_t y = y_of(grid_, row, 0);
      return std::min(y + span_.height, tile.band.end) <= top + sums.rows ? top : std::max(y, top);
    };
    int64_t top = top_for(tile.window_rows.first, tile.band.first);
    write_zeros(tile, {tile.band.first, top});
    for (int64_t row = tile.window_rows.first; row < tile.window_rows.end; ++row) {
      const Range rows = kernel_rows_in(tile, row);
      const Range done{top, top_for(row + 1, top)};
      const int64_t written = std::min(done.size(), sums.rows);
      const int64_t work = tile.channels.size() *
                           (2 * rows.size() * grid_.kernel.width * tile.window_columns.size() +
                            kWriteWork * written * width);
      SpreadPrefetcher prefetcher =
          row + 1 < tile.window_rows.end
              ? prefetch_windows(&tile, row + 1, work)
              : prefetch_windows(next, next == nullptr ? 0 : next->window_rows.first, work);
      if (rows.size() > 0) {
        const FoldStrip<W> strip{.grid = grid_,
                                 .window_size = grad_.shape[1],
                                 .channels = tile.channels.size(),
                                 .rows = rows,
                                 .windows = tile.window_columns,
                                 .pixels = tile.read_columns,
                                 .sums = sums.values + (y_of(grid_, row, rows.first) - top) * width,
                                 .row_step = grid_.dilation.height * width,
                                 .plane_size = sums.plane_size};
        const T* from = windows_of(tile, row);
        by_rows_ ? loops_.add_by_rows(strip, from)
                 : loops_.add_through_lines(strip, from, lines_, lines, prefetcher);
      }
      write(tile, {top, top + written}, sums, prefetcher);
      write_zeros(tile, {top + written, done.end});
      top = done.end;
    }
    finish_streaming(streaming_);
  }

  T* result_at(const Tile& tile, int64_t channel, int64_t y) const {
    return address_of<T>(out_) + offset_of(out_, tile.image, channel, y, tile.columns.first);
  }

  /// Writes the first rows of the sums, and slides the others up.
  void write(const Tile& tile, Range rows, const Sums& sums, SpreadPrefetcher& prefetcher) const {
    if (rows.size() == 0) return;
    const int64_t width = tile.columns.size();
    const int64_t runs = width == map_.width ? 1 : rows.size();
    const int64_t kept = std::min({overlap_, sums.rows - rows.size(), tile.band.end - rows.end});
    for (int64_t c = 0; c < tile.channels.size(); ++c) {
      if (!streaming_ && !by_rows_ && runs == 1) {  // The hardware does not predict the next plane.
        Prefetcher next_plane(
            result_at(tile, tile.channels.first + c, rows.first) + out_.strides[1],
            rows.size() * width, 0, 1);
        next_plane.step(next_plane.steps_for(1));
      }
      loops_.write_sums(sums.values + c * sums.plane_size, runs, rows.size() * width / runs,
                        kept * width, result_at(tile, tile.channels.first + c, rows.first),
                        map_.width, streaming_, prefetcher);
    }
  }

  /// For rows that no window covers.
  void write_zeros(const Tile& tile, Range rows) const {
    if (rows.size() == 0) return;
    for (int64_t c = tile.channels.first; c < tile.channels.end; ++c) {
      for (int64_t y = rows.first; y < rows.end; ++y)
        std::fill_n(result_at(tile, c, y), tile.columns.size(), T{});
    }
  }

  const FoldLoops<T>& loops_;
  const WindowGrid& grid_;
  const ConstView& grad_;
  const View& out_;
  Size2d map_;
  Size2d span_;      // The pixels that a window spans.
  int64_t overlap_;  // The rows that two neighbouring windows both span.
  int64_t area_;
  bool by_rows_;
  LineTile lines_;
  bool streaming_ = should_stream(out_.size() * sizeof(T));
};

}  // namespace

template <>
void kernel(const Context& context, const backend::Im2SequenceBackward& call) {
  if (call.grad.size() == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  const ConstView grad = dense_input(context, call.grad, scratch);
  const DenseOutput out(call.out, scratch);
  if (!fold_by_transposing(context, call.grid, grad, out.view()))
    visit_float(grad.dtype, [&]<class T>(T) { Fold<T>(call.grid, grad, out.view()).run(context); });
  out.commit(context);
}

}  // namespace foveal::cpu
