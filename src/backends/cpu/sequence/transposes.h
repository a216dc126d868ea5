#pragma once

// If each window is a whole column of its image, as for a line of text, or a single pixel, then
// im2sequence and its gradient transpose a matrix for each image.

#include <utility>

#include "backends/cpu/cache.h"
#include "foveal/backend/im2sequence.h"
#include "foveal/context.h"

namespace foveal::cpu {

// Both return whether they did the work. `x` has adjacent columns, and the others are contiguous.

bool unfold_by_transposing(const Context& context, const backend::WindowGrid& grid,
                           const ConstView& x, const View& out);

bool fold_by_transposing(const Context& context, const backend::WindowGrid& grid,
                         const ConstView& grad, const View& out);

// What transposes.cc shares with its vector loop:

/// A matrix, and where its transpose starts.
struct Matrix {
  const std::byte* from;
  std::byte* to;
  int64_t from_stride;
  int64_t rows;
  int64_t columns;
};

/// Walks the cache lines of runs without end. Addresses are integers, as they may leave the array.
class LineCursor {
 public:
  LineCursor() = default;

  /// `run` is a multiple of a cache line. Both it and `stride` are in bytes.
  LineCursor(uintptr_t first, int64_t run, int64_t stride)
      : at_(first), end_(first + run), run_(run), stride_(stride) {}

  [[gnu::always_inline]] uintptr_t next() {
    if (at_ == end_) [[unlikely]] {
      end_ += stride_;
      at_ = end_ - run_;
    }
    return std::exchange(at_, at_ + kCacheLine);
  }

 private:
  uintptr_t at_ = 0;
  uintptr_t end_ = 0;
  uintptr_t run_ = 0;
  uintptr_t stride_ = 0;
};

/// Cache lines that wait in a buffer to be streamed to the result.
struct Backlog {
  const std::byte* from = nullptr;
  LineCursor to;
  int64_t lines = 0;
};

/// Transposes a block to adjacent rows, and meanwhile streams all of the backlog and prefetches.
using BlockLoop = void (*)(const Matrix& block, Backlog backlog, LineCursor& next_tile);

}  // namespace foveal::cpu
