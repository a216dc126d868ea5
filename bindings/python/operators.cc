// Binds every operator from its description, as `name(*parameters, out, backend)`.

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "bindings/python/module.h"
#include "bindings/python/parameters.h"

namespace foveal::python {
namespace {

using ops::Description;
using ops::Output;

/// Including `out` and `backend`.
constexpr size_t kMaxArguments = 14;

/// The arrays of an `out` that is not None: itself, or its items, which may be None.
nb::tuple out_arrays(const Invocation& call, const Description& op, nb::handle out) {
  if (op.out_arrays == 1) return nb::make_tuple(out);
  return call.items("out", out, op.out_arrays);
}

nb::object result_of(const Invocation& call, Output& output) {
  if (output.kind == Output::Kind::Shape) return tuple_of(output.shape);
  if (!output.tensor) return nb::none();
  if (output.kind == Output::Kind::Offsets) return wrap(std::move(*output.tensor), {});
  return call.result(std::move(*output.tensor));
}

/// Gives the one output, or a tuple of all, with None for an absent one.
nb::object invoke(const Description& op, std::span<const nb::handle> values) {
  Invocation call(op.name, values.back());
  const std::unique_ptr<ops::Arguments> arguments = op.make_arguments();
  const std::span<const ops::Parameter> parameters = arguments->parameters();
  for (size_t i = 0; i < parameters.size(); ++i) read_argument(call, parameters[i], values[i]);

  ops::Outputs outputs;
  std::vector<nb::handle> given;
  std::vector<std::optional<View>> views;
  if (const nb::handle out = values[parameters.size()]; op.out_arrays != 0 && !out.is_none()) {
    // An operator on boxes takes `[]` for its output as it does for them.
    const int columns = op.out_arrays == 1 ? parameters[0].length : 0;
    for (const nb::handle item : nb::borrow<nb::tuple>(call.hold(out_arrays(call, op, out)))) {
      const nb::handle array = given.emplace_back(call.values_of("out", item));
      views.emplace_back();
      if (!array.is_none()) views.back() = as_rows(call.output("out", array), columns);
    }
    outputs.given = views;
  }
  call.run([&](const Context& context) { arguments->run(context, outputs); });

  const auto result = [&](size_t i) {
    const bool is_given = i < given.size() && !given[i].is_none();
    return is_given ? nb::borrow(given[i]) : result_of(call, outputs.list[i]);
  };
  if (op.outputs == 1) return result(0);
  nb::object results = checked(PyTuple_New(std::ssize(outputs.list)));
  for (size_t i = 0; i < outputs.list.size(); ++i) {
    PyTuple_SET_ITEM(results.ptr(), i, result(i).release().ptr());
  }
  return results;
}

/// Checks a call, and gives (shape, dtype, strides) for each array that it would return, and None
/// for the other outputs. An extent that depends on the data is -1, and counts as 1 in the strides.
nb::object plan(std::string_view name, const nb::kwargs& named) {
  const auto op = std::ranges::find(ops::operators(), name, &Description::name);
  if (op == ops::operators().end() || op->make_arguments == nullptr) {
    throw nb::value_error("plan: name must be that of an operator on arrays");
  }
  Invocation call(op->name, named.get("backend", nb::none()));
  const std::unique_ptr<ops::Arguments> arguments = op->make_arguments();
  for (const ops::Parameter& parameter : arguments->parameters()) {
    if (!named.contains(parameter.name))
      call.fail(ErrorKind::InvalidType, parameter.name, " is missing");
    read_argument(call, parameter, named[parameter.name]);
  }
  ops::Outputs outputs{.shapes_only = true};
  call.run([&](const Context& context) { arguments->run(context, outputs); });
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
auto with_arguments(const Description& op, std::index_sequence<kIndex...> /*each*/) {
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
  define_named<kCount>(module, signature, with_arguments(op, std::make_index_sequence<kCount>()));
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
      .def_ro("adjoint", &Description::adjoint);
  define(module, "operators() -> list[Description]", descriptions);
  module.def("plan", plan,
             nb::sig("def plan(name: str, /, **arguments: Any) -> "
                     "list[tuple[tuple[int, ...], str, tuple[int, ...]] | None]"));
  for (const Description& op : ops::operators()) {
    if (op.make_arguments == nullptr) continue;
    const std::unique_ptr<ops::Arguments> arguments = op.make_arguments();
    const std::span<const ops::Parameter> parameters = arguments->parameters();
    define_operator(module, op, signature_of(op, parameters),
                    parameters.size() + (op.out_arrays != 0 ? 2 : 1));
  }
}

}  // namespace foveal::python
