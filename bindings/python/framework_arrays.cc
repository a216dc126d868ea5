#include "bindings/python/framework_arrays.h"

#include "bindings/python/invocation.h"

namespace foveal::python {
namespace {

/// The deleter of memory that a Python array owns.
struct ArrayOwner {
  PyObject* array;
  View view;

  void operator()(void* /*buffer*/) const {
    if (Py_IsInitialized() == 0) return;
    const WithGil scope;
    enter_python([&] { Py_DECREF(array); });
  }
};

}  // namespace

bool FrameworkArrays::choose(nb::handle array) {
  // Most programs only ever pass one type. This saves each call a trip into Python.
  static nb::handle last_type;
  static nb::handle last_empty;
  if (array.type().is(last_type)) {
    empty_ = nb::borrow(last_empty);
  } else {
    empty_ = call_function("foveal._interop", "allocator_for", array.type());
    const nb::object old_type = nb::steal(std::exchange(last_type, array.type().inc_ref()));
    const nb::object old_empty = nb::steal(std::exchange(last_empty, empty_.inc_ref()));
  }
  return !empty_.is_none();
}

nb::object FrameworkArrays::make(const ConstView& like, void* stream) const {
  return call_object(empty_, tuple_of(like.shape), tuple_of(like.strides),
                     nb::int_(static_cast<int>(like.dtype)), nb::int_(like.device.index),
                     nb::int_(reinterpret_cast<uintptr_t>(stream)));
}

std::shared_ptr<void> FrameworkArrays::allocate(const View& like, void* stream) {
  const WithGil scope;
  static const nb::handle data_ptr = interned("data_ptr");
  nb::object array = make(like, stream);
  View view = like;
  view.buffer = reinterpret_cast<void*>(nb::cast<uintptr_t>(call_method(array, data_ptr)));
  return {view.buffer, ArrayOwner{array.release().ptr(), view}};
}

nb::object FrameworkArrays::array_of(const Tensor& tensor, void* stream) const {
  const auto* owner = std::get_deleter<ArrayOwner>(tensor.owner());
  if (owner == nullptr) return {};
  const ConstView view = tensor.view();
  if (view.size() == 0) return make(view, stream);
  if (view.shape == owner->view.shape) return nb::borrow(owner->array);
  return call_object(attribute_or_none(owner->array, "as_strided"), tuple_of(view.shape),
                     tuple_of(view.strides), nb::int_(view.byte_offset / size_of(view.dtype)));
}

}  // namespace foveal::python
