#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>

#include "foveal/tensor.h"

namespace foveal::python {

namespace nb = nanobind;

/// What foveal.DeviceArray holds: memory on a GPU that belongs to no other library.
struct DeviceBuffer {
  Tensor tensor;
  /// The stream that may still be writing the memory, or nothing. Slices share it.
  std::shared_ptr<std::optional<void*>> writer;

  /// Makes the contents ready for work on `stream`, by waiting if another is writing them.
  void order_before(void* stream) const;
};

void bind_device_array(nb::module_& module);

}  // namespace foveal::python
