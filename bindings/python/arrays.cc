// NumPy arrays go through NumPy's C API, which is ten times as fast as DLPack (that matters for
// small calls) and supports ml_dtypes' bfloat16.

#include "bindings/python/arrays.h"

#include <array>
#include <bit>
#include <memory>
#include <optional>
#include <string>

#include "bindings/python/dlpack.h"
#include "bindings/python/interpreter.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

namespace foveal::python {
namespace {

template <class... Arguments>
nb::object interop(const char* function, const Arguments&... arguments) {
  return call_function("foveal._interop", function, arguments...);
}

bool is_native_number(int type) {
  return PyTypeNum_ISINTEGER(type) || type == NPY_FLOAT16 || type == NPY_FLOAT32 ||
         type == NPY_FLOAT64;
}

DType dtype_of_array(PyArrayObject* array) {
  const int number = PyArray_TYPE(array);
  if (number == NPY_BOOL) return DType::UInt8;
  if (is_native_number(number)) {
    const DLDataTypeCode code = PyTypeNum_ISSIGNED(number)     ? kDLInt
                                : PyTypeNum_ISUNSIGNED(number) ? kDLUInt
                                                               : kDLFloat;
    return dtype_from_dlpack(code, static_cast<int>(PyArray_ITEMSIZE(array)) * 8);
  }
  PyArray_Descr* type = PyArray_DESCR(array);
  if (name_of_type(type->typeobj) == "ml_dtypes.bfloat16") return DType::BFloat16;
  throw Error(ErrorKind::InvalidType,
              "expected floats or integers, got " + text_of(reinterpret_cast<PyObject*>(type)));
}

bool is_masked_array(nb::handle object) {
  if (PyArray_CheckExact(object.ptr()) || !PyArray_Check(object.ptr())) return false;
  return interop("is_masked", object).is(Py_True);
}

bool holds_mask(nb::handle object, int depth) {
  if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())) return is_masked_array(object);
  const auto item = PyList_Check(object.ptr()) ? PyList_GetItem : PyTuple_GetItem;
  for (Py_ssize_t i = 0; depth < kMaxRank && i < Py_SIZE(object.ptr()); ++i) {
    if (holds_mask(nb::borrow(item(object.ptr(), i)), depth + 1)) return true;
  }
  return false;
}

[[noreturn]] void throw_masked_array() {
  throw Error(ErrorKind::InvalidType,
              "expected a plain array, got a masked one: fill or drop its masked elements");
}

/// Fills a view that has no axes yet. False if no view can describe the array.
template <class Memory>
bool describe(PyArrayObject* array, BasicView<Memory>& view) {
  view.buffer = PyArray_DATA(array);
  view.dtype = dtype_of_array(array);
  bool is_viewable = PyArray_ISNOTSWAPPED(array);
  const int element_bits = std::countr_zero(static_cast<uint64_t>(size_of(view.dtype)));
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    const int64_t bytes = PyArray_STRIDE(array, axis);
    view.shape.push_back(PyArray_DIM(array, axis));
    view.strides.push_back(bytes >> element_bits);
    if (view.shape[axis] > 1 && view.strides[axis] << element_bits != bytes) is_viewable = false;
  }
  return is_viewable;
}

Borrowed borrow_numpy(nb::object object, bool writable) {
  if (is_masked_array(object)) throw_masked_array();
  if (!writable && PyArray_TYPE(reinterpret_cast<PyArrayObject*>(object.ptr())) == NPY_OBJECT) {
    object = interop("unboxed", object);
  }
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  View view;
  const bool is_viewable = describe(array, view);
  if (writable && !PyArray_ISWRITEABLE(array)) {
    throw Error(ErrorKind::InvalidValue, "expected a writable array, got a read-only one");
  }
  if (is_viewable) return {view, std::move(object), PyArray_TYPE(array) == NPY_BOOL};
  if (writable) {
    throw Error(ErrorKind::InvalidValue,
                "expected native byte order and strides of whole elements");
  }
  return borrow_numpy(interop("native_copy", object), false);
}

Borrowed borrow_converted(nb::handle object) {
  // Converting comes first, since it rejects a list that contains itself.
  nb::object array = checked(enter_python([&] { return PyArray_FROM_O(object.ptr()); }));
  Borrowed borrowed = borrow_numpy(std::move(array), false);
  if (holds_mask(object, 0)) throw_masked_array();
  return borrowed;
}

