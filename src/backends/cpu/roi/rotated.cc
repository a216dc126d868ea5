#include "backends/cpu/roi/rotated.h"

#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// A bin with more samples is taken in patches, which leave out most of what is off the map.
constexpr int64_t kMaxSmallBin = 128;
static_assert(RotatedGrid::kPatchRows * RotatedGrid::kPatchColumns <= kMaxLocated);
/// Boxes located per task. A rough balance between scheduling cost and even loads.
constexpr int64_t kBoxesPerTask = 64;
/// The cost of locating a sample, in workers_for()'s bytes. A rough estimate.
constexpr int64_t kLocateCostBytes = 64;
/// Sums stored at once when pooling in place. Short runs of stores overlap with the next loads.
constexpr int64_t kStoredAtOnce = 256;

bool has_small_bins(const RotatedGrid& grid) {
  return saturating_product(grid.rows.per_bin, grid.columns.per_bin) <= kMaxSmallBin;
}

/// The most samples along an axis that are less than a pixel from one point.
double samples_per_pixel(const GridAxis& axis) {
  return std::clamp(2 / std::abs(axis.step()), 1.0, static_cast<double>(axis.count));
}

template <class W>
Samples<W> locate(const RotatedPlan<W>& plan, const Patch& patch) {
  const Samples<W>& room = plan.samples;
  plan.locate(*plan.grid, plan.area, patch, room.neighbours, room.weights);
  return {room.neighbours, room.weights, patch.bins.height * patch.bins.width,
          patch.per_bin.height * patch.per_bin.width};
}

/// Calls visit(first_bin, patch) for patches of as many small bins as can be located at once.
template <class Visitor>
void for_each_group(const RotatedGrid& grid, const Visitor& visit) {
  const Size2d bins = grid.bins;
  const Size2d per_bin{grid.rows.per_bin, grid.columns.per_bin};
  const int64_t fitting = kMaxLocated / (per_bin.height * per_bin.width);
  const int64_t rows = std::max<int64_t>(fitting / bins.width, 1);
  for (int64_t y = 0; y < bins.height; y += rows) {
    for (int64_t x = 0; x < bins.width; x += fitting) {
      const Size2d group{std::min(rows, bins.height - y), std::min(fitting, bins.width - x)};
      visit(y * bins.width + x, Patch{y * per_bin.height, x * per_bin.width, per_bin, group});
    }
  }
}

/// Calls visit(first_bin, samples) for all the bins of a box, unless they are large.
template <class W, class Visitor>
bool for_small_bins(const RotatedPlan<W>& plan, const Visitor& visit) {
  if (!plan.grid) {
    visit(0, plan.samples);
    return true;
  }
  if (!has_small_bins(*plan.grid)) return false;
  for_each_group(*plan.grid, [&](int64_t first_bin, const Patch& patch) {
    visit(first_bin, locate(plan, patch));
  });
  return true;
}

/// Pools a large bin into plan.sums, given pool(samples, sums) for one patch. There may be
/// thousands of patches, so they are added in double.
template <class W, class Pool>
void pool_large_bin(const RotatedPlan<W>& plan, int64_t bin, int64_t channels, const Pool& pool) {
  std::fill_n(plan.totals, channels, 0.0);
  plan.grid->for_each_patch(bin, [&](const Patch& patch) {
    pool(locate(plan, patch), plan.sums);
    for (int64_t c = 0; c < channels; ++c) plan.totals[c] += plan.sums[c];
  });
  for (int64_t c = 0; c < channels; ++c) plan.sums[c] = static_cast<W>(plan.totals[c]);
}

}  // namespace

template <class W>
RotatedPlanner<W>::RotatedPlanner(const Context& context, const RoiSelection& selection,
                                  const ConstView& map, const ConstView& pooled)
    : Footprints(context, selection, map, pooled) {
  measure([this](int64_t box) {
    const RotatedGrid grid = grid_of(box);
    const Footprint area = grid.footprint();
    const int64_t bins = bins_.height * bins_.width;
    int64_t samples = saturating_product(grid.rows.count, grid.columns.count);
    if (selection_.rois.sampling_ratio == 0) {
      samples =
          std::min(samples, bins + int64_t{area.bottom - area.top} * (area.right - area.left));
    }
    return Work{area, saturating_sum(saturating_product(samples, 2), bins), samples};
  });
}

