#pragma once

// Kernels that follow a rulebook give each worker a range of target rows. It goes through them a
// tile at a time, small enough to stay in cache while every tap adds to it. Each row thus has one
// owner, and takes its taps in order, whatever the tiles and threads.

#include <algorithm>

#include "core/buffer.h"
#include "core/parallel.h"
#include "foveal/backend/sparse/rulebook.h"

namespace foveal::cpu {

/// Consecutive pairs of one tap.
struct PairRun {
  const int32_t* targets;
  const int32_t* sources;
  int64_t size;
  int64_t tap_size;  ///< From the same first pair to the end of the tap, for looking ahead.
};

/// One worker's place in each tap of a pair list.
class TapCursors {
 public:
  TapCursors(const backend::PairList& list, Scratch& scratch)
      : offsets_(list.tap_offsets.elements<int64_t>().data()),
        targets_(list.targets.elements<int32_t>().data()),
        sources_(list.sources.elements<int32_t>().data()),
        places_(scratch.take_span<int64_t>(list.taps())) {}

  int64_t taps() const { return std::ssize(places_); }

  /// Moves every tap to its first target from `row` on.
  void seek(int64_t row) {
    for (int64_t tap = 0; tap < taps(); ++tap) {
      places_[tap] =
          std::lower_bound(targets_ + offsets_[tap], targets_ + offsets_[tap + 1], row) - targets_;
    }
  }

  /// Takes a tap's pairs whose targets are before `end_row`.
  PairRun take(int64_t tap, int64_t end_row) {
    constexpr int64_t kLeap = 16;
    const int64_t begin = places_[tap];
    const int64_t limit = offsets_[tap + 1];
    int64_t end = begin;
    while (end + kLeap <= limit && targets_[end + kLeap - 1] < end_row) end += kLeap;
    if (end + kLeap <= limit) {
      int32_t more = 0;
      for (int64_t i = 0; i < kLeap; ++i) more += targets_[end + i] < static_cast<int32_t>(end_row);
      end += more;
    } else {
      while (end < limit && targets_[end] < end_row) ++end;
    }
    places_[tap] = end;
    return {targets_ + begin, sources_ + begin, end - begin, limit - begin};
  }

 private:
  const int64_t* offsets_;
  const int32_t* targets_;
  const int32_t* sources_;
  std::span<int64_t> places_;
};

/// Shares the tiles of `rows` targets among workers.
class Tiling {
 public:
  static constexpr int64_t kTasksPerWorker = 16;

  /// Tiles have at most `most_rows`. `work_bytes` is the whole work, as for workers_for.
  Tiling(const Context& context, const backend::PairList& list, int64_t rows, int64_t most_rows,
         int64_t work_bytes, Scratch& scratch, int64_t tasks_per_worker = kTasksPerWorker)
      : context_(context),
        rows_(rows),
        workers_(workers_for(context, ceil_div(rows, kLeastSharedRows), work_bytes)) {
    const int64_t share = ceil_div(rows, workers_ == 1 ? 1 : tasks_per_worker * workers_);
    tile_rows_ = std::min(most_rows, std::max(share, std::min(rows, kLeastSharedRows)));
    task_rows_ = round_up(share, tile_rows_);
    for (int worker = 0; worker < workers_; ++worker) cursors_.emplace_back(list, scratch);
  }

  int workers() const { return workers_; }
  int64_t tile_rows() const { return tile_rows_; }

  /// Calls body(first_row, rows, cursors, worker) for each tile.
  template <class Body>
  void for_each(const Body& body) {
    parallel_for(context_, workers_, ceil_div(rows_, task_rows_), [&](int64_t task, int worker) {
      const int64_t end = std::min(rows_, (task + 1) * task_rows_);
      cursors_[worker].seek(task * task_rows_);
      for (int64_t first = task * task_rows_; first < end; first += tile_rows_) {
        body(first, std::min(tile_rows_, end - first), cursors_[worker], worker);
      }
    });
  }

 private:
  static constexpr int64_t kLeastSharedRows = 64;

  const Context& context_;
  int64_t rows_;
  int workers_;
  int64_t tile_rows_;
  int64_t task_rows_;
  std::vector<TapCursors> cursors_;
};

}  // namespace foveal::cpu
