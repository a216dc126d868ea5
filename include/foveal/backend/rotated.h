#pragma once

// These serve foveal::rotated, whose boxes have 5 columns, and foveal::boxes3d, whose boxes have 7.

#include "foveal/backend/boxes.h"
#include "foveal/backend/nms.h"
#include "foveal/overlap.h"

namespace foveal::backend {

struct RotatedIou {
  static constexpr std::string_view kName = "rotated.iou";
  using Result = void;

  ConstView a;  ///< [M, 5] or [M, 7]
  ConstView b;  ///< K such rows, of any float type
  Overlap overlap;
  bool is_flat;  ///< Whether only footprints count. Always so with 5 columns.
  View out;      ///< [M, K], or [M] for pairs. It has the dtype of `a`, and is not empty.

  const ConstView& subject() const { return a; }
  DType arithmetic_type() const { return arithmetic_type_of(a, b); }
  bool is_paired() const { return out.rank() == 1; }
};

/// `boxes` is [R, 5] or [R, 7], and `box_format` has no meaning.
struct RotatedNms : Nms {
  static constexpr std::string_view kName = "rotated.nms";

  bool is_flat;  ///< As above.
};

}  // namespace foveal::backend
