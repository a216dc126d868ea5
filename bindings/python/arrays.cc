// NumPy arrays go through NumPy's C API, which is ten times as fast as DLPack (that matters for
// small calls) and supports ml_dtypes' bfloat16.

#include "bindings/python/arrays.h"

#include <nanobind/ndarray.h>

#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <optional>
#include <string>

#include "bindings/python/device_array.h"
#include "bindings/python/dlpack.h"
#include "bindings/python/exchange_table.h"
#include "bindings/python/interpreter.h"
#include "bindings/python/text.h"
#include "bindings/python/torch_tensor.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

namespace foveal::python {
namespace {

template <class... Arguments>
nb::object interop(const char* function, const Arguments&... arguments) {
  return call_function("foveal._interop", function, arguments...);
}

template <class T>
nb::capsule capsule_of(T value) {
  auto owned = std::make_unique<T>(std::move(value));
  nb::capsule capsule(owned.get(), [](void* held) noexcept { delete static_cast<T*>(held); });
  [[maybe_unused]] const T* owned_by_capsule = owned.release();
  return capsule;
}

struct TypeCodes {
  DType dtype;
  int numpy;
  DLDataTypeCode dlpack;
};

const TypeCodes& codes_of(DType dtype) {
  static constexpr std::array<TypeCodes, 12> kCodes{{
      {DType::Float32, NPY_FLOAT32, kDLFloat},
      {DType::Float64, NPY_FLOAT64, kDLFloat},
      {DType::Float16, NPY_FLOAT16, kDLFloat},
      {DType::BFloat16, NPY_NOTYPE, kDLBfloat},
      {DType::Int8, NPY_INT8, kDLInt},
      {DType::Int16, NPY_INT16, kDLInt},
      {DType::Int32, NPY_INT32, kDLInt},
      {DType::Int64, NPY_INT64, kDLInt},
      {DType::UInt8, NPY_UINT8, kDLUInt},
      {DType::UInt16, NPY_UINT16, kDLUInt},
      {DType::UInt32, NPY_UINT32, kDLUInt},
      {DType::UInt64, NPY_UINT64, kDLUInt},
  }};
  return *std::find_if(kCodes.begin(), kCodes.end(),
                       [&](const TypeCodes& codes) { return codes.dtype == dtype; });
}

DLDataType dlpack_type(DType dtype) {
  return {static_cast<uint8_t>(codes_of(dtype).dlpack), static_cast<uint8_t>(size_of(dtype) * 8),
          1};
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
  if (std::strcmp(type->typeobj->tp_name, "ml_dtypes.bfloat16") == 0) return DType::BFloat16;
  throw Error(ErrorKind::InvalidType,
              "expected floats or integers, got " + text_of(reinterpret_cast<PyObject*>(type)));
}

bool is_masked_array(nb::handle object) {
  if (PyArray_CheckExact(object.ptr()) || !PyArray_Check(object.ptr())) return false;
  return interop("is_masked", object).is(Py_True);
}

bool holds_mask(nb::handle object, int depth) {
  if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())) return is_masked_array(object);
  for (Py_ssize_t i = 0; depth < kMaxRank && i < PySequence_Fast_GET_SIZE(object.ptr()); ++i) {
    if (holds_mask(nb::borrow(PySequence_Fast_GET_ITEM(object.ptr(), i)), depth + 1)) return true;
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

Borrowed borrow_exported(nb::handle object, bool writable, void*& stream) {
  const nb::object exported = interop(
      "to_capsule", object, nb::int_(reinterpret_cast<uintptr_t>(stream)), nb::bool_(writable));
  stream = reinterpret_cast<void*>(nb::cast<uintptr_t>(exported[1]));
  Borrowed borrowed = dlpack::borrow_capsule(exported[0], writable);
  check_storage(exported[2], borrowed.view);
  return borrowed;
}

/// nullopt unless the object supports DLPack.
std::optional<Borrowed> borrow_dlpack(nb::handle object, bool writable, void*& stream) {
  if (const DLPackExchangeAPI* table = exchange_table_of(object);
      table && !has_hidden_state(object)) {
    if (auto borrowed = borrow_through(*table, object, writable, stream)) {
      check_storage(object, borrowed->view);
      return borrowed;
    }
  }
  if (const nb::object held = attribute_or_none(object, "_device_buffer");
      nb::isinstance<DeviceBuffer>(held)) {
    auto& buffer = nb::cast<DeviceBuffer&>(held);
    buffer.order_before(stream);
    if (writable) *buffer.writer = stream;
    // Later arrays must not move the call to their own stream.
    if (stream == nullptr && buffer.tensor.device().type == DeviceType::Cuda) {
      stream = kDefaultCudaStream;
    }
    return Borrowed{buffer.tensor.view(), held};
  }
  if (attribute_or_none(object, "__dlpack__").is_none()) return std::nullopt;
  return borrow_exported(object, writable, stream);
}

bool is_convertible(nb::handle object) {
  return PyArray_IsAnyScalar(object.ptr()) || PyObject_CheckBuffer(object.ptr()) ||
         PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyRange_Check(object.ptr()) ||
         !attribute_or_none(object, "__array__").is_none() ||
         !attribute_or_none(object, "__array_interface__").is_none();
}

nb::object wrap_numpy(Tensor&& tensor) {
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
          : PyArray_DescrFromType(codes_of(view.dtype).numpy);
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

nb::object export_dlpack(Tensor tensor) {
  const View view = tensor.view();
  const DLDataType type = dlpack_type(view.dtype);
  std::array<size_t, kMaxRank> shape{};
  std::copy(view.shape.begin(), view.shape.end(), shape.begin());
  return nb::ndarray<nb::array_api>(static_cast<char*>(view.buffer) + view.byte_offset, view.rank(),
                                    shape.data(), capsule_of(std::move(tensor)),
                                    view.strides.begin(), {type.code, type.bits, type.lanes},
                                    static_cast<int>(view.device.type), view.device.index)
      .cast();
}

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
  throw Error(ErrorKind::InvalidType, std::string("expected a NumPy or DLPack array, got ") +
                                          Py_TYPE(object.ptr())->tp_name);
}

bool holds_mask(nb::handle object) { return holds_mask(object, 0); }

void mark_written(nb::handle array) {
  if (!PyArray_Check(array.ptr())) interop("mark_written", array);
}

nb::object wrap(Tensor&& tensor, nb::handle like, void* stream) {
  const bool is_plain = !like.is_valid() || PyArray_Check(like.ptr());
  if (const DLPackExchangeAPI* table = is_plain ? nullptr : exchange_table_of(like)) {
    const DLDataType type = dlpack_type(tensor.dtype());
    return wrap_through(*table, std::move(tensor), type);
  }
  const nb::object importer = is_plain ? nb::none() : interop("importer_for", like);
  if (!importer.is_none()) return call_object(importer, export_dlpack(std::move(tensor)));
  if (tensor.device().is_host()) return wrap_numpy(std::move(tensor));
  return interop(
      "device_array",
      nb::cast(DeviceBuffer{std::move(tensor), std::make_shared<std::optional<void*>>(stream)}));
}

}  // namespace foveal::python
