#pragma once

// Imports arrays through DLPack.

#include "bindings/python/arrays.h"
#include "foveal/dlpack.h"

namespace foveal::python::dlpack {

/// Takes ownership of an exported tensor, even if it rejects it. These throw as `borrow` does.
Borrowed borrow_managed(DLManagedTensorVersioned* managed, bool writable);

/// Consumes what `__dlpack__` returned.
Borrowed borrow_capsule(nb::handle capsule, bool writable);

}  // namespace foveal::python::dlpack
