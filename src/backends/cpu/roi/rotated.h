#pragma once

// Rotated RoIAlign is scheduled like the upright kind, by forward.cc and backward.cc, but it is not
// separable. A box's samples are located a vector at a time, and each then blends four pixels, with
// vectors along the channels. Lists of samples are short, so that a giant box needs no more memory
// than another, unless several blocks of channels will use a list and it fits in the plans' cache.

#include "backends/cpu/roi/crowds.h"
#include "backends/cpu/roi/rotated_loops.h"

namespace foveal::cpu {

/// A box, and a worker's memory.
template <class W>
struct RotatedPlan {
  bool is_empty() const { return area.top == area.bottom; }

  Size2d bins;
  Footprint area;
  /// Without it, `samples` has all of the box's. With it, `samples` is room to locate some.
  std::optional<RotatedGrid> grid;
  decltype(SampleLoops<W>::locate) locate;
  Samples<W> samples;
  /// Each holds one bin's channels, or those of a block, and then a default block.
  W* sums;
  double* totals;
  double* crowd_ring;  ///< Takes the gradient in place of the tile's ring, unless it is null.
};

/// Used like a RoiPlanner.
template <class W>
class RotatedPlanner : public Footprints {
 public:
  RotatedPlanner(const Context& context, const RoiSelection& selection, const ConstView& map,
                 const ConstView& pooled);

  static int64_t max_column_slots() { return 0; }
  void prepare(Traversal traversal, int workers);
  /// After prepare(), for a backward pass whose rings hold `ring_size` floats.
  void find_crowds(const Dims& map, int workers, int64_t ring_size);
  const Crowds& crowds() const { return *crowds_; }

  RotatedPlan<W> plan(int64_t box, int worker) const;
  RotatedGrid grid_of(int64_t box) const {
    return {selection_.rois, row_of(box), dtype_, bins_, map_};
  }

 private:
  Samples<W> take_samples(int64_t count);
  void cache_samples();

  decltype(SampleLoops<W>::locate) locate_ = sample_loops<W>(kDefaultBlock).locate;
  std::span<Samples<W>> cached_;  // By box, with no bins if it is not cached.
  std::optional<Crowds> crowds_;
  // For each worker.
  Samples<W> room_{};
  int64_t bin_size_ = 0;
  W* sums_ = nullptr;
  double* totals_ = nullptr;
};

/// Used like RoiLoops, which describes the arguments.
template <class T>
class RotatedLoops : public BlockLoops<T> {
  using W = Wide<T>;

 public:
  using Planner = RotatedPlanner<W>;
  using MapPrefetcher = Prefetcher;  // It steps at every bin, so its steps must be small.
  using BlockLoops<T>::block;

  explicit RotatedLoops(const BlockLoops<T>& blocks)
      : BlockLoops<T>(blocks), loops_(sample_loops<T>(blocks.block)) {}

  void pool_in_place(const RotatedPlan<W>& plan, const InterleavedMap<T>& map, Size2d bins,
                     W* intermediate, T* out, bool streaming) const;
  void pool_from_ring(const RotatedPlan<W>& plan, Ring<W> ring, Size2d bins, W* intermediate,
                      W* pooled, Prefetcher& prefetcher, int64_t steps) const;
  void scatter_to_ring(const RotatedPlan<W>& plan, const Crossing& crossing, const W* grad,
                       int64_t bins_across, W* intermediate, Ring<W> ring,
                       Prefetcher prefetcher) const;

 private:
  const SampleLoops<T>& loops_;
};

}  // namespace foveal::cpu
