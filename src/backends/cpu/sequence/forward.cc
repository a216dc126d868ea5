#include "backends/cpu/sequence/loops.h"
#include "backends/cpu/sequence/transposes.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// Windows that are copied together when kernel rows are copied. A rough balance between long reads
/// of the image and few concurrent output streams.
constexpr int64_t kGroupWindows = 16;
/// The most windows in a tile of lines. A rough balance between long lines and many channels.
constexpr int64_t kTileWindows = 128;
/// The size of a tile of lines: three quarters of a 32 KiB L1 cache.
constexpr int64_t kLineTileBytes = 24 << 10;
/// More output than this is not prefetched: it would crowd a small L2 cache. A rough estimate.
constexpr int64_t kMaxPrefetchedBytes = 256 << 10;
/// Streaming to several windows in turn is slower than ordinary stores if their size is a multiple
/// of this, as measured on Zen 3.
constexpr int64_t kConflictBytes = 2048;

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
};

/// Prefetches the output of `count` windows from `column` on, which may be in the next strip.
/// Unless windows are small, the hardware prefetcher does not predict the order of their stores.
template <class Kind, class T, class... Pace>
Kind prefetch_output(const Strip<T>& strip, int64_t column, int64_t count, Pace... pace) {
  const int64_t length = strip.channels * strip.grid.kernel.height * strip.grid.kernel.width;
  const int64_t bytes = length * sizeof(T);
  if (bytes <= 2 * kCacheLine || bytes * count > kMaxPrefetchedBytes) return {};
  return {strip.to + column * strip.window_size, length, strip.window_size, count, pace...};
}

/// Unfolds strips by transposing tiles of lines. At stride 1, the elements of a kernel row share
/// one line, each starting a little further along it.
template <class T>
class LineUnfolder {
 public:
  LineUnfolder(const WindowGrid& grid, const ConstView& x, const LineTile& tile, bool streaming,
               int workers, Scratch& scratch)
      : loops_(std::get<UnfoldLoops<T>>(sequence_loops())),
        tile_(tile),
        streaming_(streaming),
        area_(grid.kernel.height * grid.kernel.width) {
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
    worker_size_ = round_up(tile.channels * area_ / sharing_ * pitch_ + 32, 64);
    lines_ = scratch.take<T>(workers * worker_size_);
    sources_ = scratch.take<LineSource>(workers * round_up(area_, 8));
  }

  void unfold(const Strip<T>& strip, int worker) const {
    const std::span sources(sources_ + worker * round_up(area_, 8), area_ / sharing_);
    for (int64_t column = 0; column < strip.image.windows.width; column += tile_.windows) {
      const int64_t count = std::min(tile_.windows, strip.image.windows.width - column);
      // Shifted so that what follows the padding is aligned to 16 elements.
      T* const lines =
          lines_ + worker * worker_size_ + (std::min<int64_t>(x_of(strip.grid, column, 0), 0) & 15);
      locate(strip, column, count + overhang_, sources, lines);
      // Lines without padding are read in place, unless streamed: that reads all of a tile's lines
      // side by side, and in the image they may all map to one cache set.
      const auto is_whole = [&](const LineSource& source) {
        return source.inside.size() == count + overhang_;
      };
      const bool in_place = image_offsets_ != nullptr && !streaming_ &&
                            std::all_of(sources.begin(), sources.end(), is_whole);
      auto prefetcher = prefetch_output<SpreadPrefetcher>(strip, column + count, count,
                                                          count * strip.channels * area_);
      for (int64_t channel = 0; channel < strip.channels; channel += tile_.channels) {
        const int64_t channels = std::min(tile_.channels, strip.channels - channel);
        const int64_t length = channels * area_;
        const T* planes = strip.from + channel * strip.channel_stride;
        Lines<T> rows{lines, offsets_};
        if (in_place) {
          rows = {planes + sources[0].offset, image_offsets_};
        } else {
          loops_.gather(planes, channels, strip.channel_stride, sources, strip.grid.stride.width,
                        lines, pitch_);
        }
        T* to = strip.to + column * strip.window_size + channel * area_;
        if (streaming_) {
          loops_.stream_transposed(rows, length, count, to, strip.window_size,
                                   prefetch_next_tile(strip, channel + channels));
        } else {
          loops_.transpose(rows, length, count, to, strip.window_size, prefetcher);
        }
      }
    }
    finish_streaming(streaming_);
  }