template <class W>
void RotatedPlanner<W>::prepare(Traversal traversal, int workers) {
  sort_boxes(traversal);
  const int64_t channels = traversal == Traversal::ForwardInPlace ? channels_ : kDefaultBlock;
  bin_size_ = round_up(channels, kDefaultBlock) + kDefaultBlock;
  room_ = take_samples(workers * kMaxLocated);
  sums_ = scratch_.take<W>(workers * bin_size_);
  totals_ = scratch_.take<double>(workers * bin_size_);
  if (traversal != Traversal::ForwardInPlace && channels_ > kDefaultBlock) cache_samples();
}

template <class W>
void RotatedPlanner<W>::find_crowds(const Dims& map, int workers, int64_t ring_size) {
  const auto terms_of = [this](int64_t box) {
    const RotatedGrid grid = grid_of(box);
    return samples_per_pixel(grid.rows) * samples_per_pixel(grid.columns);
  };
  crowds_.emplace(*this, map, terms_of, scratch_).take_rings(workers, ring_size, scratch_);
}

/// As bins of one sample.
template <class W>
Samples<W> RotatedPlanner<W>::take_samples(int64_t count) {
  return {scratch_.take<Neighbours>(count), scratch_.take<W>(4 * count), count, 1};
}

/// The lists are in the order of the boxes' use, which the hardware prefetches.
template <class W>
void RotatedPlanner<W>::cache_samples() {
  const int64_t capacity = (max_cache_bytes_ - box_count() * int64_t{sizeof(Samples<W>)}) /
                           int64_t{sizeof(Neighbours) + 4 * sizeof(W)};
  if (capacity <= 0) return;
  const auto size_of_list = [](const Samples<W>& list) {
    return list.bins == 0 ? 0 : list.bins * list.per_bin + kSpareSamples;
  };
  const auto lists = scratch_.take_span<Samples<W>>(box_count());
  int64_t count = 0;
  for (int64_t box = 0; box < box_count(); ++box) {
    const RotatedGrid grid = grid_of(box);
    lists[box] = {};
    if (footprint(box).bottom > 0 && has_small_bins(grid))
      lists[box] = {{}, {}, bins_.height * bins_.width, grid.rows.per_bin * grid.columns.per_bin};
    if (count + size_of_list(lists[box]) > capacity) lists[box] = {};
    count += size_of_list(lists[box]);
  }
  Samples<W> rest = take_samples(count);
  for (int64_t box = 0; box < box_count(); ++box) {
    Samples<W>& list = lists[box];
    list = {rest.neighbours, rest.weights, list.bins, list.per_bin};
    rest = rest.slice(size_of_list(list), 0);
  }
  const int64_t cost = count * kLocateCostBytes;
  parallel_for_ranges(context_, box_count(), kBoxesPerTask, cost, [&](int64_t first, int64_t size) {
    for (int64_t box = first; box < first + size; ++box) {
      const Samples<W>& list = lists[box];
      if (list.bins == 0) continue;
      const RotatedGrid grid = grid_of(box);
      for_each_group(grid, [&](int64_t first_bin, const Patch& patch) {
        const Samples<W> to = list.slice(first_bin, 0);
        locate_(grid, footprint(box), patch, to.neighbours, to.weights);
      });
    }
  });
  cached_ = lists;
}

template <class W>
RotatedPlan<W> RotatedPlanner<W>::plan(int64_t box, int worker) const {
  const bool is_cached = !cached_.empty() && cached_[box].bins > 0;
  return {bins_,
          footprint(box),
          is_cached ? std::nullopt : std::optional(grid_of(box)),
          locate_,
          is_cached ? cached_[box] : room_.slice(worker * kMaxLocated, 0),
          sums_ + worker * bin_size_,
          totals_ + worker * bin_size_,
          crowds_ ? crowds_->ring_for(box, worker) : nullptr};
}

