#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>

#include "foveal/tensor.h"

namespace foveal::python {

namespace nb = nanobind;

/// The storage of foveal.DeviceArray: GPU memory that no other library owns.
struct DeviceBuffer {
  Tensor tensor;
  /// The stream that may still be writing the memory, if any. Slices share it.
  std::shared_ptr<std::optional<void*>> writer;

  /// Makes the contents ready for work on `stream`, by waiting for any other stream's writes.
  void order_before(void* stream) const;
};

void bind_device_array(nb::module_& module);

}  // namespace foveal::python