 private:
  /// The offset in the image of each line of a tile. Null if no line can be read in place.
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

  /// Fills `sources`. Padding is the same in every channel, so it is also written here, once.
  void locate(const Strip<T>& strip, int64_t column, int64_t length, std::span<LineSource> sources,
              T* lines) const {
    const WindowGrid& grid = strip.grid;
    const int64_t step = grid.stride.width;
    const int64_t channels = std::min(tile_.channels, strip.channels);
    for (int64_t i = 0, line = 0; i < grid.kernel.height; ++i) {
      const int64_t y = y_of(grid, strip.row, i);
      for (int64_t j = 0; j < grid.kernel.width; j += sharing_, ++line) {
        const int64_t x = x_of(grid, column, j);
        const Range inside = indices_within(x, step, {0, strip.image.size.width}, {0, length});
        const bool is_read = y >= 0 && y < strip.image.size.height && inside.size() > 0;
        sources[line] = is_read ? LineSource{y * strip.row_stride + x + inside.first * step, inside}
                                : LineSource{};
        if (sources[line].inside.size() == length) continue;
        loops_.zero_rows(lines + line * pitch_, std::ssize(sources) * pitch_, channels, pitch_,
                         false);
      }
    }
  }

  /// Prefetches the image rows that are new to the tile at `channel`, or to the next strip's first.
  Prefetcher prefetch_next_tile(const Strip<T>& strip, int64_t channel) const {
    const WindowGrid& grid = strip.grid;
    if (strip.image.windows.width > tile_.windows || strip.row_stride <= 0) return {};
    const bool wraps = channel == strip.channels;
    const int64_t end = y_of(grid, strip.row + (wraps ? 1 : 0), grid.kernel.height - 1) + 1;
    const int64_t new_rows = strip.image.windows.height == 1
                                 ? grid.kernel.height
                                 : std::min(grid.stride.height, grid.kernel.height);
    if (end < new_rows || end > strip.image.size.height) return {};
    return {strip.from + (wraps ? 0 : channel) * strip.channel_stride +
                (end - new_rows) * strip.row_stride,
            (new_rows - 1) * std::min(strip.row_stride, strip.image.size.width) +
                strip.image.size.width,
            strip.channel_stride, tile_.channels};
  }

  const UnfoldLoops<T>& loops_;
  LineTile tile_;
  bool streaming_;
  int64_t area_;
  int64_t sharing_;   // Kernel elements per line.
  int64_t overhang_;  // How much longer that makes a line.
  int64_t pitch_;
  int64_t worker_size_;
  int64_t* offsets_;  // Of each kernel element of a tile, within the lines.
  int64_t* image_offsets_;
  T* lines_;
  LineSource* sources_;
};

template <class T>
void unfold_by_rows(const UnfoldLoops<T>& loops, const Strip<T>& strip) {
  const WindowGrid& grid = strip.grid;
  constexpr int64_t kSize = sizeof(T);
  const auto [height, width] = grid.kernel;
  const Size2d size = strip.image.size;
  const Range rows =
      indices_within(y_of(grid, strip.row, 0), grid.dilation.height, {0, size.height}, {0, height});
  const int64_t step = grid.dilation.width;
  const Range inner =
      indices_within(-grid.padding.width, grid.stride.width, {0, size.width - (width - 1) * step},
                     {0, strip.image.windows.width});

  // Windows without padding at their sides go in groups, so that image rows are read in order.
  for (int64_t column = 0, group = 1; column < strip.image.windows.width; column += group) {
    const bool is_inner = column >= inner.first && column < inner.end;
    group = is_inner ? std::min(kGroupWindows, inner.end - column) : 1;
    T* windows = strip.to + column * strip.window_size;
    if (!is_inner || rows.size() < height)
      loops.zero_rows(windows, strip.window_size, group, strip.channels * height * width, false);
    const Range columns = indices_within(x_of(grid, column, 0), step, {0, size.width}, {0, width});
    if (columns.size() == 0 || rows.size() == 0) continue;
    const T* from = strip.from + y_of(grid, strip.row, rows.first) * strip.row_stride +
                    x_of(grid, column, columns.first);
    const CopyLoop down{rows.size(), grid.dilation.height * strip.row_stride * kSize,
                        width * kSize};
    const CopyLoop across{group, grid.stride.width * kSize, strip.window_size * kSize};
    const CopyNest nest{{strip.channels, strip.channel_stride * kSize, height * width * kSize},
                        group > 1 ? down : across,
                        group > 1 ? across : down};
    const bool has_short_rows = width * kSize < kCacheLine;
    const Prefetcher prefetcher =
        has_short_rows ? prefetch_output<Prefetcher>(strip, column + group, group) : Prefetcher();
    T* to = windows + rows.first * width + columns.first;
    const int64_t length = columns.size();
    if (step == 1 && length >= 2) {
      loops.copy_bytes(nest, from, to, length * kSize, prefetcher);
    } else {
      for_each_run(nest, from, to, prefetcher, [=](const void* source, void* target) {
        for (int64_t k = 0; k < length; ++k)
          static_cast<T*>(target)[k] = static_cast<const T*>(source)[k * step];
      });
    }
  }
}