bool is_convertible(nb::handle object) {
  return PyArray_IsAnyScalar(object.ptr()) || PyObject_CheckBuffer(object.ptr()) ||
         PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyRange_Check(object.ptr()) ||
         !attribute_or_none(object, "__array__").is_none() ||
         !attribute_or_none(object, "__array_interface__").is_none();
}

nb::object wrap_numpy(Tensor&& tensor) {
  // In the order of DType.
  static constexpr int kTypes[]{NPY_FLOAT32, NPY_FLOAT64, NPY_FLOAT16, NPY_NOTYPE,
                                NPY_INT8,    NPY_INT16,   NPY_INT32,   NPY_INT64,
                                NPY_UINT8,   NPY_UINT16,  NPY_UINT32,  NPY_UINT64};
  const View view = tensor.view();
  std::array<npy_intp, kMaxRank> shape{};
  std::array<npy_intp, kMaxRank> strides{};
  for (int axis = 0; axis < view.rank(); ++axis) {
    shape[axis] = view.shape[axis];
    strides[axis] = view.size() == 0 ? 0 : view.strides[axis] * size_of(view.dtype);
  }
  PyArray_Descr* type =
      view.dtype == DType::BFloat16
          ? reinterpret_cast<PyArray_Descr*>(interop("numpy_bfloat16").release().ptr())
          : PyArray_DescrFromType(kTypes[static_cast<size_t>(view.dtype)]);
  void* data = static_cast<char*>(view.buffer) + view.byte_offset;
  nb::object array =
      checked(PyArray_NewFromDescr(&PyArray_Type, type, view.rank(), shape.data(), strides.data(),
                                   data, NPY_ARRAY_WRITEABLE, nullptr));
  if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                            capsule_of(std::move(tensor)).release().ptr()) != 0) {
    throw nb::python_error();
  }
  return array;
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

template <class Memory>
bool view_plain_array(nb::handle object, BasicView<Memory>& view) {
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  return PyArray_CheckExact(array) && is_native_number(PyArray_TYPE(array)) &&
         PyArray_NDIM(array) <= kMaxRank &&
         (std::is_const_v<Memory> || PyArray_ISWRITEABLE(array)) && describe(array, view);
}
template bool view_plain_array(nb::handle, View&);
template bool view_plain_array(nb::handle, ConstView&);

Borrowed borrow(nb::handle object, bool writable, void*& stream) {
  if (PyArray_Check(object.ptr())) return borrow_numpy(nb::borrow(object), writable);
  try {
    // Plain lists and tuples have no DLPack attributes, so skip the lookups.
    const bool is_builtin = PyList_CheckExact(object.ptr()) || PyTuple_CheckExact(object.ptr());
    if (auto borrowed = is_builtin ? std::nullopt : borrow_dlpack(object, writable, stream)) {
      return *std::move(borrowed);
    }
    if (!writable && is_convertible(object)) return borrow_converted(object);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    throw Error(ErrorKind::InvalidValue, text_of(error.value()));
  }
  throw Error(ErrorKind::InvalidType,
              "expected a NumPy or DLPack array, got " + name_of_type(object.type()));
}

bool holds_mask(nb::handle object) { return holds_mask(object, 0); }

void mark_written(nb::handle array, void* stream) {
  if (PyArray_Check(array.ptr())) return;
  const nb::object buffer = exchange_table_of(array) ? nb::none() : device_buffer_of(array);
  if (!buffer.is_none()) return nb::cast<const DeviceBuffer&>(buffer).record_write(stream);
  interop("mark_written", array);
}

nb::object wrap(Tensor&& tensor, nb::handle like, void* stream) {
  const bool is_plain = !like.is_valid() || PyArray_Check(like.ptr());
  if (const DLPackExchangeAPI* table = is_plain ? nullptr : exchange_table_of(like)) {
    return wrap_through(*table, std::move(tensor));
  }
  const nb::object importer = is_plain ? nb::none() : interop("importer_for", like);
  if (tensor.device().is_host() && importer.is_none()) return wrap_numpy(std::move(tensor));
  if (tensor.device().type != DeviceType::Cuda && !importer.is_none()) {
    return call_object(importer, export_dlpack(std::move(tensor)));
  }
  DeviceBuffer buffer{std::move(tensor)};
  buffer.record_write(stream);
  // The importer names its stream to the DeviceArray, which orders that after the write.
  nb::object array = wrap(std::move(buffer));
  return importer.is_none() ? array : call_object(importer, array);
}

}  // namespace foveal::python
