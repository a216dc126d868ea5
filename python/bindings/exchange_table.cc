#include "bindings/exchange_table.h"

#include <memory>

namespace foveal::python {
namespace {

// These structs follow DLPack's ABI, major version 1.
struct Version {
  uint32_t major = 1;
  uint32_t minor = 0;
};

struct ManagedTensor {
  Version version;
  void* owner = nullptr;
  void (*release)(ManagedTensor*) = nullptr;
  uint64_t flags = 0;
  nb::dlpack::dltensor tensor;
};

constexpr uint64_t kReadOnly = 1;

void release(void* pointer) noexcept {
  auto* managed = static_cast<ManagedTensor*>(pointer);
  if (managed->release != nullptr) managed->release(managed);
}

nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

/// Whether torch holds something about a tensor that DLPack has no word for.
bool has_hidden_state(nb::handle array) {
  static const nb::handle requires_grad = interned("requires_grad");
  static const nb::handle is_neg = interned("is_neg");
  if (nb::getattr(array, requires_grad, Py_False).is(Py_True)) return true;
  const nb::object is_negated = nb::getattr(array, is_neg, nb::none());
  return !is_negated.is_none() && is_negated().is(Py_True);
}

}  // namespace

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
  if (has_hidden_state(array) || table.export_managed(array.ptr(), &managed) != 0) return decline();
  nb::capsule owner(managed, release);
  const nb::dlpack::dltensor& given = managed->tensor;
  if (given.data == nullptr || given.strides == nullptr) return decline();
  if (writable && (managed->flags & kReadOnly) != 0) return decline();

  const auto rank = static_cast<size_t>(given.ndim);
  const View view{given.data,
                  static_cast<int64_t>(given.byte_offset),
                  dtype_from_dlpack(given.dtype.code, given.dtype.bits, given.dtype.lanes),
                  Dims(std::span<const int64_t>(given.shape, rank)),
                  Dims(std::span<const int64_t>(given.strides, rank)),
                  device_from_dlpack(given.device.device_type, given.device.device_id)};
  if (view.device.type == DeviceType::Cuda) {
    void* current = nullptr;
    if (table.current_stream(given.device.device_type, given.device.device_id, &current) != 0) {
      return decline();
    }
    if (current == nullptr) current = kDefaultCudaStream;
    if (stream != nullptr && stream != current) return decline();
    stream = current;
  }
  return Borrowed{view, std::move(owner)};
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
  managed.release = [](ManagedTensor* self) { delete static_cast<Exported*>(self->owner); };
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
