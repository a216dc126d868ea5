#include "bindings/python/exchange_table.h"

#include <memory>

#include "bindings/python/dlpack.h"
#include "bindings/python/interpreter.h"

namespace foveal::python {

using dlpack::ManagedTensor;
using dlpack::Version;

struct ExchangeTable {
  Version version;
  const void* older_table;
  const void* allocate;
  int (*export_managed)(PyObject* array, ManagedTensor** managed);
  int (*import_managed)(ManagedTensor* managed, PyObject** array);
  const void* export_unmanaged;
  int (*current_stream)(int32_t device_type, int32_t device_index, void** stream);
};

const ExchangeTable* exchange_table_of(nb::handle array) {
  static const nb::handle name = interned("__dlpack_c_exchange_api__");
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  PyObject* members = Py_TYPE(array.ptr())->tp_dict;
  PyObject* capsule = members == nullptr ? nullptr : PyDict_GetItem(members, name.ptr());
  if (PyCapsule_IsValid(capsule, kCapsuleName) == 0) return nullptr;
  const auto* table = static_cast<ExchangeTable*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  return table->version.major == Version{}.major ? table : nullptr;
}

std::optional<Borrowed> borrow_through(const ExchangeTable& table, nb::handle array, bool writable,
                                       void*& stream) {
  const auto decline = [] {
    PyErr_Clear();
    return std::nullopt;
  };
  ManagedTensor* managed = nullptr;
  if (table.export_managed(array.ptr(), &managed) != 0) return decline();
  Borrowed borrowed = dlpack::borrow_managed(managed, writable);
  if (const Device device = borrowed.view.device; device.type == DeviceType::Cuda) {
    void* current = nullptr;
    if (table.current_stream(static_cast<int32_t>(device.type), device.index, &current) != 0) {
      return decline();
    }
    if (current == nullptr) current = kDefaultCudaStream;
    if (stream != nullptr && stream != current) return decline();
    stream = current;
  }
  return borrowed;
}

nb::object wrap_through(const ExchangeTable& table, Tensor tensor, nb::dlpack::dtype type) {
  struct Exported {
    View view;
    Tensor tensor;
    ManagedTensor managed;
  };
  auto* exported = new Exported{tensor.view(), std::move(tensor), {}};
  const View& view = exported->view;
  ManagedTensor& managed = exported->managed;
  managed.owner = exported;
  managed.deleter = [](ManagedTensor* self) { delete static_cast<Exported*>(self->owner); };
  managed.tensor = {static_cast<char*>(view.buffer) + view.byte_offset,
                    {static_cast<int32_t>(view.device.type), view.device.index},
                    view.rank(),
                    type,
                    const_cast<int64_t*>(view.shape.begin()),
                    const_cast<int64_t*>(view.strides.begin())};
  PyObject* array = nullptr;
  if (table.import_managed(&managed, &array) != 0) throw nb::python_error();
  return nb::steal(array);
}

}  // namespace foveal::python
