// Shape inference from plan(), which takes only numbers. So it is called twice, with different
// numbers for the extents that are not fixed. An extent of a result that is the same both times is
// fixed, one that follows a symbol's numbers is that symbol, and any other is unknown.

#include <algorithm>
#include <array>

#include "bindings/onnxruntime/arguments.h"

namespace foveal::onnx {
namespace {

using ops::Output;

/// The numbers of one trial, for the extents in the order in which they are met. They exceed the
/// usual window, and their products do not overflow.
struct Trial {
  int64_t first;
  int64_t step;  ///< 0 makes all equal, for when an operator needs unrelated names to agree.

  int64_t extent(size_t index) const { return first + step * static_cast<int64_t>(index); }
};

/// Arrays with the types of a node's inputs and no values.
class StandIns final : public Inputs {
 public:
  StandIns(std::span<const TensorType> types, Trial trial) : types_(types), trial_(trial) {}

  ConstView array(size_t position) override {
    static constexpr int64_t kZero = 0;
    ConstView view{.buffer = &kZero, .dtype = types_[position].dtype};
    for (const Extent& extent : types_[position].shape) {
      view.shape.push_back(number_for(extent));
      view.strides.push_back(0);
    }
    return view;
  }

  Dims grid(size_t position) override {
    Dims shape;
    while (shape.size() < types_[position].shape[0].value) shape.push_back(number_for({}));
    return shape;
  }

  Attribute option(const char* /*name*/, size_t /*position*/) override {
    refuse("an option has no stand-in");
  }

  const sparse::Rulebook& rulebook(size_t /*position*/) override {
    refuse("a rulebook has no stand-in");
  }

  /// Those that the trial's numbers stand for, or "" for an extent with no name.
  const std::vector<std::string>& symbols() const { return symbols_; }

 private:
  int64_t number_for(const Extent& extent) {
    if (extent.value >= 0) return extent.value;
    const size_t index = extent.symbol.empty()
                             ? symbols_.size()
                             : std::ranges::find(symbols_, extent.symbol) - symbols_.begin();
    if (index == symbols_.size()) symbols_.push_back(extent.symbol);
    return trial_.extent(index);
  }

  std::span<const TensorType> types_;
  Trial trial_;
  std::vector<std::string> symbols_;
};

std::pmr::vector<Output> plan(const ops::Description& op, std::span<const Source> sources,
                              StandIns& inputs) {
  ops::Outputs outputs{.shapes_only = true, .has_values = false};
  op.with_arguments([&](const ops::Arguments& arguments) {
    set_arguments(arguments.parameters, sources, inputs);
    arguments.run({.check_values = false}, outputs);
  });
  return std::move(outputs.list);
}

void infer_by_trials(const ops::Description& op, std::span<const Source> sources,
                     std::span<const TensorType> types, const std::array<Trial, 2>& trials,
                     const NodeShapes& node) {
  std::array inputs{StandIns(types, trials[0]), StandIns(types, trials[1])};
  const std::array outputs{plan(op, sources, inputs[0]), plan(op, sources, inputs[1])};
  const std::vector<std::string>& symbols = inputs[0].symbols();
  const auto extent_of = [&](int64_t first, int64_t second) -> Extent {
    if (first == second) return {first};  // kAnySize too.
    if (trials[0].step == 0) return {};
    for (size_t i = 0; i < symbols.size(); ++i) {
      if (first == trials[0].extent(i) && second == trials[1].extent(i)) return {-1, symbols[i]};
    }
    return {};
  };
  for (size_t index = 0; index < outputs[0].size(); ++index) {
    const Output& output = outputs[0][index];
    TensorType type{output.dtype, {}};
    if (output.kind == Output::Kind::Shape || output.kind == Output::Kind::Absent) {
      type.shape.push_back({output.shape.size()});
    } else {
      for (int axis = 0; axis < output.shape.size(); ++axis) {
        type.shape.push_back(extent_of(output.shape[axis], outputs[1][index].shape[axis]));
      }
    }
    node.set_output(index, type);
  }
}

/// An operator that follows a rulebook gives a row for each of its output sites, with the channels
/// of its weight or else of its input.
std::optional<TensorType> result_of_sparse_layer(const ops::Description& op,
                                                 std::span<const Source> sources,
                                                 std::span<const TensorType> types) {
  const TensorType* channels = nullptr;
  bool has_rulebook = false;
  op.with_arguments([&](const ops::Arguments& arguments) {
    for (size_t i = 0; i < sources.size(); ++i) {
      const ops::Parameter::Field& field = arguments.parameters[i].field;
      if (std::holds_alternative<SparseView*>(field)) channels = &types[sources[i].inputs[1]];
      if (std::holds_alternative<ops::Weight*>(field)) channels = &types[sources[i].inputs[0]];
      if (std::holds_alternative<const sparse::Rulebook**>(field)) has_rulebook = true;
    }
  });
  if (!has_rulebook || channels == nullptr || channels->shape.empty()) return std::nullopt;
  return TensorType{channels->dtype, {{}, channels->shape.back()}};
}

}  // namespace

void infer_shapes(const ops::Description& op, const NodeShapes& node) {
  const std::vector<Source> sources = sources_of(op, node);
  std::vector<TensorType> types;
  for (size_t position = 0; position < node.input_count(); ++position) {
    types.push_back(node.input(position));
  }
  if (const auto result = result_of_sparse_layer(op, sources, types)) {
    return node.set_output(0, *result);
  }
  if (std::ranges::any_of(types, [](const TensorType& type) { return type.shape.empty(); })) return;
  try {
    infer_by_trials(op, sources, types, {{{64, 2}, {384, 6}}}, node);
  } catch (const Error&) {
    infer_by_trials(op, sources, types, {{{64, 0}, {384, 0}}}, node);
  }
}

}  // namespace foveal::onnx
