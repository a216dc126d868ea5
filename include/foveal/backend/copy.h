#pragma once

#include <string_view>

#include "foveal/view.h"

namespace foveal::backend {

/// A copy within one device, between views of the same shape and dtype with any strides. Operators
/// access host memory directly, so only device backends need this kernel.
struct Copy {
  static constexpr std::string_view kName = "copy";
  using Result = void;

  ConstView source;  ///< Not empty.
  View target;

  const ConstView& subject() const { return source; }
};

}  // namespace foveal::backend
