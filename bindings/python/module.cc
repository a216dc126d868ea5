#include "bindings/python/module.h"

namespace foveal::python {
namespace {

PyObject* exception_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::InvalidValue:
      return PyExc_ValueError;
    case ErrorKind::InvalidType:
      return PyExc_TypeError;
    case ErrorKind::OutOfMemory:
      return PyExc_MemoryError;
    case ErrorKind::Unsupported:
      return PyExc_NotImplementedError;
    default:
      return PyExc_RuntimeError;
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // Unlike PyErr_SetString, this takes bytes that are not UTF-8, as the environment may hold.
    PyErr_Format(exception_for(error.kind()), "%s", error.what());
  }
}

}  // namespace

NB_MODULE(_core, module) {
  // Frameworks keep tensors, and with them rulebooks, past the end. That is no leak of foveal's.
  nb::set_leak_warnings(false);
  import_numpy();
  nb::register_exception_translator(translate);
  bind_box_clip(module);
  bind_detection(module);
  bind_im2sequence(module);
  bind_lending(module);
  bind_nms(module);
  bind_roi_align(module);
  bind_runtime(module);
  bind_sparse(module);
  bind_yolo_decode(module);
}

}  // namespace foveal::python
