#pragma once

// What torch knows about a tensor that its DLPack export leaves out.

#include "bindings/python/arrays.h"

namespace foveal::python {

/// Whether the tensor wants a gradient, or is lazily negated.
bool has_hidden_state(nb::handle array);

/// Refuses a tensor whose exported `view` is not backed by its storage. torch exports the address
/// of a view all the same where the storage is functional, fake or has been shrunk.
void check_storage(nb::handle array, const ConstView& view);

}  // namespace foveal::python
