#pragma once

#include <string>
#include <utility>
#include <vector>

#include "bindings/python/invocation.h"

namespace foveal::python {

/// The function's name and then its parameters', from a signature "f(a: A, b: B) -> R".
std::vector<std::string> names_in(const std::string& signature);

/// Binds a function of kCount arguments, any of which may be None: nanobind would refuse that.
template <size_t kCount, class Function>
void define_named(nb::module_& module, const std::string& signature, Function function) {
  const std::vector<std::string> names = names_in(signature);
  const std::string line = "def " + signature;
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    module.def(names[0].c_str(), std::move(function), nb::sig(line.c_str()),
               nb::arg(names.at(kIndex + 1).c_str()).none()...);
  }
  (std::make_index_sequence<kCount>());
}

/// Binds a function under a Python signature, which names its arguments and goes into the stub.
template <class Result, class... Arguments>
void define(nb::module_& module, const std::string& signature, Result (*function)(Arguments...)) {
  define_named<sizeof...(Arguments)>(module, signature, function);
}

void bind_device_array(nb::module_& module);
void bind_lending(nb::module_& module);
void bind_masks(nb::module_& module);
void bind_ocr(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_sparse_handles(nb::module_& module);
void bind_yolo(nb::module_& module);
void bind_yolo_presets(nb::module_& module);

}  // namespace foveal::python
