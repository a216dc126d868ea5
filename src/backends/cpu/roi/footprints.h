#pragma once

// What scheduling needs to know of upright and rotated boxes alike: where each lies, what it costs,
// and the order in which to take them.

#include <functional>
#include <span>

#include "backends/shared/roi/geometry.h"
#include "core/buffer.h"

namespace foveal::cpu {

/// Which kernel runs. That decides the order of an image's boxes, and the direction of their plans.
enum class Traversal {
  ForwardThroughRing,  ///< By last row.
  ForwardInPlace,      ///< Band by band, from left to right: neighbours share what is in cache.
  Backward,            ///< By first row.
  Gathering,           ///< By first row, for gather.h.
};

struct BoxRange {
  int64_t first;
  int64_t end;
};

/// The base of a planner. Once it is prepared, boxes are numbered by image and then in the
/// traversal's order, so that what is stored for each is read from one end to the other.
class Footprints {
 public:
  BoxRange boxes_of(int64_t image) const {
    return {image_starts_[image], image_starts_[image + 1]};
  }
  /// Backward: those that start above `bottom`, from the first that reaches `top`.
  BoxRange boxes_near(int64_t image, int64_t top, int64_t bottom) const;

  const Footprint& footprint(int64_t box) const { return footprints_[box]; }
  /// The box's row in the pooled array.
  int64_t row_of(int64_t box) const { return rows_ != nullptr ? rows_[box] : box; }
  int64_t box_count() const { return std::ssize(footprints_); }
  int64_t max_rows() const { return max_rows_; }
  /// The estimated cost of all boxes, in workers_for()'s bytes.
  int64_t cost() const { return cost_; }
  /// The smallest band height that keeps the cost linear in the plans and the map. Each band skips
  /// over the boxes above it, and may rebuild the plan of each box that crosses it.
  int64_t min_band_rows() const { return min_band_rows_; }

 protected:
  struct Work {
    Footprint area;      ///< Without its image.
    int64_t pixels;      ///< Read or written, per channel.
    int64_t plan_steps;  ///< A step takes roughly as long as writing eight pixels.
  };

  /// `map` is [N, C, H, W] with N at least 1, and `pooled` [R, C, Ph, Pw].
  Footprints(const Context& context, const RoiSelection& selection, const ConstView& map,
             const ConstView& pooled);

  /// Records work_of(box) for each box.
  void measure(const std::function<Work(int64_t)>& work_of);
  void sort_boxes(Traversal traversal);

  Scratch scratch_;
  const Context& context_;
  const RoiSelection& selection_;
  DType dtype_;
  int64_t channels_;
  Size2d map_;
  Size2d bins_;
  int64_t max_cache_bytes_;  ///< For plans that are used many times.

 private:
  std::span<Footprint> footprints_;
  const uint32_t* rows_;  // As in RoiSelection.
  std::span<int64_t> image_starts_;
  int64_t max_rows_ = 0;
  int64_t cost_ = 0;
  int64_t min_band_rows_ = 1;
};

}  // namespace foveal::cpu
