#pragma once

// Boxes and points may be integers on the host. They then count as float64.

#include "ops/call.h"

namespace foveal {

inline DTypeSet geometry_types_on(Device device) {
  return device.is_host() ? kAllTypes : kFloatTypes;
}

inline DType float_type_of(const ConstView& view) {
  return kFloatTypes.contains(view.dtype) ? view.dtype : DType::Float64;
}

/// A copy of a checked host view, in the call's scratch.
View float64_copy(Call& call, const ConstView& view);

/// Floats as they are, and integers as float64. Call it after the checks of shape and size.
ConstView as_floats(Call& call, const ConstView& view);

/// Copies between host views of one shape through float64. Each value must fit the target's type.
void convert_elements(const ConstView& source, const View& target);

}  // namespace foveal
