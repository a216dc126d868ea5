#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bindings/python/arrays.h"
#include "bindings/python/framework_arrays.h"
#include "bindings/python/interpreter.h"
#include "foveal/ragged.h"

namespace foveal::python {

/// The variable that `foveal.context` sets, to None or to (stream, check_values). The
/// second is None, a bool or "deferred".
nb::handle settings_variable();

/// The threads that a framework adapter has lent to this thread's calls, or null.
Executor* lent_executor();

/// Whether this thread is inside a framework adapter's operator on a GPU. Its calls then go on the
/// framework's current stream, defer their checks by default, and write only to new arrays.
bool is_in_gpu_adapter();

using IntTuple = nb::typed<nb::tuple, int, nb::ellipsis>;
IntTuple tuple_of(const Dims& dims);

/// 'a', 'b', 'c'
std::string quoted(std::span<const std::string_view> words);

/// One call from Python. It converts arguments, naming the one that is wrong, and keeps their
/// memory alive. The front ends check the values.
class Invocation {
 public:
  Invocation(std::string_view operator_name, nb::handle backend);

  /// The first input decides what kind of array results are.
  ConstView input(const char* name, nb::handle array);
  /// Whole numbers of any type, or booleans, as int32 or int64.
  ConstView indices(const char* name, nb::handle array);
  /// input() or output(), into a new view. `[]` stands for no rows of `columns`, unless that is 0.
  template <class Memory>
  void read(const char* name, nb::handle array, int64_t columns, BasicView<Memory>& view) {
    if (!like_.is_valid()) like_ = array;
    if (!view_plain_array(array, view)) {
      view = borrow_array(name, values_of(name, array),
                          std::is_const_v<Memory> ? Use::Read : Use::Write);
    }
    if (columns > 0 && view.rank() == 1 && view.shape[0] == 0) {
      view.shape.push_back(columns);
      view.strides = {columns, 1};
    }
  }
  /// The same for a Ragged or a plain array.
  MaybeRagged batch(const char* name, nb::handle value, int64_t columns, bool has_image_column);
  /// After a ragged batch, any array may be a Ragged with the same offsets. Gives its values.
  nb::handle values_of(const char* name, nb::handle array);
  View output(const char* name, nb::handle array) { return borrow_array(name, array, Use::Write); }
  /// The same for uint8, which may also be given as bool.
  View output_flags(const char* name, nb::handle array) {
    return borrow_array(name, array, Use::WriteFlags);
  }

  /// Keeps alive an array that the caller does not hold itself.
  nb::handle hold(nb::object array) { return owners_.emplace_back(std::move(array)); }

  int64_t integer(const char* name, nb::handle value) const;
  double real(const char* name, nb::handle value) const;
  bool flag(const char* name, nb::handle value) const;
  /// A sequence of integers, of one of these lengths. Where 1 is among them, a bare one will do.
  Dims integers(const char* name, nb::handle value, std::initializer_list<int> lengths) const;
  Size2d pair(const char* name, nb::handle value) const;
  /// A sequence's items, which stay alive and in place whatever then happens to a list. With a
  /// `length`, there must be that many.
  nb::tuple items(const char* name, nb::handle sequence, int length = -1) const;
  std::string string(const char* name, nb::handle value) const;
  /// The position of a string among `words`.
  size_t choice(const char* name, nb::handle value, std::span<const std::string_view> words) const;

  /// Calls work(context) without the GIL. Unless that throws, the outputs count as written.
  template <class Work>
  auto run(const Work& work) const {
    const auto released = [&] {
      const WithoutGil scope;
      return work(context_);
    };
    if constexpr (std::is_void_v<decltype(released())>) {
      released();
      finish();
    } else {
      auto result = released();
      finish();
      return result;
    }
  }

  void* stream() const { return context_.stream; }

  nb::object result(Tensor&& tensor) const;
  nb::object result(const Tensor& tensor) const { return result(Tensor(tensor)); }

  [[noreturn]] void fail(ErrorKind kind, const char* name, const std::string& problem) const;

 private:
  enum class Use { Read, ReadIndices, Write, WriteFlags };

  View borrow_array(const char* name, nb::handle array, Use use);
  void finish() const;
  [[noreturn]] void expected(ErrorKind kind, const char* name, const std::string& what,
                             nb::handle got) const;

  std::string_view operator_name_;
  FrameworkArrays framework_arrays_;
  Context context_;
  nb::handle like_;
  nb::object batch_offsets_;
  std::vector<nb::object> owners_;
  std::vector<Tensor> copies_;
  // Those that are not NumPy's, whose libraries track writes.
  std::vector<nb::handle> foreign_outputs_;
  std::vector<nb::object> needed_by_work_;  // The owners of arrays that `must_outlive_work`.
  Device their_device_;
};

}  // namespace foveal::python
