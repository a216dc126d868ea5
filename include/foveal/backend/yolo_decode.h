#pragma once

#include <optional>
#include <string_view>

#include "foveal/view.h"

namespace foveal::backend {

struct YoloDecode {
  static constexpr std::string_view kName = "yolo_decode";
  using Result = void;

  ConstView x;  ///< [..., F]
  /// These three are [..., 2], broadcast with zero strides, of any type, and on the device of `x`
  /// or on the host.
  ConstView grid;
  ConstView stride;
  ConstView anchor_grid;
  double offset;
  bool logits;
  View out;                     ///< Shaped like `x`; may alias it.
  std::optional<View> max_abs;  ///< One element.

  const ConstView& subject() const { return x; }
};

}  // namespace foveal::backend
