#pragma once

// A 3D box is (x, y, z, dx, dy, dz, yaw), about its centre. The yaw is in radians, and a positive
// one turns +x towards +y. Types are as in boxes.h and nms.h.

#include <optional>

#include "foveal/overlap.h"
#include "foveal/ragged.h"

namespace foveal::boxes3d {

struct IouOptions {
  /// Compares the footprints in a bird's-eye view, in place of the volumes.
  bool bev = false;
  /// Compares each box with the other array's box of the same row, and no others.
  bool paired = false;
};

/// The IoU of each of `a` [M, 7] with each of `b` [K, 7], as [M, K], or if paired, [M].
/// A box with a side that is not positive gives 0, and a non-finite one NaN.
FOVEAL_API Tensor iou(const Context& context, const ConstView& a, const ConstView& b,
                      const IouOptions& options = {});
FOVEAL_API void iou(const Context& context, const ConstView& a, const ConstView& b,
                    const IouOptions& options, const View& out);

/// As in foveal::NmsOptions, and in IouOptions.
struct NmsOptions {
  double iou_threshold = 0.5;
  bool bev = true;
  std::optional<ConstView> classes{};
  std::optional<double> score_threshold{};
  std::optional<int64_t> max_detections{};
  Overlap overlap = Overlap::Iou;
};

/// foveal::nms of `boxes` [R, 7], by the IoU above.
FOVEAL_API Tensor nms(const Context& context, const ConstView& boxes, const ConstView& scores,
                      const NmsOptions& options);
FOVEAL_API RaggedTensor nms(const Context& context, const RaggedView& boxes,
                            const ConstView& scores, const NmsOptions& options);

}  // namespace foveal::boxes3d
