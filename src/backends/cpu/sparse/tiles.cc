#include "backends/cpu/sparse/tiles.h"

#include <algorithm>

#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// The fewest rows per worker. A rough estimate: smaller tiles have too few pairs per tap.
constexpr int64_t kMinWorkerRows = 64;

}  // namespace

TapCursors::TapCursors(const backend::PairList& list, Scratch& scratch)
    : offsets_(list.tap_offsets.elements<int64_t>().data()),
      targets_(list.targets.elements<int32_t>().data()),
      sources_(list.sources.elements<int32_t>().data()),
      positions_(scratch.take_span<int64_t>(list.taps())) {}

void TapCursors::seek(int64_t row) {
  for (int64_t tap = 0; tap < taps(); ++tap) {
    positions_[tap] =
        std::lower_bound(targets_ + offsets_[tap], targets_ + offsets_[tap + 1], row) - targets_;
  }
}

Tiling::Tiling(const Context& context, const backend::PairList& list, int64_t rows,
               int64_t max_rows, int64_t work_bytes, Scratch& scratch, int64_t tasks_per_worker)
    : context_(context),
      rows_(rows),
      workers_(workers_for(context, ceil_div(rows, kMinWorkerRows), work_bytes)) {
  const int64_t share = ceil_div(rows, workers_ == 1 ? 1 : tasks_per_worker * workers_);
  tile_rows_ = std::min(max_rows, std::max(share, std::min(rows, kMinWorkerRows)));
  task_rows_ = round_up(share, tile_rows_);
  for (int worker = 0; worker < workers_; ++worker) cursors_.emplace_back(list, scratch);
}

void Tiling::for_each(const std::function<void(int64_t, int64_t, TapCursors&, int)>& body) {
  parallel_for(context_, workers_, ceil_div(rows_, task_rows_), [&](int64_t task, int worker) {
    const int64_t end = std::min(rows_, (task + 1) * task_rows_);
    cursors_[worker].seek(task * task_rows_);
    for (int64_t first = task * task_rows_; first < end; first += tile_rows_) {
      body(first, std::min(tile_rows_, end - first), cursors_[worker], worker);
    }
  });
}

}  // namespace foveal::cpu
