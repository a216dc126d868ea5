#pragma once

#include <optional>

#include "foveal/box_format.h"
#include "foveal/overlap.h"
#include "foveal/ragged.h"

namespace foveal {

struct NmsOptions {
  /// A box is suppressed when its IoU with a higher-scoring kept box exceeds this. From 0 to 1.
  double iou_threshold = 0.5;
  /// int32 or int64 [R]. Boxes of different classes do not suppress each other.
  std::optional<ConstView> classes{};
  /// Keeps only scores above this. It is rounded to float32 unless the scores are float64.
  std::optional<double> score_threshold{};
  /// Maximum detections per image.
  std::optional<int64_t> max_detections{};
  BoxFormat box_format = BoxFormat::Xyxy;
  /// What the threshold applies to: Iou, or Ios, which merges the tiles of sliced inference.
  Overlap overlap = Overlap::Iou;
};

/// Greedy non-maximum suppression of `boxes` [R, 4] by `scores` [R].
///
/// Returns the int64 indices of the kept boxes by descending score, the lower index first on ties.
/// IoUs are float64 for float64 and integer boxes, and float32 otherwise.
/// A NaN score or a non-finite box is dropped. Inverted and empty boxes overlap nothing.
FOVEAL_API Tensor nms(const Context& context, const ConstView& boxes, const ConstView& scores,
                      const NmsOptions& options);

/// The same for each image of a batch. Indices are relative to each image's first box.
FOVEAL_API RaggedTensor nms(const Context& context, const RaggedView& boxes,
                            const ConstView& scores, const NmsOptions& options);

/// The result of nms_padded. Both are int64 and on the boxes' device.
struct PaddedIndices {
  Tensor indices;  ///< [N, max_detections]: each image's kept boxes, padded with -1.
  Tensor counts;   ///< [N]
};

/// NMS with fixed-size results, so that it needs no device synchronisation and a CUDA graph can
/// capture the call. `options.max_detections` is required. Plain boxes are a batch of one image.
FOVEAL_API PaddedIndices nms_padded(const Context& context, const MaybeRagged& boxes,
                                    const ConstView& scores, const NmsOptions& options);
FOVEAL_API void nms_padded(const Context& context, const MaybeRagged& boxes,
                           const ConstView& scores, const NmsOptions& options, const View& indices,
                           const View& counts);

}  // namespace foveal
