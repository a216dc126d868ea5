#pragma once

// Kernels that follow a rulebook give each worker a range of target rows. It processes them one
// tile at a time, small enough to stay in cache while every tap (kernel offset) adds to it. Each
// row thus has one owner, and adds its taps in order, whatever the tile size and thread count.

#include <functional>

#include "core/buffer.h"
#include "foveal/backend/sparse/rulebook.h"

namespace foveal::cpu {

/// Consecutive pairs of one tap.
struct PairRun {
  const int32_t* targets;
  const int32_t* sources;
  int64_t size;
  int64_t tap_size;  ///< From the same first pair to the end of the tap, for prefetching.
};

/// One worker's position in each tap of a pair list.
class TapCursors {
 public:
  TapCursors(const backend::PairList& list, Scratch& scratch);

  int64_t taps() const { return std::ssize(positions_); }

  /// Moves every tap to its first target from `row` on.
  void seek(int64_t row);

  /// Takes a tap's pairs whose targets are before `end_row`.
  PairRun take(int64_t tap, int64_t end_row) {
    constexpr int64_t kSkip = 16;  // Pairs skipped at a time: a cache line of targets.
    const int64_t begin = positions_[tap];
    const int64_t limit = offsets_[tap + 1];
    int64_t end = begin;
    while (end + kSkip <= limit && targets_[end + kSkip - 1] < end_row) end += kSkip;
    if (end + kSkip <= limit) {
      int32_t more = 0;
      for (int64_t i = 0; i < kSkip; ++i) more += targets_[end + i] < static_cast<int32_t>(end_row);
      end += more;
    } else {
      while (end < limit && targets_[end] < end_row) ++end;
    }
    positions_[tap] = end;
    return {targets_ + begin, sources_ + begin, end - begin, limit - begin};
  }

 private:
  const int64_t* offsets_;
  const int32_t* targets_;
  const int32_t* sources_;
  std::span<int64_t> positions_;
};

/// One for each worker.
TapCursors* cursors_for(int workers, const backend::PairList& list, Scratch& scratch);

/// The output rows from `first` on, in the compute type and padded to `width`. It takes a whole
/// number of cache lines.
struct RowTile {
  void* data;
  int64_t first;
  int64_t rows;
  int64_t width;
};

/// Distributes the rows of a dense output over workers, and gives each worker a tile.
class Tiling {
 public:
  /// A rough estimate: more tasks balance better, but each starts with a search in every tap.
  static constexpr int64_t kTasksPerWorker = 16;

  /// Tiles have at most `max_rows`. `work_bytes` is the whole work, as for workers_for.
  Tiling(const Context& context, const View& out, int64_t max_rows, int64_t work_bytes,
         int64_t tasks_per_worker = kTasksPerWorker);

  int workers() const { return workers_; }
  int64_t tile_rows() const { return tile_rows_; }

  /// Calls fill(tile, cursors, worker) for each tile, and then writes that tile to the output.
  void for_each(const backend::PairList& list, int64_t width,
                const std::function<void(const RowTile&, TapCursors&, int)>& fill) const;

 private:
  const Context& context_;
  const View& out_;
  int workers_;
  int64_t tile_rows_;
  int64_t task_rows_;
};

}  // namespace foveal::cpu
