#include "bindings/python/dlpack.h"

#include <string>

#include "bindings/python/interpreter.h"

namespace foveal::python::dlpack {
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

}  // namespace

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

}  // namespace foveal::python::dlpack
