#include "bindings/c/operators.h"

namespace foveal::c {
namespace {

std::vector<std::string_view> output_names(const ops::Description& op) {
  std::vector<std::string_view> names;
  if (op.outputs == ops::kOnePerMap) return names;
  for (std::string_view rest = op.output_names; !rest.empty();) {
    names.push_back(rest.substr(0, rest.find(' ')));
    rest.remove_prefix(std::min(rest.size(), names.back().size() + 1));
  }
  return names;
}

Object output_object(const Request& request, const ops::Output& output, size_t index) {
  if (output.kind == ops::Output::Kind::Shape) return object_of(output.shape);
  if (output.tensor) return object_of(*output.tensor);
  if (!request.shapes_only) return borrowed(request.out[index].value());
  Dims known;
  for (const int64_t extent : output.shape) known.push_back(extent == ops::kAnySize ? 1 : extent);
  return borrowed({nullptr, 0, output.dtype, output.shape, strides_of(known, output.layout)});
}

/// A sparse layer's values lie on its rulebook's output sites. With those, they are a sparse
/// tensor.
void add_sites(const Request& request, Object& result) {
  const Object* const given = request.arguments.find("rulebook");
  if (given == nullptr || result.find("values") == nullptr || request.shapes_only) return;
  const auto& rulebook = given->as<sparse::Rulebook>("rulebook");
  result.set("coords", coords_of(request.context, rulebook.output_coords()));
  result.set("shape", object_of(rulebook.output_shape()));
}

Object run_described(const ops::Arguments& arguments, std::span<const std::string_view> names,
                     const Request& request) {
  ops::Outputs outputs{.shapes_only = request.shapes_only};
  if (!request.out.empty()) outputs.given = request.out;
  arguments.run(request.context, outputs);
  Object result = names.empty() ? Object(List{}) : Object();
  for (size_t i = 0; i < outputs.list.size(); ++i) {
    if (outputs.list[i].kind == ops::Output::Kind::Absent) continue;
    result.set(i < names.size() ? std::string(names[i]) : std::to_string(i),
               output_object(request, outputs.list[i], i));
  }
  add_sites(request, result);
  return result;
}

Operator described(const ops::Description& op) {
  const std::vector<std::string_view> names = output_names(op);
  const auto bind_all = [&op, names](const Bind& bind) {
    op.with_arguments([&](const ops::Arguments& arguments) {
      Parameters parameters;
      parameters.reserve(arguments.parameters.size());
      for (const ops::Parameter& each : arguments.parameters) {
        parameters.push_back(parameter_of(each));
      }
      bind(parameters,
           [&](const Request& request) { return run_described(arguments, names, request); });
    });
  };
  return {op.name, bind_all, names, op.out_arrays, true, op.out_arrays == ops::kOnePerMap};
}

}  // namespace

const std::vector<Operator>& operators() {
  // Never destroyed: a detached thread may call while the process exits.
  static const auto* const all = [] {
    auto list = std::make_unique<std::vector<Operator>>();
    for (const ops::Description& op : ops::operators()) {
      if (op.with_arguments != nullptr) list->push_back(described(op));
    }
    for (const auto family : {image_operators, mask_operators, sparse_operators, yolo_operators}) {
      for (Operator& op : family()) list->push_back(std::move(op));
    }
    return list.release();
  }();
  return *all;
}

}  // namespace foveal::c
