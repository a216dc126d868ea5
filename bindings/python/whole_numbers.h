#pragma once

#include "foveal/tensor.h"

namespace foveal::python {

/// An int64 copy of a host array of any type, such as the class column of a table of detections.
/// Throws an Error, whose message goes after the argument's name, for a value that would change.
Tensor whole_numbers(const Context& context, const ConstView& array);

}  // namespace foveal::python
