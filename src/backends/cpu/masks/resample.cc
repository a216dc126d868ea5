// Masks are made in two steps, for a group at a time whose cells stay in cache.
//
// 1. The cells under each window. One row of all the prototypes is packed into the L1 cache, and
//    serves every mask that it crosses. So prototypes are read once, and multiplied only in boxes.
// 2. The pixels, tile by tile. Each row of cells is stretched once, by permuting vectors, and then
//    a pixel costs at most one blend between such rows, and a comparison.
//
// The arithmetic is the reference's, operation for operation, which gives the same pixels.

#include <memory>

#include "backends/cpu/cache.h"
#include "backends/cpu/convert.h"
#include "backends/cpu/masks/loops.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// The cells of a group, unless one mask has more. Each group reads the prototypes again.
constexpr int64_t kGroupBytes = int64_t{2} << 20;

/// The part of a range that lies inside [0, length), which may be empty.
CellRange inside(CellRange range, int64_t length) {
  const int64_t first = std::clamp<int64_t>(range.first, 0, length);
  return {first, std::clamp(range.end(), first, length) - first};
}

/// Part `index` of `parts` nearly equal ones, as (first, count).
std::pair<int64_t, int64_t> share_of(int64_t length, int64_t index, int64_t parts) {
  const int64_t first = length * index / parts;
  return {first, length * (index + 1) / parts - first};
}

template <class Real>
class Resampler {
 public:
  Resampler(const Context& context, const backend::ResampleMasks& call)
      : scratch_(context),
        context_(context),
        call_(call),
        planes_(dense_input(context, call.planes, scratch_)),
        height_(planes_.shape[1]),
        width_(planes_.shape[2]),
        depth_(call.coefficients ? planes_.shape[0] : 1) {}

  void run() {
    const std::span<Job> jobs = list_jobs();
    int64_t total = 0;
    int64_t largest = kGroupBytes / sizeof(Real);
    for (const Job& job : jobs) {
      total = saturating_sum(total, job.cells.size());
      largest = std::max(largest, job.cells.size());
    }
    const std::span<Real> values = scratch_.take_span<Real>(std::min(total, largest));
    workers_ = workers_for(context_, call_.coefficients ? height_ + 3 : std::ssize(jobs),
                           saturating_product(total, depth_ * sizeof(Real) / 2));
    if (call_.coefficients) take_scratch_for_sums(*call_.coefficients);

    for (auto first = jobs.begin(), last = first; first != jobs.end(); first = last) {
      for (auto free = values; last != jobs.end() && last->cells.size() <= std::ssize(free);
           ++last) {
        last->cells.values = free.data();
        free = free.subspan(last->cells.size());
      }
      call_.coefficients ? sum_prototypes({first, last}) : copy_grids({first, last});
      fill_windows({first, last});
    }
  }

 private:
  /// A mask whose window is not empty.
  struct Job {
    int64_t index;
    int64_t first_tile;
    int64_t end_tile;
    Cells<Real> cells;
  };

  std::span<Job> list_jobs() {
    Job* const jobs = scratch_.take<Job>(std::ssize(call_.windows));
    Job* next = jobs;
    for (int64_t k = 0, tiles = 0; k < std::ssize(call_.windows); ++k) {
      const backend::MaskWindow& window = call_.windows[k];
      if (window.size() == 0) continue;
      const int64_t first = tiles;
      tiles += ceil_div(window.width, kMaskTileSide) * ceil_div(window.height, kMaskTileSide);
      std::construct_at(next++, Job{k, first, tiles, {MaskPatch(call_, k), nullptr}});
    }
    return {jobs, next};
  }

  void take_scratch_for_sums(const ConstView& coefficients) {
    const ConstView dense = dense_input(context_, coefficients, scratch_);
    weights_ = scratch_.take<Real>(dense.size());
    convert_run(address_of(dense), dense.dtype, weights_, dtype_of<Real>(), dense.size());
    // An odd number of lines spreads the planes over all sets of the cache.
    constexpr int64_t kLine = kCacheLine / sizeof(Real);
    packed_pitch_ = (ceil_div(width_ + 3 + kCellSlack, kLine) | 1) * kLine;
    const int64_t size = saturating_product(depth_ * packed_pitch_, workers_);
    packed_ = scratch_.take<Real>(size);
    std::fill_n(packed_, size, 0);
  }

