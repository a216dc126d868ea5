#pragma once

// Boxes and points may be integers on the host. They then count as float64.

#include "core/strides.h"
#include "ops/call.h"

namespace foveal {

inline DTypeSet geometry_types_on(Device device) {
  return device.is_host() ? kAllTypes : kFloatTypes;
}

inline DType float_type_of(const ConstView& view) {
  return kFloatTypes.contains(view.dtype) ? view.dtype : DType::Float64;
}

/// A copy of a checked host view, in the call's scratch.
inline View float64_copy(Call& call, const ConstView& view) {
  const View copy = call.take_array(view.shape, DType::Float64);
  convert_elements(view, copy);
  return copy;
}

/// Floats as they are, and integers as float64. Call it after the checks of shape and size.
inline ConstView as_floats(Call& call, const ConstView& view) {
  if (kFloatTypes.contains(view.dtype)) return view;
  return float64_copy(call, view);
}

}  // namespace foveal
