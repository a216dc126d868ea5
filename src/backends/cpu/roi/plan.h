#pragma once

// RoIAlign is separable: pooled = Ay * map * Ax^T, with one sparse matrix an axis. A plan holds a
// box's two matrices, with the samples that share a pixel merged, so that fixed and adaptive
// sampling share the kernels and a huge box costs no more than the map.

#include <cstdint>
#include <span>

#include "backends/cpu/radix_sort.h"
#include "backends/shared/roi/levels.h"
#include "core/buffer.h"

namespace foveal::cpu {

/// A ring of rows up to this size fits each thread's fixed share of scratch.
inline constexpr int64_t kFreeRingBytes = int64_t{4} << 20;

template <class Weight>
struct Tap {
  int32_t index;
  Weight weight;
};

template <class Weight>
struct AxisPlan {
  /// The pixels that are touched, rising. A position in this list is a slot.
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
  int32_t bottom;  // one past
  int32_t left;
  int32_t right;
};

/// Which kernel the plans are for. That decides their direction, and the order of an image's boxes.
enum class Purpose {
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

  /// An image's boxes, in the purpose's order and then by index.
  std::span<const Keyed<uint64_t>> boxes_of(int64_t image) const {
    return order_.subspan(image_starts_[image], image_starts_[image + 1] - image_starts_[image]);
  }
  /// Those of all images, one after the other.
  std::span<const Keyed<uint64_t>> boxes() const { return order_; }

  const Footprint& footprint(int64_t box) const { return footprints_[box]; }
  /// A box's row of the pooled array.
  int64_t row_of(int64_t box) const { return selection_.row_of(box); }
  int64_t box_count() const { return std::ssize(footprints_); }
  int64_t most_rows() const { return most_rows_; }
  int64_t most_column_slots() const { return most_column_slots_; }
  /// About how many bytes could be streamed in the boxes' time.
  int64_t work() const { return work_; }
  /// The lowest bands into which the map can be cut at a cost that is linear in the plans and the
  /// map. A band passes over the boxes above it, and may plan anew each box that crosses it.
  int64_t min_band_rows() const { return min_band_rows_; }

  /// Readies the order, and plan() for this many workers. Where a kernel needs a plan many times,
  /// plans are made now and kept, as far as the size of the call's arrays allows; the others are
  /// made again whenever they are asked for.
  void prepare(Purpose purpose, int workers);

  /// Valid until the worker's next call.
  BoxPlan<Weight> plan(int64_t box, int worker) const {
    return box < kept_count_ ? kept_[box] : build(box, workshop(worker), worker);
  }

 private:
  void sort_boxes(Purpose purpose);
  void keep_plans(int workers);
  int64_t slots_at_most(int64_t reach, int64_t bins) const;
  int64_t bytes_for(const Footprint& footprint) const;
  std::byte* workshop(int worker) const { return workshops_ + 2 * worker * largest_plan_; }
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
  int64_t most_rows_ = 0;
  int64_t most_column_slots_ = 0;
  int64_t work_ = 0;
  int64_t min_band_rows_ = 1;
  int64_t largest_plan_ = 0;

  std::byte* workshops_ = nullptr;  // Room for two of the largest plans, a worker.
  BoxPlan<Weight>* kept_ = nullptr;
  int64_t kept_count_ = 0;
};

}  // namespace foveal::cpu
