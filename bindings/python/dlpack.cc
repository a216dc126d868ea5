#include "bindings/python/dlpack.h"

#include <nanobind/ndarray.h>

#include <string>

#include "bindings/python/interpreter.h"

namespace foveal::python {
namespace {

[[noreturn]] void fail(const std::string& problem) {
  throw Error(ErrorKind::InvalidValue, problem);
}

template <class Managed>
nb::capsule owner_of(Managed* managed) {
  return {managed, [](void* pointer) noexcept {
            auto* held = static_cast<Managed*>(pointer);
            if (held->deleter != nullptr) enter_python([&] { held->deleter(held); });
          }};
}

/// Null unless the capsule has this name. Renaming it tells the producer not to free the tensor.
template <class Managed>
Managed* consume(nb::handle capsule, const char* name, const char* used_name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  PyCapsule_SetName(capsule.ptr(), used_name);
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), used_name));
}

Borrowed borrow_tensor(DLTensor tensor, nb::capsule owner) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    fail("its DLPack export has no shape");
  }
  const bool is_bool = tensor.dtype.code == kDLBool && tensor.dtype.bits == 8;
  if (is_bool) tensor.dtype.code = kDLUInt;
  return {view(tensor), std::move(owner), is_bool};
}

/// Takes ownership of an exported tensor, even if it rejects it.
Borrowed borrow_managed(DLManagedTensorVersioned* managed, bool writable) {
  // The deleter is at the same offset in every major version. The fields after it need not be.
  nb::capsule owner = owner_of(managed);
  if (const DLPackVersion version = managed->version; version.major != DLPACK_MAJOR_VERSION) {
    fail("expected DLPack 1.x, got version " + std::to_string(version.major) + "." +
         std::to_string(version.minor));
  }
  if (writable && (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
    fail("expected a writable array, got a read-only one");
  }
  if (writable && (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0) {
    fail("expected a writable array, got one that DLPack exports as a copy");
  }
  return borrow_tensor(managed->dl_tensor, std::move(owner));
}

/// Consumes what `__dlpack__` returned.
Borrowed borrow_capsule(nb::handle capsule, bool writable) {
  if (auto* managed = consume<DLManagedTensorVersioned>(capsule, "dltensor_versioned",
                                                        "used_dltensor_versioned")) {
    return borrow_managed(managed, writable);
  }
  if (auto* managed = consume<DLManagedTensor>(capsule, "dltensor", "used_dltensor")) {
    return borrow_tensor(managed->dl_tensor, owner_of(managed));
  }
  fail("its __dlpack__ gave no DLPack capsule, or a used one");
}

Borrowed borrow_exported(nb::handle object, bool writable, void*& stream) {
  const nb::object exported =
      call_function("foveal._interop", "to_capsule", object,
                    nb::int_(reinterpret_cast<uintptr_t>(stream)), nb::bool_(writable));
  stream = reinterpret_cast<void*>(nb::cast<uintptr_t>(exported[1]));
  Borrowed borrowed = borrow_capsule(exported[0], writable);
  check_storage(exported[2], borrowed.view);
  borrowed.must_outlive_work = nb::cast<bool>(exported[3]);
  return borrowed;
}

/// Returns nullopt if the array must go through `__dlpack__` instead, which can report why it
/// cannot be exported, or synchronise two streams.
std::optional<Borrowed> borrow_through(const DLPackExchangeAPI& table, nb::handle array,
                                       bool writable, void*& stream) {
  const auto decline = [] {
    PyErr_Clear();
    return std::nullopt;
  };
  DLManagedTensorVersioned* managed = nullptr;
  if (table.managed_tensor_from_py_object_no_sync(array.ptr(), &managed) != 0) return decline();
  Borrowed borrowed = borrow_managed(managed, writable);
  if (const Device device = borrowed.view.device; device.type == DeviceType::Cuda) {
    void* current = nullptr;
    if (table.current_work_stream(kDLCUDA, device.index, &current) != 0) {
      return decline();
    }
    if (current == nullptr) current = kDefaultCudaStream;
    if (stream != nullptr && stream != current) return decline();
    stream = current;
  }
  return borrowed;
}

/// Whether a torch tensor requires a gradient, or is lazily negated. Its export omits both.
bool has_hidden_state(nb::handle array) {
  static const nb::handle requires_grad = interned("requires_grad");
  static const nb::handle is_neg = interned("is_neg");
  if (attribute_or_none(array, requires_grad).is(Py_True)) return true;
  const nb::object is_negated = attribute_or_none(array, is_neg);
  return !is_negated.is_none() && call_object(is_negated).is(Py_True);
}

DLDataType dlpack_type(DType dtype) {
  // In the order of DType.
  static constexpr uint8_t kCodes[]{kDLFloat, kDLFloat, kDLFloat, kDLBfloat, kDLInt,  kDLInt,
                                    kDLInt,   kDLInt,   kDLUInt,  kDLUInt,   kDLUInt, kDLUInt};
  return {kCodes[static_cast<size_t>(dtype)], static_cast<uint8_t>(size_of(dtype) * 8), 1};
}

}  // namespace

std::optional<Borrowed> borrow_dlpack(nb::handle object, bool writable, void*& stream) {
  if (const DLPackExchangeAPI* table = exchange_table_of(object);
      table && !has_hidden_state(object)) {
    if (auto borrowed = borrow_through(*table, object, writable, stream)) {
      check_storage(object, borrowed->view);
      return borrowed;
    }
  }
  if (const nb::object held = device_buffer_of(object); !held.is_none()) {
    auto& buffer = nb::cast<DeviceBuffer&>(held);
    buffer.order_before(stream);
    // Later arrays must not move the call to their own stream.
    if (stream == nullptr && buffer.tensor.device().type == DeviceType::Cuda) {
      stream = kDefaultCudaStream;
    }
    return Borrowed{buffer.tensor.view(), held};
  }
  if (attribute_or_none(object, "__dlpack__").is_none()) return std::nullopt;
  return borrow_exported(object, writable, stream);
}

void check_storage(nb::handle array, const ConstView& view) {
  static const nb::handle untyped_storage = interned("untyped_storage");
  static const nb::handle data_ptr = interned("data_ptr");
  static const nb::handle nbytes = interned("nbytes");
  if (view.size() == 0) return;
  const nb::object get_storage = attribute_or_none(array, untyped_storage);
  if (get_storage.is_none()) return;
  const nb::object storage = call_object(get_storage);
  const auto begin = nb::cast<uintptr_t>(call_method(storage, data_ptr));
  const auto size = nb::cast<uintptr_t>(call_method(storage, nbytes));
  // torch has no negative strides, and has checked that this sum fits.
  uintptr_t end = reinterpret_cast<uintptr_t>(view.buffer) + view.byte_offset + size_of(view.dtype);
  for (int axis = 0; axis < view.rank(); ++axis) {
    end += static_cast<uintptr_t>(view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
  }
  if (begin == 0 || end > begin + size) {
    fail(
        "expected a tensor with its elements in memory, got one whose storage is "
        "functional, fake, freed or too small");
  }
}

const DLPackExchangeAPI* exchange_table_of(nb::handle array) {
  static const nb::handle name = interned("__dlpack_c_exchange_api__");
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  static const nb::handle dict = interned("__dict__");
  const nb::object members = attribute_or_none(array.type(), dict);
  const int is_there = PySequence_Contains(members.ptr(), name.ptr());
  if (is_there < 0) throw nb::python_error();
  if (is_there == 0) return nullptr;
  const nb::object capsule = checked(PyObject_GetItem(members.ptr(), name.ptr()));
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return nullptr;
  const auto* table =
      static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  return table->header.version.major == DLPACK_MAJOR_VERSION ? table : nullptr;
}

nb::object wrap_through(const DLPackExchangeAPI& table, Tensor tensor) {
  struct Exported {
    View view;
    Tensor tensor;
    DLManagedTensorVersioned managed;
  };
  auto* exported = new Exported{tensor.view(), std::move(tensor), {}};
  const View& view = exported->view;
  DLManagedTensorVersioned& managed = exported->managed;
  managed.version = {DLPACK_MAJOR_VERSION, 0};
  managed.manager_ctx = exported;
  managed.deleter = [](DLManagedTensorVersioned* self) {
    delete static_cast<Exported*>(self->manager_ctx);
  };
  managed.dl_tensor = {static_cast<char*>(view.buffer) + view.byte_offset,
                       {static_cast<DLDeviceType>(view.device.type), view.device.index},
                       view.rank(),
                       dlpack_type(view.dtype),
                       const_cast<int64_t*>(view.shape.begin()),
                       const_cast<int64_t*>(view.strides.begin()),
                       0};
  void* array = nullptr;
  if (table.managed_tensor_to_py_object_no_sync(&managed, &array) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(array));
}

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

}  // namespace foveal::python
