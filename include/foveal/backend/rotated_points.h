#pragma once

#include <span>
#include <string_view>

#include "foveal/view.h"

namespace foveal::backend {

struct RotatedCorners {
  static constexpr std::string_view kName = "rotated.corners";
  using Result = void;

  ConstView boxes;  ///< [..., 5], not empty
  View out;         ///< [..., 4, 2], of the same type

  const ConstView& subject() const { return boxes; }
};

/// Computes in float64, whatever the points' type.
struct RotatedFromPoints {
  static constexpr std::string_view kName = "rotated.from_points";
  using Result = void;

  ConstView points;                  ///< [..., P, 2], or with `offsets`, [R, 2]
  std::span<const int64_t> offsets;  ///< [N + 1] for a ragged batch, and otherwise empty.
  int64_t max_points;                ///< The size of the largest set, below 2^30.
  View out;                          ///< [..., 5] or [N, 5], of the same type, and not empty

  const ConstView& subject() const { return points; }
  int64_t set_count() const { return out.size() / 5; }
  int64_t size_of_set(int64_t set) const {
    return offsets.empty() ? max_points : offsets[set + 1] - offsets[set];
  }
};

}  // namespace foveal::backend
