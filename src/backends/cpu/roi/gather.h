#pragma once

// The backward pass of upright RoIAlign, on channels-last arrays with many channels. A pixel of the
// result is a weighted sum of a few bins. Listing those terms costs little beside adding them, so
// each pixel is summed whole and written once. Nothing is zeroed first, and the stores overlap with
// the loads.

#include <memory>

#include "backends/shared/roi/geometry.h"

namespace foveal::cpu {

/// With fewer channels, listing the terms takes longer than the separable passes of loops.h.
inline constexpr int64_t kMinGatheredChannels = 128;

/// One map's share of a call. It has all its scratch, and run() writes.
class Pass {
 public:
  virtual ~Pass() = default;
  virtual void run() const = 0;
};

/// For dense, aligned arrays. Null if the boxes have so few bins for their size that finding those
/// of each tile would take longer than the sums.
std::unique_ptr<Pass> gather_gradient(const Context& context, const RoiSelection& selection,
                                      const ConstView& grad, const View& out);

}  // namespace foveal::cpu
