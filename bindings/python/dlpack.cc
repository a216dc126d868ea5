#include "bindings/python/dlpack.h"

#include <string>

#include "bindings/python/interpreter.h"

namespace foveal::python::dlpack {
namespace {

constexpr uint64_t kReadOnly = 1;
constexpr uint64_t kIsCopied = 2;

/// From before version 1.0.
struct UnversionedTensor {
  nb::dlpack::dltensor tensor;
  void* owner;
  void (*deleter)(UnversionedTensor*);
};

[[noreturn]] void refuse(const std::string& problem) {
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

Borrowed borrow_tensor(const nb::dlpack::dltensor& given, nb::capsule owner) {
  if (given.ndim < 0 || (given.ndim > 0 && given.shape == nullptr)) {
    refuse("its DLPack export has no shape");
  }
  const auto dims = [&](const int64_t* numbers) {
    return Dims(std::span(numbers, static_cast<size_t>(given.ndim)));
  };
  const nb::dlpack::dtype type = given.dtype;
  const bool is_bool = type == nb::dtype<bool>();
  const Dims shape = dims(given.shape);
  const View view{
      given.data,
      static_cast<int64_t>(given.byte_offset),
      is_bool ? DType::UInt8 : dtype_from_dlpack(type.code, type.bits, type.lanes),
      shape,
      given.strides != nullptr ? dims(given.strides) : strides_of(shape, Layout::Contiguous),
      device_from_dlpack(given.device.device_type, given.device.device_id)};
  return {view, std::move(owner), is_bool};
}

}  // namespace

Borrowed borrow_managed(ManagedTensor* managed, bool writable) {
  // Every version has its deleter in the same place, and nothing after it.
  nb::capsule owner = owner_of(managed);
  if (const Version version = managed->version; version.major != Version{}.major) {
    refuse("expected DLPack 1.x, got version " + std::to_string(version.major) + "." +
           std::to_string(version.minor));
  }
  if (writable && (managed->flags & kReadOnly) != 0) {
    refuse("expected a writable array, got a read-only one");
  }
  if (writable && (managed->flags & kIsCopied) != 0) {
    refuse("expected a writable array, got one that DLPack exports as a copy");
  }
  return borrow_tensor(managed->tensor, std::move(owner));
}

Borrowed borrow_capsule(nb::handle capsule, bool writable) {
  if (auto* managed =
          consume<ManagedTensor>(capsule, "dltensor_versioned", "used_dltensor_versioned")) {
    return borrow_managed(managed, writable);
  }
  if (auto* managed = consume<UnversionedTensor>(capsule, "dltensor", "used_dltensor")) {
    return borrow_tensor(managed->tensor, owner_of(managed));
  }
  refuse("its __dlpack__ gave no DLPack capsule, or a used one");
}

}  // namespace foveal::python::dlpack
