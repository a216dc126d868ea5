#pragma once

// These kernels allocate their results.

#include "foveal/backend/nms.h"
#include "foveal/soft_nms.h"

namespace foveal::backend {

/// The boxes are float64 if the scores are, `score_threshold` is set, and `keep` and the fields
/// about it have no meaning.
struct SoftNms : Nms {
  static constexpr std::string_view kName = "soft_nms";
  struct Result {
    Tensor indices;
    Tensor scores;
    Tensor offsets;  ///< int64 [N + 1], on the host.
  };

  SoftNmsMethod method;
  double sigma;
};

struct MatrixNms {
  static constexpr std::string_view kName = "matrix_nms";
  using Result = MatrixNmsResult;

  ConstView bboxes;  ///< [N, M, 4]
  ConstView scores;  ///< [N, C, M], of any float type; fewer than 2^30 in an image
  /// The thresholds are exactly float32 unless the scores are float64, and no count is negative.
  MatrixNmsOptions options;

  const ConstView& subject() const { return bboxes; }
  bool is_float64() const {
    return bboxes.dtype == DType::Float64 || scores.dtype == DType::Float64;
  }
};

}  // namespace foveal::backend
