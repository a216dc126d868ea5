#pragma once

// RoIAlign is separable: pooled = Ay * map * Ax^T, with one sparse matrix per axis. A plan holds a
// box's two matrices, with the samples that share a pixel merged, so that fixed and adaptive
// sampling share the kernels and a huge box costs no more than the map.

#include <cstdint>
#include <span>

#include "backends/cpu/radix_sort.h"
#include "backends/shared/roi/geometry.h"
#include "core/buffer.h"

namespace foveal::cpu {

/// A non-zero entry of a matrix.
template <class Weight>
struct Tap {
  int32_t index;
  Weight weight;
};

/// A matrix in CSR form.
template <class Weight>
struct AxisPlan {
  /// The pixels that are touched, in ascending order. An index into this list is a slot.
  std::span<const int32_t> pixels;
  const int64_t* starts;
  const Tap<Weight>* taps;

  /// Forward: the slots that bin i reads. Backward: the bins that slot i receives from.
  std::span<const Tap<Weight>> operator[](int64_t i) const {
    return {taps + starts[i], taps + starts[i + 1]};
  }
};

template <class Weight>
struct BoxPlan {
  AxisPlan<Weight> rows;
  AxisPlan<Weight> columns;
};

/// The part of the map that a box can touch. It is empty for a box without samples.
struct Footprint {
  int32_t image;
  int32_t top;
  int32_t bottom;  // exclusive, like `right`
  int32_t left;
  int32_t right;
};

/// Which kernel the plans are for. That decides their direction, and the order of an image's boxes.
enum class Traversal {
  ForwardThroughRing,  ///< By last row.
  ForwardInPlace,      ///< Band by band, from left to right: neighbours share what is in cache.
  Backward,            ///< By first row.
};

template <class Weight>
class RoiPlanner {
 public:
  /// `map` is [N, C, H, W] with N at least 1, and `pooled` [R, C, Ph, Pw]. Boxes are numbered
  /// within the selection.
  RoiPlanner(const Context& context, const RoiSelection& selection, const ConstView& map,
             const ConstView& pooled);

  /// An image's boxes, in the traversal's order and then by index.
  std::span<const Keyed<uint64_t>> boxes_of(int64_t image) const {
    return order_.subspan(image_starts_[image], image_starts_[image + 1] - image_starts_[image]);
  }
  /// Those of all images, one after the other.
  std::span<const Keyed<uint64_t>> boxes() const { return order_; }

  const Footprint& footprint(int64_t box) const { return footprints_[box]; }
  /// The box's row in the pooled array.
  int64_t row_of(int64_t box) const { return selection_.row_of(box); }
  int64_t box_count() const { return std::ssize(footprints_); }
  int64_t max_rows() const { return max_rows_; }
  int64_t max_column_slots() const { return max_column_slots_; }
  /// The estimated cost of all boxes, in workers_for()'s bytes.
  int64_t cost() const { return cost_; }
  /// The smallest band height that keeps the cost linear in the plans and the map. Each band skips
  /// over the boxes above it, and may rebuild the plan of each box that crosses it.
  int64_t min_band_rows() const { return min_band_rows_; }

  /// Sorts the boxes, and allocates what plan() needs for this many workers. If the kernel uses a
  /// plan many times, plans are built now and cached, up to a memory budget; the others are rebuilt
  /// on each call of plan().
  void prepare(Traversal traversal, int workers);

  /// Valid until the worker's next call.
  BoxPlan<Weight> plan(int64_t box, int worker) const {
    return box < std::ssize(cached_) ? cached_[box] : build(box, buffer_of(worker), worker);
  }

 private:
  void sort_boxes(Traversal traversal);
  void cache_plans(int workers);
  int64_t max_slots(int64_t reach, int64_t bins) const;
  int64_t bytes_for(const Footprint& footprint) const;
  std::byte* buffer_of(int worker) const { return buffers_ + 2 * worker * max_plan_bytes_; }
  BoxPlan<Weight> build(int64_t box, std::byte* memory, int worker) const;

  Scratch scratch_;
  const Context& context_;
  const RoiSelection& selection_;
  DType dtype_;
  Size2d map_;
  Size2d bins_;
  bool is_backward_ = false;
  int64_t array_bytes_;

  std::span<Footprint> footprints_;
  std::span<const Keyed<uint64_t>> order_;
  int64_t* image_starts_;
  int64_t max_rows_ = 0;
  int64_t max_column_slots_ = 0;
  int64_t cost_ = 0;
  int64_t min_band_rows_ = 1;
  int64_t max_plan_bytes_ = 0;

  std::byte* buffers_ = nullptr;  // Space for two of the largest plans per worker.
  std::span<BoxPlan<Weight>> cached_;
};

}  // namespace foveal::cpu
