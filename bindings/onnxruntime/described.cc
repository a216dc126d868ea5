// Makes a node of every operator, from its description.

#include <array>
#include <memory_resource>

#include "bindings/onnxruntime/arguments.h"
#include "bindings/onnxruntime/rulebook.h"

namespace foveal::onnx {
namespace {

using ops::Description;
using ops::Output;

/// "sparse.max_pool" gives "SparseMaxPool".
std::string op_type_of(std::string_view name) {
  std::string type;
  bool starts_word = true;
  for (const char letter : name) {
    const bool is_separator = letter == '.' || letter == '_';
    if (!is_separator) type += starts_word ? static_cast<char>(letter - 'a' + 'A') : letter;
    starts_word = is_separator;
  }
  return type;
}

/// While a session is created, onnxruntime lends no threads.
class CallingThread final : public Executor {
  int concurrency() const override { return 1; }
  void run(int count, const std::function<void(int)>& task) override {
    for (int index = 0; index < count; ++index) task(index);
  }
};

void pack_constant_weights(const Description& op, const NodeInfo& node, std::span<Source> sources) {
  op.with_arguments([&](const ops::Arguments& arguments) {
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!std::holds_alternative<ops::Weight*>(arguments.parameters[i].field)) continue;
      if (const std::optional<ConstView> weight = node.constant_input(sources[i].inputs[0])) {
        CallingThread executor;
        sources[i].packed = sparse::pack_weight({.executor = &executor}, *weight);
      }
    }
  });
}

/// The arrays of one run, all in onnxruntime's memory.
class RunArrays final : public Inputs, public ops::OutputAllocator {
 public:
  explicit RunArrays(const NodeRun& run) : run_(run) {}

  ConstView array(size_t position) override { return run_.input(position); }
  Dims grid(size_t position) override { return grid_in(run_.input(position)); }

  Attribute option(const char* name, size_t position) override {
    const ConstView sizes = run_.input(position);
    if (sizes.dtype != DType::Int64) refuse(std::string("the input ") + name + " must be int64");
    const auto* first = static_cast<const int64_t*>(sizes.buffer);
    return Attribute(name, std::vector(first, first + sizes.size()));
  }

  const sparse::Rulebook& rulebook(size_t position) override {
    return rulebook_.emplace(read_rulebook(run_.context(), run_.input(position)));
  }

  std::optional<View> allocate(size_t index, const Dims& shape, DType dtype) override {
    return run_.output(index, shape, dtype);
  }

 private:
  const NodeRun& run_;
  std::optional<sparse::Rulebook> rulebook_;
};

void run_operator(const Description& op, std::span<const Source> sources, const NodeRun& run) {
  RunArrays arrays(run);
  // The list of outputs is on the stack, unless there are more than most operators have.
  std::array<std::byte, 2048> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  ops::Outputs outputs{.allocator = &arrays, .list = std::pmr::vector<Output>(&memory)};
  const auto use = [&](const ops::Arguments& arguments) {
    set_arguments(arguments.parameters, sources, arrays);
    arguments.run(run.context(), outputs);
  };
  op.with_arguments(std::cref(use));

  for (size_t index = 0; index < outputs.list.size(); ++index) {
    const Output& output = outputs.list[index];
    if (output.tensor) {
      run.set_output(index, *output.tensor);
    } else if (output.kind == Output::Kind::Shape) {
      run.set_output(index, view(output.shape.begin(), {output.shape.size()}));
    } else if (output.kind == Output::Kind::Absent) {
      run.output(index, {0}, DType::Int64);
    }
  }
}

Kernel kernel_of(const Description& op, const NodeInfo& node) {
  if (node.output_count() > static_cast<size_t>(op.outputs)) {
    refuse("the node must have " + std::to_string(op.outputs) + " outputs");
  }
  std::vector<Source> sources = sources_of(op, node);
  pack_constant_weights(op, node, sources);
  return
      [&op, sources = std::move(sources)](const NodeRun& run) { run_operator(op, sources, run); };
}

}  // namespace

std::vector<Node> described_nodes() {
  std::vector<Node> nodes;
  for (const Description& op : ops::operators()) {
    if (op.with_arguments == nullptr || op.name.ends_with("_backward")) continue;
    nodes.push_back({op_type_of(op.name),
                     [&op](const NodeInfo& node) { return kernel_of(op, node); },
                     [&op](const NodeShapes& node) { infer_shapes(op, node); }, op.outputs});
  }
  return nodes;
}

}  // namespace foveal::onnx
