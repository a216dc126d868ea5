#include "bindings/python/detection/module.h"

namespace foveal::python {

void bind_detection(nb::module_& module) {
  nb::module_ detection = module.def_submodule("detection");
  bind_boxes(detection);
  bind_yolo(detection);
  bind_yolo_box(detection);
}

}  // namespace foveal::python
