#pragma once

#include "bindings/python/invocation.h"

namespace foveal::python {

/// Binds a function whose parameters are all nb::handle. nanobind would otherwise refuse None.
template <class... Handles>
void define(nb::module_& module, const char* name, nb::object (*function)(Handles...)) {
  module.def(name, function, (static_cast<void>(sizeof(Handles)), nb::arg().none())...);
}

// One for each binding file, or folder of them.
void bind_box_clip(nb::module_& module);
void bind_detection(nb::module_& module);
void bind_im2sequence(nb::module_& module);
void bind_lending(nb::module_& module);
void bind_nms(nb::module_& module);
void bind_roi_align(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_yolo_decode(nb::module_& module);

}  // namespace foveal::python
