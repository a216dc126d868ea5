// A large transpose is bound by memory, which is fast only for runs of several cache lines, and
// only if reads, writes and shuffles overlap. So a matrix is cut into tiles with such runs on both
// sides, and a tile into blocks of columns that fit the L1 cache. While a block is transposed into
// one buffer, the block before it is streamed from another, and the next tile is prefetched.

#include "backends/cpu/sequence/transposes.h"

#include "backends/cpu/staging.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sequence/transposes.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Streams the next cache line of a backlog, if it has one.
HWY_INLINE void stream_line(Backlog& backlog) {
  if (backlog.lines == 0) return;
  --backlog.lines;
  const Tag<uint32_t> d;
  const auto* const from = reinterpret_cast<const uint32_t*>(backlog.from);
  auto* const to = reinterpret_cast<uint32_t*>(backlog.to.next());
  backlog.from += kCacheLine;
#pragma GCC unroll 4
  for (int64_t i = 0; i < kCacheLine / 4; i += kLanes<decltype(d)>)
    Stream(LoadU(d, from + i), d, to + i);
}

/// Each register tile streams and prefetches as much as it transposes: bursts would stall.
template <class T>
void transpose_block(const Matrix& block, Backlog backlog, LineCursor& next_tile) {
  using D = TileTag<T>;
  constexpr int64_t kHeight = kLanes<D>;
  constexpr int kWidth = kTileWidth<D>;
  constexpr int64_t kLines = ceil_div(kHeight * kWidth * sizeof(T), kCacheLine);
  const EvenRows<T> from{reinterpret_cast<const T*>(block.from), block.from_stride};
  T* const to = reinterpret_cast<T*>(block.to);
  const int64_t rows = block.rows;
  const int64_t columns = block.columns;
  if (kIsFallbackTarget || rows < kHeight || columns < kWidth) {
    transpose(from, rows, columns, to, rows);
  } else {
    LineCursor ahead = next_tile;
    const auto step = [&]() HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < kLines; ++i) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead.next()), 0, 2);
        stream_line(backlog);
      }
    };
    for (int64_t top = 0; top < rows; top += kHeight) {
      transpose_band<true, true>(from, std::min(top, rows - kHeight), kHeight, columns, to, rows,
                                 step);
    }
    next_tile = ahead;
  }
  while (backlog.lines > 0) stream_line(backlog);
}

}  // namespace

