#pragma once

#include "bindings/python/module.h"

namespace foveal::python {

// One for each binding file.
void bind_boxes(nb::module_& module);
void bind_yolo(nb::module_& module);
void bind_yolo_box(nb::module_& module);

}  // namespace foveal::python