template <class T>
void RotatedLoops<T>::pool_in_place(const RotatedPlan<W>& plan, const InterleavedMap<T>& map,
                                    Size2d bins, W* intermediate, T* out, bool streaming) const {
  const int64_t channels = map.channels;
  const int64_t area = bins.height * bins.width;
  if (plan.is_empty()) return this->zero_rows(out, 0, 1, area * channels, streaming);
  const auto store = [&](const W* sums, int64_t bin, int64_t count) {
    loops_.store_rows(sums, 0, out + bin * channels, 0, 1, count * channels, streaming);
  };
  const int64_t batch = std::max<int64_t>(kStoredAtOnce / channels, 1);
  W* sums = batch > 1 ? intermediate : plan.sums;
  const auto pool_group = [&](int64_t first_bin, const Samples<W>& group) {
    for (int64_t i = 0; i < group.bins; i += batch) {
      const int64_t count = std::min(batch, group.bins - i);
      loops_.pool_in_place(group.slice(i, count), map, sums);
      store(sums, first_bin + i, count);
    }
  };
  if (for_small_bins(plan, pool_group)) return;
  for (int64_t bin = 0; bin < area; ++bin) {
    pool_large_bin(plan, bin, channels,
                   [&](const Samples<W>& patch, W* to) { loops_.pool_in_place(patch, map, to); });
    store(plan.sums, bin, 1);
  }
}

template <class T>
void RotatedLoops<T>::pool_from_ring(const RotatedPlan<W>& plan, Ring<W> ring, Size2d bins,
                                     W* /*intermediate*/, W* pooled, Prefetcher& prefetcher,
                                     int64_t steps) const {
  const int64_t area = bins.height * bins.width;
  if (plan.is_empty()) {
    std::fill_n(pooled, area * block, W{0});
    return;
  }
  const int64_t steps_per_bin = ceil_div(steps * (bins.height + bins.width), area);
  const auto pool = [&](const Samples<W>& samples, W* to) {
    loops_.pool_from_ring(samples, ring, to, prefetcher, steps_per_bin);
  };
  const auto pool_group = [&](int64_t first_bin, const Samples<W>& group) {
    pool(group, pooled + first_bin * block);
  };
  if (for_small_bins(plan, pool_group)) return;
  for (int64_t bin = 0; bin < area; ++bin) {
    pool_large_bin(plan, bin, block, pool);
    std::copy_n(plan.sums, block, pooled + bin * block);
  }
}

template <class T>
void RotatedLoops<T>::scatter_to_ring(const RotatedPlan<W>& plan, const Crossing& crossing,
                                      const W* grad, int64_t bins_across, W* /*intermediate*/,
                                      Ring<W> ring, Prefetcher prefetcher) const {
  const int64_t area = plan.bins.height * bins_across;
  const int64_t steps_per_bin = prefetcher.steps_for(area);
  const auto scatter = [&](int64_t first_bin, const Samples<W>& samples) {
    const auto add_to = [&](auto* loop, auto* sums) {
      loop(samples, grad + first_bin * block, {sums, ring.row_offsets}, crossing.first_slot,
           crossing.end_slot, prefetcher, steps_per_bin);
    };
    plan.crowd_ring ? add_to(loops_.scatter_to_doubles, plan.crowd_ring)
                    : add_to(loops_.scatter_to_ring, ring.data);
  };
  if (for_small_bins(plan, scatter)) return;
  for (int64_t bin = 0; bin < area; ++bin)
    plan.grid->for_each_patch(bin, [&](const Patch& patch) { scatter(bin, locate(plan, patch)); });
}

template class RotatedPlanner<float>;
template class RotatedPlanner<double>;
template class RotatedLoops<float>;
template class RotatedLoops<double>;
template class RotatedLoops<Float16>;
template class RotatedLoops<BFloat16>;

}  // namespace foveal::cpu
