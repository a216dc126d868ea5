// Binds every operator from its description, as `name(*parameters, out, backend)`.

#include <nanobind/stl/string.h>

#include <algorithm>
#include <memory_resource>

#include "bindings/python/module.h"
#include "bindings/python/parameters.h"

namespace foveal::python {
namespace {

using ops::Description;
using ops::Output;

/// Including `out` and `backend`.
constexpr size_t kMaxArguments = 15;

nb::object result_of(const Invocation& call, Output& output) {
  if (output.kind == Output::Kind::Shape) return tuple_of(output.shape);
  if (!output.tensor) return nb::none();
  if (output.kind == Output::Kind::Offsets) return wrap(std::move(*output.tensor), {});
  return call.result(std::move(*output.tensor));
}

/// Gives the one output, or a tuple of all, with None for an absent one.
nb::object run(Invocation& call, const Description& op, const ops::Arguments& arguments,
               nb::handle out) {
  // These lists are on the stack, unless there are more outputs than most operators have.
  std::array<std::byte, 2048> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<nb::handle> given(&memory);
  std::pmr::vector<std::optional<View>> views(&memory);
  const auto add_out = [&](const char* name, nb::handle item) {
    const nb::handle array = given.emplace_back(call.values_of(name, item));
    std::optional<View>& view = views.emplace_back();
    if (!array.is_none()) call.read(name, array, 0, view.emplace());
  };
  ops::Outputs outputs{.needs_all_given = true, .list = std::pmr::vector<Output>(&memory)};
  if (!out.is_none()) {
    if (op.out_arrays == 1) {
      add_out("out", out);
    } else {
      for (const nb::handle item : call.hold(call.items("out", out, op.out_arrays)))
        add_out(("out[" + std::to_string(given.size()) + "]").c_str(), item);
    }
    outputs.given = views;
  }
  call.run([&](const Context& context) { arguments.run(context, outputs); });

  const auto result = [&](size_t i) {
    const bool is_given = i < given.size() && !given[i].is_none();
    return is_given ? nb::borrow(given[i]) : result_of(call, outputs.list[i]);
  };
  if (op.outputs == 1) return result(0);
  if (op.out_arrays > 1 && PyTuple_Check(out.ptr())) return nb::borrow(out);
  nb::object results = checked(PyTuple_New(std::ssize(outputs.list)));
  for (size_t i = 0; i < outputs.list.size(); ++i) {
    PyTuple_SetItem(results.ptr(), i, result(i).release().ptr());
  }
  return results;
}

nb::object invoke(const Description& op, std::span<const nb::handle> values) {
  nb::object result;
  const auto use = [&](const ops::Arguments& arguments) {
    Invocation call(op.name, values.back());
    auto value = values.begin();
    for (const auto& parameter : arguments.parameters) read_argument(call, parameter, *value++);
    result = run(call, op, arguments, op.out_arrays != 0 ? *value : nb::handle(Py_None));
  };
  op.with_arguments(std::cref(use));
  return result;
}

/// Checks a call, and gives (shape, dtype, strides) for each array that it would return, and None
/// for the other outputs. An extent that depends on the data is -1, and counts as 1 in the strides.
nb::object plan(std::string_view name, const nb::kwargs& named) {
  const auto op = std::ranges::find(ops::operators(), name, &Description::name);
  if (op == ops::operators().end() || op->with_arguments == nullptr) {
    throw nb::value_error("plan: name must be that of an operator on arrays");
  }
  Invocation call(op->name, named.get("backend", nb::none()));
  ops::Outputs outputs{.shapes_only = true};
  op->with_arguments([&](const ops::Arguments& arguments) {
    for (const ops::Parameter& parameter : arguments.parameters) {
      if (!named.contains(parameter.name))
        call.fail(ErrorKind::InvalidType, parameter.name, " is missing");
      read_argument(call, parameter, named[parameter.name]);
    }
    call.run([&](const Context& context) { arguments.run(context, outputs); });
  });
  nb::list planned;
  for (const Output& output : outputs.list) {
    if (output.kind == Output::Kind::Absent || output.kind == Output::Kind::Shape) {
      planned.append(nb::none());
      continue;
    }
    Dims known;
    for (const int64_t extent : output.shape) known.push_back(extent == ops::kAnySize ? 1 : extent);
    planned.append(nb::make_tuple(tuple_of(output.shape), name_of(output.dtype),
                                  tuple_of(strides_of(known, output.layout))));
  }
  return planned;
}

/// Results are of the first array's kind, which the stub calls ArrayT.
std::string signature_of(const Description& op, std::span<const ops::Parameter> parameters) {
  std::string text(op.name);
  std::ranges::replace(text, '.', '_');
  text += "(";
  for (const ops::Parameter& parameter : parameters) {
    const bool is_first = &parameter == parameters.data();
    text.append(parameter.name).append(": ");
    text.append(annotation_of(parameter, is_first ? "ArrayT" : "Array")).append(", ");
  }
  if (op.out_arrays == 1) {
    const bool takes_batch = std::holds_alternative<MaybeRagged*>(parameters[0].field);
    text += takes_batch ? "out: Ragged[ArrayT] | ArrayT | None, " : "out: ArrayT | None, ";
  } else if (op.out_arrays != 0) {
    text += "out: Sequence[ArrayT | None] | None, ";
  }
  text += "backend: str | None) -> ";
  if (op.outputs == 1) return text + "ArrayT";
  if (op.outputs == ops::kOnePerMap) return text + "tuple[ArrayT, ...]";
  // The first is an array, unless it was not wanted. The others may be offsets or a shape too.
  text += "tuple[ArrayT";
  for (int i = 1; i < op.outputs; ++i) text += ", Any";
  return text + "]";
}

template <size_t>
using Handle = nb::handle;

template <size_t... kIndex>
auto invoker(const Description& op, std::index_sequence<kIndex...> /*each*/) {
  return [&op](Handle<kIndex>... values) { return invoke(op, std::array{values...}); };
}

/// nanobind needs the number of arguments at compile time.
template <size_t kCount = kMaxArguments>
void define_operator(nb::module_& module, const Description& op, const std::string& signature,
                     size_t count) {
  if constexpr (kCount > 2) {
    if (count < kCount) return define_operator<kCount - 1>(module, op, signature, count);
  }
  if (count != kCount) throw std::logic_error("too many arguments: " + signature);
  define_named<kCount>(module, signature, invoker(op, std::make_index_sequence<kCount>()));
}

nb::object descriptions() {
  nb::list all;
  for (const Description& op : ops::operators()) all.append(op);
  return all;
}

}  // namespace

void bind_operators(nb::module_& module) {
  nb::class_<Description>(module, "Description")
      .def_ro("name", &Description::name)
      .def_ro("family", &Description::family)
      .def_ro("is_exact", &Description::is_exact)
      .def_ro("adjoint", &Description::adjoint)
      .def_ro("output_names", &Description::output_names)
      .def_prop_ro("has_plan", [](const Description& op) { return op.with_arguments != nullptr; });
  define(module, "operators() -> list[Description]", descriptions);
  module.def("plan", plan,
             nb::sig("def plan(name: str, /, **arguments: Any) -> "
                     "list[tuple[tuple[int, ...], str, tuple[int, ...]] | None]"));
  for (const Description& op : ops::operators()) {
    if (op.with_arguments == nullptr) continue;
    op.with_arguments([&](const ops::Arguments& arguments) {
      const size_t count = arguments.parameters.size() + (op.out_arrays != 0 ? 2 : 1);
      define_operator(module, op, signature_of(op, arguments.parameters), count);
    });
  }
}

}  // namespace foveal::python