  /// Copies `rows` runs of the planes, converting them.
  void copy_runs(int64_t first, int64_t stride, int64_t rows, int64_t count, Real* to,
                 int64_t pitch) const {
    if (planes_.dtype == dtype_of<Real>())
      return loops_.pack(address_of<Real>(planes_) + first, stride, to, pitch, rows, count, false);
    for (int64_t i = 0; i < rows; ++i) {
      convert_run(address_of(planes_) + (first + i * stride) * size_of(planes_.dtype),
                  planes_.dtype, to + i * pitch, dtype_of<Real>(), count);
    }
  }

  void copy_grids(std::span<const Job> group) const {
    parallel_for(context_, workers_, std::ssize(group), [&](int64_t task, int /*worker*/) {
      const Cells<Real>& cells = group[task].cells;
      const CellRange rows = inside(cells.patch.rows, height_);
      const CellRange columns = inside(cells.patch.columns, width_);
      std::fill_n(cells.values, cells.size(), 0);
      copy_runs((group[task].index * height_ + rows.first) * width_ + columns.first, width_,
                rows.count, columns.count,
                cells.row(rows.first) + columns.first - cells.patch.columns.first, cells.pitch());
    });
  }

  void sum_prototypes(std::span<const Job> group) const {
    CellRange rows = group.front().cells.patch.rows;
    for (const Job& job : group) rows = rows.joined(job.cells.patch.rows);
    parallel_for(context_, workers_, rows.count, [&](int64_t task, int worker) {
      sum_row(group, rows.first + task, packed_ + worker * depth_ * packed_pitch_ + 1);
    });
  }

  /// `packed` is column 0 of a row for each plane, with zeros on either side.
  void sum_row(std::span<const Job> group, int64_t y, Real* packed) const {
    std::optional<CellRange> needed;
    for (const Job& job : group) {
      const MaskPatch& patch = job.cells.patch;
      if (patch.rows.contains(y)) needed = patch.columns.joined(needed.value_or(patch.columns));
    }
    if (!needed) return;
    const CellRange columns = inside(*needed, width_);
    if (y >= 0 && y < height_) {
      copy_runs(y * width_ + columns.first, height_ * width_, depth_, columns.count,
                packed + columns.first, packed_pitch_);
    } else {
      std::fill_n(packed - 1, depth_ * packed_pitch_, 0);
    }
    for (const Job& job : group) {
      const MaskPatch& patch = job.cells.patch;
      if (!patch.rows.contains(y)) continue;
      loops_.sum_rows(packed + patch.columns.first, packed_pitch_, weights_ + job.index * depth_,
                      depth_, job.cells.row(y), patch.columns.count);
    }
  }

  void fill_windows(std::span<const Job> group) const {
    // A rough estimate for workers_for(): what a row or a column costs besides its pixels.
    constexpr int64_t kTapsCostBytes = 64;
    int64_t bytes = 0;
    for (const Job& job : group) {
      const backend::MaskWindow& window = call_.windows[job.index];
      bytes += 3 * window.size() + kTapsCostBytes * (window.width + window.height);
    }
    const int64_t tiles = group.back().end_tile - group.front().first_tile;
    const auto fill = [&](int64_t task, int /*worker*/) {
      const int64_t tile = group.front().first_tile + task;
      const Job& job = *std::ranges::upper_bound(group, tile, {}, &Job::end_tile);
      const backend::MaskWindow& window = call_.windows[job.index];
      const int64_t across = ceil_div(window.width, kMaskTileSide);
      const int64_t down = ceil_div(window.height, kMaskTileSide);
      const auto [x, width] = share_of(window.width, (tile - job.first_tile) % across, across);
      const auto [y, height] = share_of(window.height, (tile - job.first_tile) / across, down);
      loops_.fill_tile(
          job.cells,
          {window.left + x, window.top + y, width, height, window.offset + y * window.width + x},
          static_cast<Real>(call_.threshold), address_of<uint8_t>(call_.pixels), window.width);
    };
    parallel_for(context_, workers_for(context_, tiles, bytes), tiles, fill);
  }

  Scratch scratch_;
  const Context& context_;
  const backend::ResampleMasks& call_;
  const MaskLoops<Real> loops_ = mask_loops<Real>();
  const ConstView planes_;
  const int64_t height_;
  const int64_t width_;
  const int64_t depth_;
  int workers_ = 1;  // In the first step.
  Real* weights_ = nullptr;
  Real* packed_ = nullptr;
  int64_t packed_pitch_ = 0;
};

}  // namespace

template <>
void kernel(const Context& context, const backend::ResampleMasks& call) {
  if (call.pixels.size() == 0) return;
  if (call.arithmetic_type() == DType::Float64) return Resampler<double>(context, call).run();
  Resampler<float>(context, call).run();
}

}  // namespace foveal::cpu
