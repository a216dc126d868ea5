#pragma once

// RoIAlign is separable: pooled = Ay * map * Ax^T, with one sparse matrix per axis. A plan holds a
// box's two matrices, with the samples that share a pixel merged, so that fixed and adaptive
// sampling share the kernels and a huge box costs no more than the map.

#include <cstdint>
#include <span>

#include "backends/cpu/roi/footprints.h"

namespace foveal::cpu {

/// A non-zero entry of a matrix.
template <class Weight>
struct Tap {
  int32_t index;
  Weight weight;
};

/// Lines of up to this many taps may be padded to one length.
inline constexpr int64_t kMaxPaddedTaps = 4;

/// A matrix in CSR form.
template <class Weight>
struct AxisPlan {
  /// The pixels that are touched, in ascending order. An index into this list is a slot.
  std::span<const int32_t> pixels;
  const int64_t* starts;
  const Tap<Weight>* taps;
  bool is_transposed = false;
  int32_t padded_taps = 0;  ///< Unless zero, every line has this many.

  /// The slots that bin i reads, or if transposed, the bins that slot i receives from.
  std::span<const Tap<Weight>> operator[](int64_t i) const {
    return {taps + starts[i], taps + starts[i + 1]};
  }

  /// The first slot whose pixel is not before this one.
  int64_t slot_from(int64_t pixel) const {
    return std::lower_bound(pixels.begin(), pixels.end(), pixel) - pixels.begin();
  }
};

template <class Weight>
struct BoxPlan {
  AxisPlan<Weight> rows;
  AxisPlan<Weight> columns;
};

template <class Weight>
class RoiPlanner : public Footprints {
 public:
  RoiPlanner(const Context& context, const RoiSelection& selection, const ConstView& map,
             const ConstView& pooled);

  int64_t max_column_slots() const { return max_column_slots_; }
  bool can_cache_all() const { return all_plans_bytes_ <= max_cache_bytes_; }

  /// Sorts the boxes, and allocates what plan() needs for this many workers. If the kernel uses a
  /// plan many times, plans are built now and cached, up to a memory budget; the others are rebuilt
  /// on each call of plan().
  void prepare(Traversal traversal, int workers);

  /// Valid until the worker's next call.
  BoxPlan<Weight> plan(int64_t box, int worker) const {
    return is_cached(box) ? cached_[box] : build(box, buffer_of(worker), worker);
  }

 private:
  bool is_cached(int64_t box) const { return box < std::ssize(cached_); }
  /// Whether plans are for scatter_to_ring(), which wants their columns padded.
  bool scatters() const { return traversal_ == Traversal::Backward; }
  void cache_plans(int workers);
  int64_t max_slots(int64_t reach, int64_t bins) const;
  int64_t bytes_for(const Footprint& area, bool pads) const;
  std::byte* buffer_of(int worker) const { return buffers_ + 2 * worker * max_plan_bytes_; }
  BoxPlan<Weight> build(int64_t box, std::byte* memory, int worker) const;

  Traversal traversal_{};
  int64_t max_column_slots_ = 0;
  int64_t all_plans_bytes_ = 0;
  int64_t max_plan_bytes_ = 0;

  std::byte* buffers_ = nullptr;  // Space for two of the largest plans per worker.
  std::span<BoxPlan<Weight>> cached_;
};

}  // namespace foveal::cpu
