#include "bindings/python/exchange_table.h"


#include "bindings/python/dlpack.h"
#include "bindings/python/interpreter.h"

namespace foveal::python {

const DLPackExchangeAPI* exchange_table_of(nb::handle array) {
  static const nb::handle name = interned("__dlpack_c_exchange_api__");
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  PyObject* members = Py_TYPE(array.ptr())->tp_dict;
  PyObject* capsule = members == nullptr ? nullptr : PyDict_GetItem(members, name.ptr());
  if (PyCapsule_IsValid(capsule, kCapsuleName) == 0) return nullptr;
  const auto* table = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  return table->header.version.major == DLPACK_MAJOR_VERSION ? table : nullptr;
}

std::optional<Borrowed> borrow_through(const DLPackExchangeAPI& table, nb::handle array,
                                       bool writable, void*& stream) {
  const auto decline = [] {
    PyErr_Clear();
    return std::nullopt;
  };
  DLManagedTensorVersioned* managed = nullptr;
  if (table.managed_tensor_from_py_object_no_sync(array.ptr(), &managed) != 0) return decline();
  Borrowed borrowed = dlpack::borrow_managed(managed, writable);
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

nb::object wrap_through(const DLPackExchangeAPI& table, Tensor tensor, DLDataType type) {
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
                       type,
                       const_cast<int64_t*>(view.shape.begin()),
                       const_cast<int64_t*>(view.strides.begin()),
                       0};
  void* array = nullptr;
  if (table.managed_tensor_to_py_object_no_sync(&managed, &array) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(array));
}

}  // namespace foveal::python
