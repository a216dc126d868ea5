#include "bindings/onnxruntime/arguments.h"

#include <algorithm>

namespace foveal::onnx {
namespace {

/// The inputs that a parameter takes: none if it is an option.
struct Parts {
  std::vector<const char*> suffixes{};  ///< After the parameter's name.
  size_t required = 0;                  ///< The first so many.
  bool is_list = false;                 ///< Whether its one part repeats.
};

struct PartsOf {
  const ops::Parameter& parameter;

  Parts operator()(ConstView*) const { return {{""}, 1}; }
  Parts operator()(ops::Weight*) const { return {{""}, 1}; }
  Parts operator()(const sparse::Rulebook**) const { return {{""}, 1}; }
  Parts operator()(std::optional<ConstView>*) const { return {{""}, 0}; }
  Parts operator()(ops::Indices) const { return {{""}, parameter.is_required ? 1U : 0U}; }
  Parts operator()(std::vector<ConstView>*) const { return {{""}, 1, true}; }
  Parts operator()(MaybeRagged*) const { return {{"", ".offsets"}, 1}; }
  Parts operator()(SparseSites*) const { return {{".coords", ".shape"}, 2}; }
  Parts operator()(SparseView*) const { return {{".coords", ".values", ".shape"}, 3}; }
  Parts operator()(const auto& /*option*/) const { return {}; }
};

std::vector<std::string> split(const std::string& text) {
  std::vector<std::string> words(1);
  for (const char letter : text) {
    if (letter == ',') {
      words.emplace_back();
    } else if (letter != ' ') {
      words.back() += letter;
    }
  }
  return words;
}

/// What each input is: as the attribute `inputs` says, or else the required ones in their order.
std::vector<std::string> input_names(std::span<const ops::Parameter> parameters,
                                     const NodeProto& node) {
  const size_t count = node.input_count();
  std::vector<std::string> names;
  if (const std::optional<Attribute> given = node.attribute("inputs")) {
    names = split(given->text());
    if (names.size() == count) return names;
    refuse("the attribute inputs must name each of the " + std::to_string(count) + " inputs");
  }
  std::optional<size_t> list;
  for (const ops::Parameter& parameter : parameters) {
    const Parts parts = std::visit(PartsOf{parameter}, parameter.field);
    if (parts.is_list) list = names.size();
    for (size_t part = 0; part < parts.required; ++part) {
      names.push_back(std::string(parameter.name) + parts.suffixes[part]);
    }
  }
  if (list && count > names.size()) {
    names.insert(names.begin() + *list, count - names.size(), std::string(names[*list]));
  }
  if (names.size() == count) return names;
  std::string required;
  for (const std::string& name : names) required += (required.empty() ? "" : ", ") + name;
  refuse("the inputs must be " + required + ", unless the attribute inputs names others; got " +
         std::to_string(count));
}

Source source_of(const ops::Parameter& parameter, std::span<const std::string> names,
                 const NodeProto& node) {
  Parts parts = std::visit(PartsOf{parameter}, parameter.field);
  Source source{.is_option = parts.suffixes.empty()};
  if (source.is_option) parts.suffixes = {""};
  for (size_t part = 0; part < parts.suffixes.size(); ++part) {
    const std::string name = std::string(parameter.name) + parts.suffixes[part];
    const size_t before = source.inputs.size();
    for (size_t position = 0; position < names.size(); ++position) {
      if (names[position] == name) source.inputs.push_back(position);
    }
    const size_t found = source.inputs.size() - before;
    if (found == 0 && part < parts.required) refuse("the input " + name + " is missing");
    if (found > 1 && !parts.is_list) refuse("the input " + name + " must be given once");
  }
  if (!source.is_option || !source.inputs.empty()) return source;
  source.attribute = node.attribute(parameter.name);
  if (!source.attribute && parameter.is_required) {
    refuse(std::string("the attribute ") + parameter.name + " is missing");
  }
  return source;
}

/// Sets a field that is an option.
struct AttributeReader {
  const ops::Parameter& parameter;
  const Attribute& attribute;

