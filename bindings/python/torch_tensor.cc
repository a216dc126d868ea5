#include "bindings/python/torch_tensor.h"

#include "bindings/python/interpreter.h"

namespace foveal::python {

bool has_hidden_state(nb::handle array) {
  static const nb::handle requires_grad = interned("requires_grad");
  static const nb::handle is_neg = interned("is_neg");
  if (attribute_or_none(array, requires_grad).is(Py_True)) return true;
  const nb::object is_negated = attribute_or_none(array, is_neg);
  return !is_negated.is_none() && call_object(is_negated).is(Py_True);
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
    throw Error(ErrorKind::InvalidValue,
                "expected a tensor with its elements in memory, got one whose storage is "
                "functional, fake, freed or too small");
  }
}

}  // namespace foveal::python
