#include "bindings/python/invocation.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"

namespace foveal::python {
namespace {

bool is_ragged(nb::handle object) {
  // Not a static initialiser, whose lock would be held while an import releases the GIL.
  static nb::handle type;
  if (!type.is_valid())
    type = nb::object(nb::module_::import_("foveal._ragged").attr("Ragged")).release();
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

template <class Number>
[[noreturn]] void throw_not_int64(Number value) {
  throw Error(ErrorKind::InvalidValue,
              "expected whole numbers that fit int64, got " + text_of(nb::cast(value)));
}

template <class T>
int64_t exact_int64(T value) {
  if constexpr (std::is_integral_v<T>) {
    if (!std::in_range<int64_t>(value)) throw_not_int64(value);
    return static_cast<int64_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    if (!(value >= -0x1p63 && value < 0x1p63 && std::trunc(value) == value)) throw_not_int64(value);
    return static_cast<int64_t>(value);
  } else {
    return exact_int64<double>(static_cast<float>(value));
  }
}

/// An int64 copy of a host array of any type, such as the class column of a table of detections.
/// Throws an Error, whose message goes after the argument's name, for a value that would change.
Tensor whole_numbers(const Context& context, const ConstView& array) {
  if (array.size() == 0) return {context, array.shape, DType::Int64, array.device};
  if (!array.device.is_host()) {
    throw Error(ErrorKind::InvalidType,
                "expected int32 or int64 on a GPU, got " + std::string(name_of(array.dtype)));
  }
  const Tensor dense = to(context, array, Device{});
  Tensor result(context, array.shape, DType::Int64);
  visit_any(array.dtype, [&]<class T>(T /*tag*/) {
    std::ranges::transform(dense.elements<T>(), result.elements<int64_t>().begin(), exact_int64<T>);
  });
  return result;
}

}  // namespace

nb::handle settings_variable() {
  static const nb::handle variable =
      nb::module_::import_("contextvars")
          .attr("ContextVar")("foveal.context", nb::arg("default") = nb::none())
          .release();
  return variable;
}

IntTuple tuple_of(const Dims& dims) {
  auto numbers = nb::steal<nb::tuple>(checked(PyTuple_New(dims.size())).release());
  for (int i = 0; i < dims.size(); ++i) {
    PyTuple_SetItem(numbers.ptr(), i, checked(PyLong_FromLongLong(dims[i])).release().ptr());
  }
  return numbers;
}

std::string quoted(std::span<const std::string_view> words) {
  std::string list;
  for (const std::string_view word : words) {
    list.append(list.empty() ? "'" : ", '").append(word).append("'");
  }
  return list;
}

Invocation::Invocation(std::string_view operator_name, nb::handle backend)
    : operator_name_(operator_name) {
  context_.executor = lent_executor();
  if (!backend.is_none()) context_.backend = string("backend", backend);
  // The stable ABI has no PyContextVar_Get.
  static const nb::handle get = attribute_or_none(settings_variable(), "get").release();
  const nb::object settings = call_object(get);
  context_.defer_checks = is_in_gpu_adapter();
  if (settings.is_none()) return;
  if (!is_in_gpu_adapter()) context_.stream = PyLong_AsVoidPtr(settings[0].ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  const nb::object checks = settings[1];
  if (checks.is_none()) return;
  context_.check_values = !checks.is(Py_False);
  context_.defer_checks = nb::isinstance<nb::str>(checks);
}

void Invocation::fail(ErrorKind kind, const char* name, const std::string& problem) const {
  throw Error(kind, std::string(operator_name_) + ": " + name + problem);
}

void Invocation::expected(ErrorKind kind, const char* name, const std::string& what,
                          nb::handle got) const {
  PyErr_Clear();
  fail(kind, name, " must be " + what + ", got " + text_of(call_function("reprlib", "repr", got)));
}

View Invocation::borrow_array(const char* name, nb::handle array, Use use) {
  try {
    const bool writes = use == Use::Write || use == Use::WriteFlags;
    Borrowed borrowed = borrow(array, writes, context_.stream);
    if (borrowed.is_bool && use != Use::ReadIndices && use != Use::WriteFlags) {
      throw Error(ErrorKind::InvalidType, "expected floats or integers, got bool");
    }
    if (array.is(like_) && borrowed.view.device.type == DeviceType::Cuda &&
        framework_arrays_.choose(array)) {
      context_.device_arrays = &framework_arrays_;
    }
    if (borrowed.must_outlive_work) {
      needed_by_work_.push_back(borrowed.owner);
      their_device_ = borrowed.view.device;
    }
    // The caller holds the array itself.
    if (!borrowed.owner.is(array)) {
      owners_.push_back(std::move(borrowed.owner));
      if (writes && !is_in_gpu_adapter()) foreign_outputs_.push_back(array);
    }
    if (use != Use::ReadIndices || kIndexTypes.contains(borrowed.view.dtype)) return borrowed.view;
    return copies_.emplace_back(whole_numbers(context_, borrowed.view));
  } catch (const Error& error) {
    fail(error.kind(), name, std::string(": ") + error.what());
  }
}

void Invocation::finish() const {
  for (const nb::handle array : foreign_outputs_) mark_written(array, context_.stream);
  if (needed_by_work_.empty()) return;
  hold_for_queued_work(needed_by_work_, their_device_, context_.stream);
}

nb::object Invocation::result(Tensor&& tensor) const {
  if (context_.device_arrays != nullptr) {
    nb::object array = framework_arrays_.array_of(tensor, context_.stream);
    if (array.is_valid()) return array;
  }
  return wrap(std::move(tensor), like_, context_.stream);
}

ConstView Invocation::indices(const char* name, nb::handle array) {
  if (!like_.is_valid()) like_ = array;
  return borrow_array(name, values_of(name, array), Use::ReadIndices);
}

ConstView Invocation::input(const char* name, nb::handle array) {
  ConstView view;
  read(name, array, 0, view);
  return view;
}

MaybeRagged Invocation::batch(const char* name, nb::handle value, int64_t columns,
                              bool has_image_column) {
  ConstView rows;
  if (!is_ragged(value)) {
    read(name, value, columns + (has_image_column ? 1 : 0), rows);
    return rows;
  }
  static const nb::handle values = interned("_values");
  static const nb::handle offsets = interned("_offsets");
  read(name, hold(attribute_or_none(value, values)), columns, rows);
  batch_offsets_ = attribute_or_none(value, offsets);
  return {rows, input("offsets", batch_offsets_)};
}

nb::handle Invocation::values_of(const char* name, nb::handle array) {
  if (!batch_offsets_.is_valid() || !is_ragged(array)) return array;
  return hold(call_function("foveal._ragged", "values_like", nb::cast(operator_name_),
                            nb::str(name), array, batch_offsets_));
}

int64_t Invocation::integer(const char* name, nb::handle value) const {
  const nb::object index = nb::steal(enter_python([&] { return PyNumber_Index(value.ptr()); }));
  if (!index.is_valid()) expected(ErrorKind::InvalidType, name, "an integer", value);
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow != 0) expected(ErrorKind::InvalidValue, name, "a 64-bit integer", value);
  return number;
}

double Invocation::real(const char* name, nb::handle value) const {
  const double number = enter_python([&] { return PyFloat_AsDouble(value.ptr()); });
  if (number == -1 && PyErr_Occurred() != nullptr)
    expected(ErrorKind::InvalidType, name, "a number", value);
  return number;
}

bool Invocation::flag(const char* name, nb::handle value) const {
  // Any string is true to Python, "false" too.
  const int truth = value.is_none() || nb::isinstance<nb::str>(value)
                        ? -1
                        : enter_python([&] { return PyObject_IsTrue(value.ptr()); });
  if (truth < 0) expected(ErrorKind::InvalidType, name, "True or False", value);
  return truth != 0;
}

Dims Invocation::integers(const char* name, nb::handle value,
                          std::initializer_list<int> lengths) const {
  const auto allows = [&](Py_ssize_t length) {
    return std::find(lengths.begin(), lengths.end(), length) != lengths.end();
  };
  const Py_ssize_t length = PyLong_Check(value.ptr()) ? -1 : PySequence_Size(value.ptr());
  PyErr_Clear();
  if (length < 0 && allows(1)) return {integer(name, value)};
  if (!allows(length)) {
    std::string counts;
    for (const int count : lengths)
      counts += (counts.empty() ? "" : " or ") + std::to_string(count);
    expected(length < 0 ? ErrorKind::InvalidType : ErrorKind::InvalidValue, name,
             counts + " integers", value);
  }
  Dims numbers;
  for (const nb::handle item : items(name, value, static_cast<int>(length)))
    numbers.push_back(integer(name, item));
  return numbers;
}

Size2d Invocation::pair(const char* name, nb::handle value) const {
  const Dims numbers = integers(name, value, {1, 2});
  return {numbers[0], numbers.back()};
}

nb::tuple Invocation::items(const char* name, nb::handle sequence, int length) const {
  PyObject* const held = PySequence_Check(sequence.ptr()) != 0
                             ? enter_python([&] { return PySequence_Tuple(sequence.ptr()); })
                             : nullptr;
  if (held == nullptr) expected(ErrorKind::InvalidType, name, "a sequence", sequence);
  auto result = nb::steal<nb::tuple>(held);
  if (length >= 0 && result.size() != static_cast<size_t>(length)) {
    fail(ErrorKind::InvalidValue, name,
         " must have " + std::to_string(length) + " items, got " + std::to_string(result.size()));
  }
  return result;
}

std::string Invocation::string(const char* name, nb::handle value) const {
  if (!nb::isinstance<nb::str>(value)) expected(ErrorKind::InvalidType, name, "a string", value);
  return text_of(value);
}

size_t Invocation::choice(const char* name, nb::handle value,
                          std::span<const std::string_view> words) const {
  const bool is_string = nb::isinstance<nb::str>(value);
  if (const char* word = is_string ? PyUnicode_AsUTF8AndSize(value.ptr(), nullptr) : nullptr) {
    const auto found = std::find(words.begin(), words.end(), word);
    if (found != words.end()) return found - words.begin();
  }
  expected(is_string ? ErrorKind::InvalidValue : ErrorKind::InvalidType, name,
           "one of " + quoted(words), value);
}

}  // namespace foveal::python
