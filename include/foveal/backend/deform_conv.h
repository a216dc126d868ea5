#pragma once

#include <optional>
#include <string_view>

#include "foveal/deform_conv.h"

namespace foveal::backend {

/// The limit on each side of a padded map, so that float32 holds every tap's position exactly.
inline constexpr int64_t kMaxDeformConvSide = int64_t{1} << 24;

/// What the forward and the backward share. Every axis, and H * W, is below 2^30. The offset and
/// the mask are no wider than the type to compute in: float64 for such an `x`, and else float32.
struct DeformConvInputs {
  ConstView x;                    ///< [N, C, H, W], with at least one channel
  ConstView offset;               ///< [N, offset groups * taps * 2, Ho, Wo]
  ConstView weight;               ///< [Cout, C / groups, Kh, Kw], of the type of `x`
  std::optional<ConstView> mask;  ///< [N, offset groups * taps, Ho, Wo]
  Size2d stride;
  Size2d padding;  ///< Above and to the left.
  Size2d dilation;

  int64_t taps() const { return weight.shape[2] * weight.shape[3]; }
  int64_t groups() const { return x.shape[1] / weight.shape[1]; }
  int64_t offset_groups() const { return offset.shape[1] / (2 * taps()); }
};

struct DeformConv {
  static constexpr std::string_view kName = "deform_conv2d";
  using Result = void;

  DeformConvInputs in;
  std::optional<ConstView> bias;
  View out;  ///< [N, Cout, Ho, Wo], not empty

  const ConstView& subject() const { return in.x; }
};

struct DeformConvBackward {
  static constexpr std::string_view kName = "deform_conv2d_backward";
  using Result = void;

  ConstView grad;  ///< [N, Cout, Ho, Wo], of the type of `x`. It may be empty.
  DeformConvInputs in;
  DeformConvGradients<View> out;  ///< Those that are wanted and not empty.

  const ConstView& subject() const { return in.x; }
};

}  // namespace foveal::backend
