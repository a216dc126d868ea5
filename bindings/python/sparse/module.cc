#include "bindings/python/sparse/module.h"

namespace foveal::python {
namespace {

/// A private slot of one of the package's classes.
nb::object slot_of(const Invocation& call, const char* name, nb::handle object, const char* slot,
                   const char* class_name) {
  nb::object value = attribute_or_none(object, slot);
  if (value.is_none()) {
    call.fail(ErrorKind::InvalidType, name,
              std::string(" must be a foveal.sparse.") + class_name + ", got " +
                  Py_TYPE(object.ptr())->tp_name);
  }
  return value;
}

}  // namespace

SparseSites sites_argument(Invocation& call, const char* name, nb::handle tensor) {
  const nb::handle coords = call.hold(slot_of(call, name, tensor, "_coords", "Tensor"));
  return {call.indices((std::string(name) + ".coords").c_str(), coords),
          call.integers(name, slot_of(call, name, tensor, "_shape", "Tensor"), {3, 4})};
}

SparseView tensor_argument(Invocation& call, const char* name, nb::handle tensor) {
  const ConstView values =
      call.input((std::string(name) + ".values").c_str(),
                 call.hold(slot_of(call, name, tensor, "_features", "Tensor")));
  const SparseSites sites = sites_argument(call, name, tensor);
  return {sites.coords, values, sites.shape};
}

sparse::Rulebook rulebook_argument(const Invocation& call, nb::handle rulebook) {
  return nb::cast<const sparse::Rulebook&>(
      slot_of(call, "rulebook", rulebook, "_native_rulebook", "Rulebook"));
}

void bind_sparse(nb::module_& module) {
  nb::module_ sparse = module.def_submodule("sparse");
  bind_sparse_rulebook(sparse);
  bind_sparse_pool(sparse);
  bind_sparse_conv(sparse);
  bind_sparse_conversions(sparse);
}

}  // namespace foveal::python