  void operator()(bool* to) const { *to = attribute.flag(); }
  void operator()(int64_t* to) const { *to = attribute.integer(); }
  void operator()(double* to) const { *to = attribute.real(); }
  void operator()(std::optional<int64_t>* to) const { *to = attribute.integer(); }
  void operator()(std::optional<double>* to) const { *to = attribute.real(); }
  void operator()(ops::Choice to) const { to.set(to.target, attribute.choice(to.names)); }
  void operator()(Dims* to) const {
    *to = Dims(attribute.integers({static_cast<size_t>(parameter.length)}));
  }

  void operator()(Size2d* to) const {
    const auto sizes = attribute.integers({1, 2});
    *to = {sizes.front(), sizes.back()};
  }

  void operator()(Padding2d* to) const {
    const auto sides = attribute.integers({1, 2, 4});
    const auto side = [&](size_t i) { return sides[i % sides.size()]; };
    *to = {side(0), side(1), side(2), side(3)};
  }

  void operator()(std::span<double> to) const {
    std::ranges::copy(attribute.reals({to.size()}), to.begin());
  }

  void operator()(std::vector<double>* to) const {
    const auto reals = attribute.reals();
    to->assign(reals.begin(), reals.end());
  }

  /// Such as a layout: ONNX's tensors are all contiguous.
  void operator()(const auto& /*field*/) const {
    refuse(std::string("a node has no attribute ") + parameter.name);
  }
};

/// Sets a field that has no attribute.
struct InputReader {
  const Source& source;
  Inputs& inputs;

  ConstView array(size_t part) const { return inputs.array(source.inputs[part]); }

  void operator()(ConstView* to) const { *to = array(0); }
  void operator()(ops::Indices to) const { (*this)(to.target); }
  void operator()(const sparse::Rulebook** to) const { *to = &inputs.rulebook(source.inputs[0]); }
  void operator()(SparseSites* to) const { *to = {array(0), inputs.grid(source.inputs[1])}; }

  void operator()(SparseView* to) const {
    *to = {array(0), array(1), inputs.grid(source.inputs[2])};
  }

  void operator()(std::optional<ConstView>* to) const {
    if (!source.inputs.empty()) *to = array(0);
  }

  void operator()(MaybeRagged* to) const {
    *to = source.inputs.size() == 1 ? MaybeRagged(array(0)) : MaybeRagged(array(0), array(1));
  }

  void operator()(std::vector<ConstView>* to) const {
    for (const size_t position : source.inputs) to->push_back(inputs.array(position));
  }

  void operator()(ops::Weight* to) const {
    *to = source.packed ? ops::Weight{source.packed->weight(), &*source.packed}
                        : ops::Weight{array(0)};
  }

  // An option that is left out is None if it can be, or else keeps its default.
  void operator()(std::optional<int64_t>* to) const { to->reset(); }
  void operator()(std::optional<double>* to) const { to->reset(); }
  void operator()(const auto& /*option*/) const {}
};

}  // namespace

std::vector<Source> sources_of(const ops::Description& op, const NodeProto& node) {
  std::vector<Source> sources;
  op.with_arguments([&](const ops::Arguments& arguments) {
    std::vector<std::string> names = input_names(arguments.parameters, node);
    std::vector<bool> is_used(names.size());
    for (const ops::Parameter& parameter : arguments.parameters) {
      const Source& source = sources.emplace_back(source_of(parameter, names, node));
      for (const size_t position : source.inputs) is_used[position] = true;
      // So that a bad attribute fails the session rather than each Run.
      if (source.attribute)
        std::visit(AttributeReader{parameter, *source.attribute}, parameter.field);
    }
    for (size_t position = 0; position < names.size(); ++position) {
      if (!is_used[position]) refuse("there is no input named '" + names[position] + "'");
    }
  });
  return sources;
}

void set_arguments(std::span<const ops::Parameter> parameters, std::span<const Source> sources,
                   Inputs& inputs) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (const std::optional<Attribute>& attribute = sources[i].attribute) {
      std::visit(AttributeReader{parameters[i], *attribute}, parameters[i].field);
    } else if (sources[i].is_option && !sources[i].inputs.empty()) {
      const Attribute sizes = inputs.option(parameters[i].name, sources[i].inputs[0]);
      std::visit(AttributeReader{parameters[i], sizes}, parameters[i].field);
    } else {
      std::visit(InputReader{sources[i], inputs}, parameters[i].field);
    }
  }
}

}  // namespace foveal::onnx
