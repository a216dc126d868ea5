#pragma once

// State of a torch tensor that its DLPack export omits.

#include "bindings/python/arrays.h"

namespace foveal::python {

/// Whether the tensor requires a gradient, or is lazily negated.
bool has_hidden_state(nb::handle array);

/// Rejects a tensor whose exported `view` is not backed by its storage. torch exports an address
/// even if the storage is functional or fake, or has been shrunk.
void check_storage(nb::handle array, const ConstView& view);

}  // namespace foveal::python
