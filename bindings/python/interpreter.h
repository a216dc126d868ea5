#pragma once

// Helpers for Python's C API, whose calls are safe on a daemon thread during interpreter shutdown.
// During shutdown, Python calls pthread_exit on any thread that asks for the GIL. That unwinds the
// stack through destructors that need the GIL, and through noexcept frames, which abort. Here such
// a thread blocks until the process ends instead, as it does by itself from Python 3.14 on.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <string>

namespace foveal::python {

namespace nb = nanobind;

/// Runs a function of Python's C API that may release the GIL, as any Python code may.
template <class Call>
auto enter_python(const Call& call) {
  try {
    return call();
  } catch (...) {  // C code throws nothing, so this is pthread_exit's unwinding.
    for (;;) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    enter_python([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// For any thread, whether or not it has the GIL.
class WithGil {
 public:
  WithGil() = default;
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = enter_python(PyGILState_Ensure);
};

/// Takes ownership of a new reference. Throws the pending Python error if it is null.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// str(object) in UTF-8. A lone surrogate, as in a file name that is not UTF-8, is escaped.
inline std::string text_of(nb::handle object) {
  const nb::str text(object);
  if (const char* plain = text.c_str()) return plain;
  PyErr_Clear();
  const nb::bytes encoded(text.attr("encode")("utf-8", "backslashreplace"));
  return {encoded.c_str(), encoded.size()};
}

/// With its module, unless it is built in.
inline std::string name_of_type(nb::handle type) { return text_of(nb::type_name(type)); }

template <class T>
nb::capsule capsule_of(T value) {
  auto owned = std::make_unique<T>(std::move(value));
  nb::capsule capsule(owned.get(), [](void* held) noexcept { delete static_cast<T*>(held); });
  [[maybe_unused]] const T* owned_by_capsule = owned.release();
  return capsule;
}

/// An interned string that is never freed, to initialise a static.
inline nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

inline nb::object attribute_or_none(nb::handle object, nb::handle name) {
  PyObject* value = enter_python([&] { return PyObject_GetAttr(object.ptr(), name.ptr()); });
  if (value != nullptr) return nb::steal(value);
  PyErr_Clear();
  return nb::none();
}

inline nb::object attribute_or_none(nb::handle object, const char* name) {
  return attribute_or_none(object, checked(PyUnicode_InternFromString(name)));
}

template <class... Objects>
nb::object call_object(nb::handle function, const Objects&... arguments) {
  const std::array<PyObject*, sizeof...(Objects)> all{arguments.ptr()...};
  return checked(enter_python(
      [&] { return PyObject_Vectorcall(function.ptr(), all.data(), all.size(), nullptr); }));
}

inline nb::object call_method(nb::handle object, nb::handle name) {
  PyObject* const self = object.ptr();
  return checked(
      enter_python([&] { return PyObject_VectorcallMethod(name.ptr(), &self, 1, nullptr); }));
}

template <class... Objects>
nb::object call_function(const char* module, const char* name, const Objects&... arguments) {
  // Importing a module again would take longer than most of the functions called.
  nb::object loaded = nb::borrow(PyDict_GetItemString(PyImport_GetModuleDict(), module));
  if (!loaded.is_valid())
    loaded = checked(enter_python([&] { return PyImport_ImportModule(module); }));
  return call_object(loaded.attr(name), arguments...);
}

}  // namespace foveal::python
