#pragma once

#include "foveal/view.h"

namespace foveal {

/// `view` with this shape, to which it must broadcast by NumPy's rule.
inline ConstView broadcast(const ConstView& view, const Dims& shape) {
  ConstView result = view;
  result.shape = result.strides = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int own = axis - (shape.size() - view.rank());
    result.strides[axis] = own >= 0 && view.shape[own] != 1 ? view.strides[own] : 0;
  }
  return result;
}

}  // namespace foveal
