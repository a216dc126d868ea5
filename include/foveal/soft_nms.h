#pragma once

// The kinds of NMS that lower the scores of overlapping boxes, rather than drop them. They compute
// in float64 if the boxes or the scores are float64 or integers, and otherwise in float32.
// A NaN score or a non-finite box is dropped. Inverted and empty boxes overlap nothing.

#include <optional>

#include "foveal/box_format.h"
#include "foveal/ragged.h"

namespace foveal {

/// The factor by which a kept box lowers another's score.
enum class SoftNmsMethod {
  Gaussian,  ///< exp(-IoU^2 / sigma)
  Linear,    ///< 1 - IoU, if the IoU exceeds iou_threshold
};

struct SoftNmsOptions {
  SoftNmsMethod method = SoftNmsMethod::Gaussian;
  double sigma = 0.5;
  double iou_threshold = 0.3;
  /// A box is dropped once its score is not above this. Rounded as in NmsOptions.
  double score_threshold = 0.001;
  /// int32 or int64 [R]. Boxes of different classes do not lower each other's scores.
  std::optional<ConstView> classes{};
  /// Maximum detections per image.
  std::optional<int64_t> max_detections{};
  BoxFormat box_format = BoxFormat::Xyxy;
};

/// The result of soft_nms, of Tensors or RaggedTensors.
template <class Array>
struct ScoredIndices {
  Array
      indices;  ///< int64: the kept boxes by descending final score, the lower index first on ties.
  Array scores;  ///< Their final scores, in the scores' type, or float64 for integers.
};

/// Soft-NMS of `boxes` [R, 4] by `scores` [R]: keeps the best box, lowers the scores of those that
/// overlap it, and repeats. A factor never raises a score, so a negative one stays as it is.
FOVEAL_API ScoredIndices<Tensor> soft_nms(const Context& context, const ConstView& boxes,
                                          const ConstView& scores,
                                          const SoftNmsOptions& options = {});

/// The same for each image of a batch. Indices are relative to each image's first box.
FOVEAL_API ScoredIndices<RaggedTensor> soft_nms(const Context& context, const RaggedView& boxes,
                                                const ConstView& scores,
                                                const SoftNmsOptions& options = {});

/// Paddle's. Both thresholds are rounded as in NmsOptions.
struct MatrixNmsOptions {
  double score_threshold = 0;  ///< Only scores above this take part.
  double post_threshold = 0;   ///< Keeps only final scores above this.
  int64_t nms_top_k = -1;      ///< Maximum boxes that take part per class, or -1 for all.
  int64_t keep_top_k = -1;     ///< Maximum detections per image, or -1 for all.
  bool use_gaussian = false;
  double gaussian_sigma = 2;
  int64_t background_label = 0;  ///< A class to leave out, or -1 for none.
  bool normalized = true;        ///< False adds 1 to widths and heights, as for pixel indices.
};

struct MatrixNmsResult {
  /// [K, 6] of (class, score, x1, y1, x2, y2), in the type computed in: image after image, each by
  /// descending score. On ties the lower class comes first, then the box that ranked higher.
  Tensor out;
  Tensor rois_num;  ///< int64 [N]: each image's number of rows.
  Tensor index;     ///< int64 [K, 1]: image * M + box.
};

/// Paddle's matrix NMS of `bboxes` [N, M, 4] by `scores` [N, C, M]. See docs/nms.md.
FOVEAL_API MatrixNmsResult matrix_nms(const Context& context, const ConstView& bboxes,
                                      const ConstView& scores, const MatrixNmsOptions& options);

}  // namespace foveal
