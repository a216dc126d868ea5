#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bindings/python/arrays.h"
#include "bindings/python/interpreter.h"
#include "foveal/box_format.h"
#include "foveal/ragged.h"

namespace foveal::python {

/// The variable that `foveal.context` sets, to None or to (stream, check_values).
nb::handle settings_variable();

nb::object tuple_of(const Dims& dims);

/// An empty vector, which is what `[]` becomes, as no rows of so many columns.
template <class Memory>
BasicView<Memory> as_rows(BasicView<Memory> view, int64_t columns) {
  if (view.rank() == 1 && view.shape[0] == 0) {
    view.shape.push_back(columns);
    view.strides = {columns, 1};
  }
  return view;
}

/// One call from Python. It converts arguments, naming the one that is wrong, and keeps their
/// memory alive. Values are the front ends' to check.
class Invocation {
 public:
  Invocation(const char* operator_name, nb::handle backend);

  /// The first input decides what kind of array results are.
  ConstView input(const char* name, nb::handle array);
  std::optional<ConstView> optional_input(const char* name, nb::handle array);
  /// Whole numbers of any type, or booleans, as int32 or int64.
  ConstView indices(const char* name, nb::handle array);
  /// Like the next two, it takes `[]` for no rows.
  ConstView boxes(const char* name, nb::handle array) { return as_rows(input(name, array), 4); }
  RaggedView ragged(const char* name, nb::handle values, nb::handle offsets, int64_t columns = 4);
  /// A plain array where `offsets` is None.
  MaybeRagged maybe_ragged(const char* name, nb::handle values, nb::handle offsets,
                           int64_t plain_columns = 4);
  View output(const char* name, nb::handle array);

  /// Keeps alive an array that the caller does not hold itself.
  nb::handle hold(nb::object array) { return owners_.emplace_back(std::move(array)); }

  int64_t integer(const char* name, nb::handle value) const;
  double real(const char* name, nb::handle value) const;
  bool flag(const char* name, nb::handle value) const;
  std::optional<int64_t> optional_integer(const char* name, nb::handle value) const;
  std::optional<double> optional_real(const char* name, nb::handle value) const;
  /// A sequence of integers, of one of these lengths. Where 1 is among them, a bare one will do.
  Dims integers(const char* name, nb::handle value, std::initializer_list<int> lengths) const;
  Size2d pair(const char* name, nb::handle value) const;
  /// A sequence's items, which stay alive and in place whatever then happens to a list. With a
  /// `length`, there must be that many.
  nb::tuple items(const char* name, nb::handle sequence, int length = -1) const;
  std::string string(const char* name, nb::handle value) const;
  /// The position of a string among `words`.
  size_t choice(const char* name, nb::handle value,
                std::initializer_list<std::string_view> words) const;
  BoxFormat box_format(const char* name, nb::handle value) const;
  Layout layout(nb::handle channels_last) const;

  /// Calls work(context) without the GIL. Unless that throws, the outputs count as written.
  template <class Work>
  auto run(const Work& work) const {
    const auto released = [&] {
      const WithoutGil scope;
      return work(context_);
    };
    if constexpr (std::is_void_v<decltype(released())>) {
      released();
      mark_outputs_written();
    } else {
      auto result = released();
      mark_outputs_written();
      return result;
    }
  }

  nb::object result(Tensor tensor) const { return wrap(std::move(tensor), like_, context_.stream); }
  /// (values, offsets); the offsets are NumPy's.
  nb::object result(RaggedTensor batch) const;

  /// For an operator with both overloads: work(context) gives the result, or, where `out` is not
  /// None, work(context, view) fills it.
  template <class Work>
  nb::object run_into(nb::handle out, const Work& work) {
    if (out.is_none()) return result(run(work));
    const View view = output("out", out);
    run([&](const Context& context) { work(context, view); });
    return nb::borrow(out);
  }

  [[noreturn]] void fail(ErrorKind kind, const char* name, const std::string& problem) const;

 private:
  enum class Use { Read, ReadIndices, Write };

  View keep(const char* name, nb::handle array, Use use);
  void mark_outputs_written() const {
    for (const nb::handle array : foreign_outputs_) mark_written(array);
  }
  [[noreturn]] void expected(ErrorKind kind, const char* name, const std::string& what,
                             nb::handle got) const;

  const char* operator_name_;
  Context context_;
  nb::handle like_;
  std::vector<nb::object> owners_;
  std::vector<Tensor> copies_;
  std::vector<nb::handle> foreign_outputs_;  // NumPy has nobody to tell.
};

}  // namespace foveal::python
