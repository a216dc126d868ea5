#pragma once

// The Python form of each type of parameter that an operator's description may have.

#include <string>

#include "bindings/python/invocation.h"
#include "foveal/yolo.h"
#include "ops/description.h"

namespace foveal::python {

/// Converts an argument into its parameter's field.
void read_argument(Invocation& call, const ops::Parameter& parameter, nb::handle value);

/// The parameter's type in the stub, where its arrays are of the type `array`.
std::string annotation_of(const ops::Parameter& parameter, const std::string& array);

/// The sites of a `foveal.sparse.Tensor`.
SparseSites sites_argument(Invocation& call, const char* name, nb::handle tensor);

/// What a `foveal.sparse.Rulebook` wraps.
const sparse::Rulebook& rulebook_argument(Invocation& call, nb::handle rulebook);

/// A `foveal.yolo.Letterbox`, from the tuple of its fields.
yolo::Letterbox letterbox_of(const Invocation& call, nb::handle fields);

}  // namespace foveal::python
