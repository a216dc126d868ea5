#pragma once

// In all of these, `out` has the dtype of `subject()` and is not empty. The arithmetic is in
// `arithmetic_type()`.

#include <array>
#include <optional>
#include <string_view>

#include "foveal/box_format.h"
#include "foveal/overlap.h"
#include "foveal/view.h"

namespace foveal::backend {

/// float64 if either array of boxes is, and float32 otherwise.
inline DType arithmetic_type_of(const ConstView& a, const ConstView& b) {
  return a.dtype == DType::Float64 || b.dtype == DType::Float64 ? DType::Float64 : DType::Float32;
}

struct BoxIou {
  static constexpr std::string_view kName = "box_iou";
  using Result = void;

  ConstView boxes1;  ///< [M, 4]
  ConstView boxes2;  ///< [K, 4], of any float type
  BoxFormat box_format;
  View out;  ///< [M, K], or [M] for pairs
  Overlap overlap = Overlap::Iou;

  const ConstView& subject() const { return boxes1; }
  DType arithmetic_type() const { return arithmetic_type_of(boxes1, boxes2); }
  bool is_paired() const { return out.rank() == 1; }
};

struct BoxConvert {
  static constexpr std::string_view kName = "box_convert";
  using Result = void;

  ConstView boxes;  ///< [..., 4]
  BoxFormat in_fmt;
  BoxFormat out_fmt;
  View out;  ///< Shaped like `boxes`; may alias it.

  const ConstView& subject() const { return boxes; }
  DType arithmetic_type() const { return arithmetic_type_of(boxes, boxes); }
};

/// All inputs have been broadcast to the shape of `out`, [..., 4], by strides of zero.
struct BoxCoding {
  using Result = void;

  ConstView values;                          ///< The boxes or deltas; may alias `out`.
  ConstView priors;                          ///< Of any float type.
  std::optional<ConstView> prior_variances;  ///< Likewise.
  std::array<double, 4> variances;           ///< Used without `prior_variances`.
  bool inclusive;
  View out;

  const ConstView& subject() const { return values; }
  DType arithmetic_type() const { return arithmetic_type_of(values, priors); }
};

struct BoxEncode : BoxCoding {
  static constexpr std::string_view kName = "box_encode";
};

struct BoxDecode : BoxCoding {
  static constexpr std::string_view kName = "box_decode";

  double max_log_scale;  ///< Infinity for no cap.
};

}  // namespace foveal::backend
