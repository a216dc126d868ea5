#pragma once

#include "bindings/python/invocation.h"
#include "foveal/masks.h"

namespace foveal::python {

/// A `foveal.Masks`, whose arrays are of the same kind as the call's other results.
nb::object masks_result(const Invocation& call, Masks&& masks);

}  // namespace foveal::python
