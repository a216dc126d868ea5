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

std::vector<std::string> names_in(const std::string& signature) {
  std::vector<std::string> names{signature.substr(0, signature.find('('))};
  for (size_t end = 0; (end = signature.find(':', end + 1)) != std::string::npos;) {
    const size_t start = signature.find_last_of("( ", end) + 1;
    names.push_back(signature.substr(start, end - start));
  }
  return names;
}

NB_MODULE(_core, module) {
  // Frameworks keep tensors, and with them rulebooks, past the end. That is no leak of foveal's.
  nb::set_leak_warnings(false);
  import_numpy();
  nb::register_exception_translator(translate);
  bind_device_array(module);
  bind_lending(module);
  bind_masks(module);
  bind_ocr(module);
  bind_operators(module);
  bind_runtime(module);
  bind_sparse_handles(module);
  bind_yolo(module);
  bind_yolo_presets(module);
}

}  // namespace foveal::python