BlockLoop block_loop_of_target(int64_t element_bytes) {
  constexpr std::array kLoops{transpose_block<uint8_t>, transpose_block<uint16_t>,
                              transpose_block<uint32_t>, transpose_block<uint64_t>};
  return kLoops[std::countr_zero(static_cast<uint64_t>(element_bytes))];
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(block_loop_of_target);

namespace {

using backend::WindowGrid;

/// The shortest run that is streamed at full speed, as measured on Zen 3. Up to twice as long a
/// row of the result is not cut.
constexpr int64_t kRunBytes = 512;
/// Tiles have up to twice as many. With the next one, they must stay in a 512 KiB L2 cache.
constexpr int64_t kTileColumns = 128;
/// The size of a block: two of them fill a 32 KiB L1 cache.
constexpr int64_t kBlockBytes = 16 << 10;
/// Matrices with a shorter side are left to the general kernels. A rough estimate.
constexpr int64_t kMinSide = 32;

/// Transposes matrices that have the same strides.
class Transposer {
 public:
  Transposer(std::span<const Matrix> matrices, const View& out)
      : matrices_(matrices),
        size_(size_of(out.dtype)),
        bytes_(out.size() * size_),
        loop_(HWY_DYNAMIC_DISPATCH(block_loop_of_target)(size_)) {
    const int64_t rows = matrices[0].rows;
    tile_rows_ = rows * size_ <= 2 * kRunBytes ? rows : kRunBytes / size_;
    block_columns_ = kBlockBytes / (tile_rows_ * size_) / 16 * 16;
    down_ = ceil_div(rows, tile_rows_);
    // Nearly equal tiles, since each prefetches only as much as its own size.
    const int64_t columns = std::ranges::max(matrices, {}, &Matrix::columns).columns;
    tile_columns_ = round_up(ceil_div(columns, std::max<int64_t>(columns / kTileColumns, 1)), 16);
    across_ = ceil_div(columns, tile_columns_);
    const bool has_whole_lines =
        (reinterpret_cast<uintptr_t>(address_of(out)) | rows * size_) % kCacheLine == 0;
    streaming_ = should_stream(bytes_) && (down_ == 1 || has_whole_lines);
  }

  void run(const Context& context, Scratch& scratch) const {
    const int64_t tiles = std::ssize(matrices_) * down_ * across_;
    const int workers = workers_for(context, tiles, 2 * bytes_);
    const int64_t task_tiles = std::min<int64_t>(ceil_div(tiles, 4 * workers), 16);
    std::byte* const buffers = scratch.take<std::byte>(2 * kBlockBytes * workers);
    parallel_for(context, workers, ceil_div(tiles, task_tiles), [&](int64_t task, int worker) {
      transpose_tiles(task * task_tiles, std::min((task + 1) * task_tiles, tiles),
                      buffers + 2 * kBlockBytes * worker);
    });
  }

 private:
  Matrix part_of(const Matrix& whole, int64_t top, int64_t left, int64_t columns) const {
    if (left >= whole.columns) return {};
    return {whole.from + (top * whole.from_stride + left) * size_,
            whole.to + (left * matrices_[0].rows + top) * size_, whole.from_stride,
            std::min(tile_rows_, whole.rows - top), std::min(columns, whole.columns - left)};
  }

  Matrix tile_at(int64_t index) const {
    return part_of(matrices_[index / across_ / down_ % std::ssize(matrices_)],
                   index / across_ % down_ * tile_rows_, index % across_ * tile_columns_,
                   tile_columns_);
  }

  /// The cache lines that start in a tile. One that starts before it is also the last tile's.
  LineCursor source_of(const Matrix& tile) const {
    const int64_t rows = tile.columns == tile.from_stride ? tile.rows : 1;
    return {reinterpret_cast<uintptr_t>(tile.from) + kCacheLine - 1,
            round_up(rows * tile.columns * size_, kCacheLine), rows * tile.from_stride * size_};
  }

  void transpose_tiles(int64_t first, int64_t end, std::byte* buffer) const {
    std::byte* other = buffer + kBlockBytes;
    Backlog backlog;
    for (int64_t index = first; index < end; ++index) {
      const Matrix tile = tile_at(index);
      LineCursor next_tile = source_of(tile_at(index + 1));
      for (int64_t left = 0; left < tile.columns; left += block_columns_) {
        const Matrix block = part_of(tile, 0, left, block_columns_);
        if (!streaming_ && down_ == 1) {  // Its rows are adjacent in the result too.
          loop_(block, {}, next_tile);
          continue;
        }
        loop_({block.from, buffer, block.from_stride, block.rows, block.columns}, backlog,
              next_tile);
        backlog = write(buffer, block);
        if (streaming_) std::swap(buffer, other);
      }
    }
    loop_({}, backlog, backlog.to);
    finish_streaming(streaming_);
  }

  /// Writes what cannot be streamed of a transposed block, and returns the rest.
  Backlog write(const std::byte* buffer, const Matrix& block) const {
    const int64_t runs = down_ == 1 ? 1 : block.columns;
    const int64_t run = block.rows * block.columns * size_ / runs;
    const int64_t stride = matrices_[0].rows * size_;
    const auto to = reinterpret_cast<uintptr_t>(block.to);
    if (!streaming_) {
      for (int64_t i = 0; i < runs; ++i) std::memcpy(block.to + i * stride, buffer + i * run, run);
      return {};
    }
    // Only a single run can have partial cache lines.
    const int64_t head = std::min(static_cast<int64_t>(-to % kCacheLine), run);
    const int64_t body = (run - head) / kCacheLine * kCacheLine;
    std::memcpy(block.to, buffer, head);
    std::memcpy(block.to + head + body, buffer + head + body, run - head - body);
    return {buffer + head, {to + head, body, stride}, runs * body / kCacheLine};
  }

  std::span<const Matrix> matrices_;
  int64_t size_;
  int64_t bytes_;
  BlockLoop loop_;
  int64_t tile_rows_;
  int64_t tile_columns_;
  int64_t block_columns_;
  int64_t down_;  // Tiles per matrix.
  int64_t across_;
  bool streaming_;
};

/// How many windows an image of the map's size has, if they are its columns or pixels, or else 0.
/// With `may_be_cropped`, images of columns may be narrower.
int64_t columns_of(const WindowGrid& grid, const Dims& map, bool may_be_cropped) {
  const int64_t height = grid.kernel.height;
  const auto fits = [&](const WindowGrid::Image& image) {
    return image.size.height == map[2] &&
           image.windows == Size2d{map[2] / height, image.size.width} &&
           (image.size.width == map[3] || (may_be_cropped && height == map[2]));
  };
  const bool are_columns = height == map[2] && grid.dilation.height == 1;
  const bool are_pixels = height == 1 && grid.stride.height == 1;
  if (!(are_columns || are_pixels) || grid.kernel.width != 1 || grid.stride.width != 1 ||
      grid.padding != Size2d{0, 0} || !std::ranges::all_of(grid.images, fits))
    return 0;
  return map[2] / height * map[3];
}

}  // namespace

bool unfold_by_transposing(const Context& context, const WindowGrid& grid, const ConstView& x,
                           const View& out) {
  const int64_t rows = out.shape[1];
  const int64_t columns = columns_of(grid, x.shape, true);
  if (std::min(rows, columns) < kMinSide || out.size() == 0) return false;
  const bool are_pixels = grid.kernel.height == 1;
  const bool is_matrix = are_pixels ? x.shape[2] == 1 || x.strides[2] == x.shape[3]
                                    : x.strides[1] == x.shape[2] * x.strides[2];
  if (!is_matrix) return false;
  Scratch scratch(context);
  const std::span<Matrix> matrices = scratch.take_span<Matrix>(x.shape[0]);
  const int64_t size = size_of(x.dtype);
  for (int64_t n = 0; n < x.shape[0]; ++n) {
    const WindowGrid::Image& image = grid.images[n];
    matrices[n] = {address_of(x) + n * x.strides[0] * size,
                   address_of(out) + image.first_row * rows * size, x.strides[are_pixels ? 1 : 2],
                   rows, image.windows.height * image.windows.width};
  }
  Transposer(matrices, out).run(context, scratch);
  return true;
}

bool fold_by_transposing(const Context& context, const WindowGrid& grid, const ConstView& grad,
                         const View& out) {
  const int64_t rows = columns_of(grid, out.shape, false);
  const int64_t columns = grad.shape[1];
  if (std::min(rows, columns) < kMinSide) return false;
  Scratch scratch(context);
  const std::span<Matrix> matrices = scratch.take_span<Matrix>(out.shape[0]);
  const int64_t bytes = rows * columns * size_of(out.dtype);
  for (int64_t n = 0; n < out.shape[0]; ++n)
    matrices[n] = {address_of(grad) + n * bytes, address_of(out) + n * bytes, columns, rows,
                   columns};
  Transposer(matrices, out).run(context, scratch);
  return true;
}

}  // namespace foveal::cpu
#endif
