#pragma once

#include <string_view>

#include "foveal/view.h"

namespace foveal::backend {

/// A copy within one device, between views of one shape and type with any strides. Front ends read
/// and write host memory themselves, so only a device's backend needs this.
struct Copy {
  static constexpr std::string_view kName = "copy";
  using Result = void;

  ConstView source;  ///< Not empty.
  View target;

  const ConstView& subject() const { return source; }
};

}  // namespace foveal::backend
