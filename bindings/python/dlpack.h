#pragma once

// The consumer's side of DLPack. These structs follow its ABI, major version 1.

#include <nanobind/ndarray.h>

#include "bindings/python/arrays.h"

namespace foveal::python::dlpack {

struct Version {
  uint32_t major = 1;
  uint32_t minor = 0;
};

struct ManagedTensor {
  Version version;
  void* owner = nullptr;
  void (*deleter)(ManagedTensor*) = nullptr;
  uint64_t flags = 0;
  nb::dlpack::dltensor tensor;
};

/// Takes over an export, even one that it refuses. These throw as `borrow` does.
Borrowed borrow_managed(ManagedTensor* managed, bool writable);

/// Consumes what `__dlpack__` returned.
Borrowed borrow_capsule(nb::handle capsule, bool writable);

}  // namespace foveal::python::dlpack