/// `x` has adjacent columns, and `out` is contiguous.
template <class T>
void unfold(const Context& context, const WindowGrid& grid, const ConstView& x, const View& out) {
  const int64_t area = grid.kernel.height * grid.kernel.width;
  const int64_t bytes = out.size() * sizeof(T);
  const bool by_rows = copies_kernel_rows(grid, sizeof(T));
  const auto& loops = std::get<UnfoldLoops<T>>(sequence_loops());
  const bool has_whole_lines =
      (reinterpret_cast<uintptr_t>(address_of(out)) | out.shape[1] * sizeof(T)) % kCacheLine == 0;
  LineTile tile(grid, x.shape[1], sizeof(T), kLineTileBytes, kTileWindows, kCacheLine);
  constexpr int64_t kLine = kCacheLine / sizeof(T);
  const int64_t unit = kLine / std::gcd(kLine, area);  // Channels that fill whole cache lines.
  const bool has_conflicts = out.shape[1] * sizeof(T) % kConflictBytes == 0;
  const bool streaming = !by_rows && should_stream(bytes) && has_whole_lines && !has_conflicts &&
                         unit * area <= kMaxLines && loops.stream_transposed != nullptr;
  if (streaming) tile.channels = std::min(round_up(tile.channels, unit), x.shape[1]);

  Scratch scratch(context);
  const std::span<int64_t> row_starts = scratch.take_span<int64_t>(x.shape[0] + 1);
  row_starts[0] = 0;
  for (int64_t n = 0; n < x.shape[0]; ++n)
    row_starts[n + 1] = row_starts[n] + grid.images[n].windows.height;
  const int64_t tiles = ceil_div(x.shape[1], tile.channels);
  const int workers = workers_for(context, row_starts.back() * tiles, 2 * bytes);
  // Rows of windows are split by channels only if there would be under four tasks per worker.
  const int64_t wanted_parts = workers == 1 ? 1 : ceil_div(4 * workers, row_starts.back());
  const int64_t part_channels = ceil_div(tiles, wanted_parts) * tile.channels;
  const int64_t parts = ceil_div(x.shape[1], part_channels);
  std::optional<LineUnfolder<T>> unfolder;
  if (!by_rows) unfolder.emplace(grid, x, tile, streaming, workers, scratch);

  parallel_for(context, workers, row_starts.back() * parts, [&](int64_t task, int worker) {
    const int64_t n = std::upper_bound(row_starts.begin(), row_starts.end(), task / parts) -
                      row_starts.begin() - 1;
    const WindowGrid::Image& image = grid.images[n];
    const int64_t row = task / parts - row_starts[n];
    const int64_t channel = task % parts * part_channels;
    const int64_t channels = std::min(part_channels, x.shape[1] - channel);
    const int64_t window = image.first_row + row * image.windows.width;
    const T* const from = address_of<T>(x) + offset_of(x, n, channel);
    T* const to = address_of<T>(out) + window * out.shape[1] + channel * area;
    const Strip<T> strip{grid,         image,        row, channels,    from,
                         x.strides[1], x.strides[2], to,  out.shape[1]};
    if (by_rows) return unfold_by_rows(loops, strip);
    unfolder->unfold(strip, worker);
  });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::Im2Sequence& call) {
  if (call.x.size() == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  const bool is_usable = call.x.strides[3] == 1 && is_aligned(call.x);
  const ConstView x = is_usable ? call.x : dense_input(context, call.x, scratch);
  const DenseOutput out(call.out, scratch);
  if (!unfold_by_transposing(context, call.grid, x, out.view()))
    visit_bits(x.dtype, [&]<class T>(T) { unfold<T>(context, call.grid, x, out.view()); });
  out.commit(context);
}

}  // namespace foveal::cpu
