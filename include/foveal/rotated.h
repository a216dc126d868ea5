#pragma once

// A rotated box is (cx, cy, w, h, angle). The angle is in radians, and a positive one turns +x
// towards +y. Types are as in boxes.h and nms.h.

#include <optional>

#include "foveal/overlap.h"
#include "foveal/ragged.h"
#include "foveal/roi_align.h"

namespace foveal::rotated {

struct IouOptions {
  Overlap overlap = Overlap::Iou;
  /// Compares each box with the other array's box of the same row, and no others.
  bool paired = false;
};

/// The overlap of each of `a` [M, 5] with each of `b` [K, 5], as [M, K], or if paired, [M].
/// A box with a side that is not positive gives 0, and a non-finite one NaN.
FOVEAL_API Tensor iou(const Context& context, const ConstView& a, const ConstView& b,
                      const IouOptions& options = {});
FOVEAL_API void iou(const Context& context, const ConstView& a, const ConstView& b,
                    const IouOptions& options, const View& out);

/// The corners [..., 4, 2], as (x, y), of `boxes` [..., 5]. At an angle of 0 they are the top left,
/// top right, bottom right and bottom left. A non-finite box gives NaN.
FOVEAL_API Tensor corners(const Context& context, const ConstView& boxes);
FOVEAL_API void corners(const Context& context, const ConstView& boxes, const View& out);

/// The box of least area around each set of points: [..., 5] for [..., P, 2], and [N, 5] for a
/// ragged batch of N sets. It has w >= h, and an angle from -pi/2 to pi/2. No points give zeros,
/// and a set with a non-finite one NaN.
FOVEAL_API Tensor from_points(const Context& context, const MaybeRagged& points);
FOVEAL_API void from_points(const Context& context, const MaybeRagged& points, const View& out);

/// As in foveal::NmsOptions.
struct NmsOptions {
  double iou_threshold = 0.5;
  std::optional<ConstView> classes{};
  std::optional<double> score_threshold{};
  std::optional<int64_t> max_detections{};
  Overlap overlap = Overlap::Iou;
};

/// foveal::nms of `boxes` [R, 5], by the IoU above.
FOVEAL_API Tensor nms(const Context& context, const ConstView& boxes, const ConstView& scores,
                      const NmsOptions& options);
FOVEAL_API RaggedTensor nms(const Context& context, const RaggedView& boxes,
                            const ConstView& scores, const NmsOptions& options);

/// foveal::roi_align over rotated `boxes`: a ragged batch of [R, 5], or an array [R, 6] with the
/// image's index first. The rows of the result run along w. The angle is not scaled.
FOVEAL_API Tensor roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                            const RoiAlignOptions& options);
FOVEAL_API void roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                          const RoiAlignOptions& options, const View& out);

/// The gradient for `x`, whose shape is `input_shape`: the exact adjoint of the above.
FOVEAL_API Tensor roi_align_backward(const Context& context, const ConstView& grad,
                                     const MaybeRagged& boxes, const Dims& input_shape,
                                     const RoiAlignOptions& options);
FOVEAL_API void roi_align_backward(const Context& context, const ConstView& grad,
                                   const MaybeRagged& boxes, const Dims& input_shape,
                                   const RoiAlignOptions& options, const View& out);

}  // namespace foveal::rotated
