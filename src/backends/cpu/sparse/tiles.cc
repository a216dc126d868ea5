#include "backends/cpu/sparse/tiles.h"

#include <algorithm>

#include "backends/cpu/cache.h"
#include "backends/cpu/sparse/rows.h"
#include "core/elements.h"
#include "core/parallel.h"

namespace foveal::cpu {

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

TapCursors* cursors_for(int workers, const backend::PairList& list, Scratch& scratch) {
  auto* const cursors = scratch.take<TapCursors>(workers);
  for (int worker = 0; worker < workers; ++worker) new (cursors + worker) TapCursors(list, scratch);
  return cursors;
}

/// The fewest rows per worker. A rough estimate: smaller tiles have too few pairs per tap.
constexpr int64_t kMinWorkerRows = 64;

Tiling::Tiling(const Context& context, const View& out, int64_t max_rows, int64_t work_bytes,
               int64_t tasks_per_worker)
    : context_(context),
      out_(out),
      workers_(workers_for(context, ceil_div(out.shape[0], kMinWorkerRows), work_bytes)) {
  const int64_t rows = out.shape[0];
  const int64_t share = ceil_div(rows, workers_ == 1 ? 1 : tasks_per_worker * workers_);
  tile_rows_ = std::min(max_rows, std::max(share, std::min(rows, kMinWorkerRows)));
  task_rows_ = round_up(share, tile_rows_);
}

void Tiling::for_each(const backend::PairList& list, int64_t width,
                      const std::function<void(const RowTile&, TapCursors&, int)>& fill) const {
  const int64_t rows = out_.shape[0];
  const bool streaming = should_stream(out_.size() * size_of(out_.dtype));
  const int64_t row_bytes = width * size_of(compute_type(out_.dtype));
  // Rows of the output that already have a tile's form are filled where they are.
  const bool is_in_place =
      !streaming && row_bytes == out_.shape[1] * size_of(out_.dtype) &&
      (reinterpret_cast<uintptr_t>(address_of(out_)) | row_bytes) % kCacheLine == 0;
  const int64_t tile_bytes = is_in_place ? 0 : round_up(tile_rows_ * row_bytes, kCacheLine);
  Scratch scratch(context_);
  auto* const tiles = scratch.take<std::byte>(workers_ * tile_bytes);
  TapCursors* const cursors = cursors_for(workers_, list, scratch);
  parallel_for(context_, workers_, ceil_div(rows, task_rows_), [&](int64_t task, int worker) {
    const int64_t end = std::min(rows, (task + 1) * task_rows_);
    cursors[worker].seek(task * task_rows_);
    for (int64_t first = task * task_rows_; first < end; first += tile_rows_) {
      std::byte* data =
          is_in_place ? address_of(out_) + first * row_bytes : tiles + worker * tile_bytes;
      const RowTile tile{data, first, std::min(tile_rows_, end - first), width};
      fill(tile, cursors[worker], worker);
      if (!is_in_place) write_rows(tile.data, width, first, tile.rows, out_, streaming);
    }
  });
}

}  // namespace foveal::cpu
