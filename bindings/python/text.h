#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace foveal::python {

/// str(object) in UTF-8. A lone surrogate, as in a file name that is not UTF-8, is escaped.
inline std::string text_of(nanobind::handle object) {
  const nanobind::str text(object);
  if (const char* plain = text.c_str()) return plain;
  PyErr_Clear();
  const nanobind::bytes encoded(text.attr("encode")("utf-8", "backslashreplace"));
  return {encoded.c_str(), encoded.size()};
}

}  // namespace foveal::python
