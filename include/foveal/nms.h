#pragma once

#include <optional>

#include "foveal/box_format.h"
#include "foveal/ragged.h"

namespace foveal {

struct NmsOptions {
  /// A box is dropped when its IoU with a better kept box is above this. From 0 to 1.
  double iou_threshold = 0.5;
  /// int32 or int64 [R]. Boxes of different classes do not suppress each other.
  std::optional<ConstView> classes{};
  /// Only scores above this take part. It is rounded to float32 unless the scores are float64.
  std::optional<double> score_threshold{};
  /// Stops after this many boxes in an image.
  std::optional<int64_t> max_detections{};
  BoxFormat box_format = BoxFormat::Xyxy;
};

/// Greedy non-maximum suppression of `boxes` [R, 4] by `scores` [R].
///
/// Returns the int64 indices of the kept boxes by falling score, the lower index first on ties.
/// IoUs are float64 for float64 and integer boxes, and else float32.
/// A NaN score or a non-finite box is dropped. Inverted and empty boxes overlap nothing.
FOVEAL_API Tensor nms(const Context& context, const ConstView& boxes, const ConstView& scores,
                      const NmsOptions& options);

/// The same for each image of a batch. Indices count from their own image's first box.
FOVEAL_API RaggedTensor nms(const Context& context, const RaggedView& boxes,
                            const ConstView& scores, const NmsOptions& options);

/// What nms_padded gives. Both are int64 and on the boxes' device.
struct PaddedIndices {
  Tensor indices;  ///< [N, max_detections]: each image's kept boxes, and then -1.
  Tensor counts;   ///< [N]
};

/// NMS with results of a fixed size, so that a device need not be waited for, and a CUDA graph can
/// capture the call. `options.max_detections` is required. Plain boxes are a batch of one image.
FOVEAL_API PaddedIndices nms_padded(const Context& context, const MaybeRagged& boxes,
                                    const ConstView& scores, const NmsOptions& options);
FOVEAL_API void nms_padded(const Context& context, const MaybeRagged& boxes,
                           const ConstView& scores, const NmsOptions& options, const View& indices,
                           const View& counts);

}  // namespace foveal
