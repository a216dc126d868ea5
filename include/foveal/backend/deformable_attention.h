#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "foveal/deformable_attention.h"

namespace foveal::backend {

inline constexpr int64_t kMaxAttentionSide = int64_t{1} << 24;

/// One level of the pyramid. It has the points from the previous level's `end_point` to its own.
struct AttentionLevel {
  int64_t height;
  int64_t width;
  int64_t first_pixel;
  int64_t end_point;
};

/// Where the queries sample. Locations and weights are floats no wider than the type to compute
/// in: float64 for float64 values, and else float32. Every axis, and K, is below 2^30.
struct AttentionSampling {
  std::span<const AttentionLevel> levels;  ///< At least one, and at most S.
  /// [L, 2], unchecked, if the host has not read them: `levels` then has only its points. Unless
  /// each side is from 1 to kMaxAttentionSide and the levels have S pixels, nothing is sampled.
  std::optional<ConstView> device_shapes;
  ConstView locations;  ///< [N, Q, heads, K, 2], or with two axes in place of K
  ConstView weights;    ///< The same without the last axis
  bool discrete;

  int64_t points() const { return levels.back().end_point; }
};

struct DeformableAttention {
  static constexpr std::string_view kName = "deformable_attention";
  using Result = void;

  ConstView value;  ///< [N, S, heads, C]
  AttentionSampling sampling;
  View out;  ///< [N, Q, heads, C], not empty

  const ConstView& subject() const { return value; }
};

struct DeformableAttentionBackward {
  static constexpr std::string_view kName = "deformable_attention_backward";
  using Result = void;

  ConstView grad;  ///< [N, Q, heads, C], of the values' type
  ConstView value;
  AttentionSampling sampling;
  DeformableAttentionGradients<View> out;  ///< Not all empty; every element is written

  const ConstView& subject() const { return value; }
};

}  // namespace foveal::backend
