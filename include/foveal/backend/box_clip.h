#pragma once

#include <span>
#include <string_view>

#include "foveal/view.h"

namespace foveal::backend {

struct BoxClip {
  static constexpr std::string_view kName = "box_clip";
  using Result = void;

  /// The maximum coordinates in one image: non-negative integers.
  struct Limit {
    double x;
    double y;
  };

  ConstView boxes;                   ///< [R, ..., 4K]
  std::span<const int64_t> offsets;  ///< [N + 1]
  std::span<const Limit> limits;     ///< [N]
  View out;                          ///< Shaped like `boxes`; may alias it.

  const ConstView& subject() const { return boxes; }
};

}  // namespace foveal::backend
