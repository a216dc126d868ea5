// A rulebook passes between nodes as a plain int32 vector, which holds no pointer or handle. So
// onnxruntime frees it however a Run ends, and Runs share nothing. A model may put any vector in
// its place, so each node that reads one checks every index as it copies it.
//
// The vector is a Header, the number of pairs in each tap, the input sites, and then the pairs'
// targets and their sources.

#include "bindings/onnxruntime/rulebook.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "ops/sparse/checks.h"

namespace foveal::onnx {
namespace {

using sparse::Rulebook;
using sparse::RulebookState;

struct Header {
  int32_t columns;  ///< Of the sites: 3 or 4. The lists below are padded with zeros.
  std::array<int32_t, 4> kernel_size;
  std::array<int32_t, 4> input_shape;
  std::array<int32_t, 4> output_shape;
  int32_t inputs;
  int32_t outputs;
};
constexpr int64_t kHeaderLength = sizeof(Header) / sizeof(int32_t);

/// As in sparse::rulebook.
constexpr int64_t kMaxTaps = int64_t{1} << 16;

std::array<int32_t, 4> narrowed(const Dims& dims) {
  std::array<int32_t, 4> numbers{};
  std::copy(dims.begin(), dims.end(), numbers.begin());
  return numbers;
}

void require(bool condition) {
  if (!condition) refuse("the input rulebook must be an output of SparseRulebook");
}

Dims widened(const std::array<int32_t, 4>& numbers, int count) {
  Dims dims;
  for (const int32_t number : std::span(numbers).first(count)) {
    require(number >= 0);
    dims.push_back(number);
  }
  return dims;
}

void write_rulebook(const NodeRun& run, size_t index, const Rulebook& rulebook) {
  const backend::PairList& pairs = RulebookState::tensors_of(rulebook).forward;
  const Tensor& coords = rulebook.input_coords();
  const int64_t length = kHeaderLength + pairs.taps() + coords.size() + 2 * pairs.targets.size();
  const std::optional<View> out = run.output(index, {length}, DType::Int32);
  if (!out) return;
  const Header header{
      rulebook.input_shape().size(),           narrowed(rulebook.kernel_size()),
      narrowed(rulebook.input_shape()),        narrowed(rulebook.output_shape()),
      static_cast<int32_t>(coords.shape()[0]), static_cast<int32_t>(sparse::output_rows(rulebook))};
  std::memcpy(out->buffer, &header, sizeof(header));
  int32_t* next = static_cast<int32_t*>(out->buffer) + kHeaderLength;
  const auto offsets = pairs.tap_offsets.elements<int64_t>();
  for (int64_t tap = 0; tap < pairs.taps(); ++tap) *next++ = offsets[tap + 1] - offsets[tap];
  for (const Tensor* part : {&coords, &pairs.targets, &pairs.sources}) {
    if (part->dtype() == DType::Int64) {
      std::ranges::copy(part->elements<int64_t>(), next);
    } else {
      const auto numbers = part->elements<int32_t>();
      copy_bytes(run.context(), next, numbers.data(), numbers.size_bytes());
    }
    next += part->size();
  }
}

/// Copies one tap's pairs, and tells whether the rows exist and the targets are sorted.
bool copy_pairs(const int32_t* __restrict targets, const int32_t* __restrict sources, int64_t count,
                const Header& header, int32_t* __restrict to_targets,
                int32_t* __restrict to_sources) {
  if (count == 0) return true;
  // A difference or an index that is negative sets the sign bit. With no branch, it vectorises.
  const auto last_input = static_cast<uint32_t>(header.inputs - 1);
  uint32_t signs = (last_input - static_cast<uint32_t>(sources[0])) | sources[0] | targets[0];
  to_targets[0] = targets[0];
  to_sources[0] = sources[0];
  for (int64_t i = 1; i < count; ++i) {
    const uint32_t target = to_targets[i] = targets[i];
    const uint32_t source = to_sources[i] = sources[i];
    signs |= target | (target - targets[i - 1]) | source | (last_input - source);
  }
  return signs >> 31 == 0 && targets[count - 1] < header.outputs;
}

Dims sizes_of(const NodeProto& node, const std::string& name, const Dims& fallback) {
  const std::optional<Attribute> attribute = node.attribute(name);
  return attribute ? Dims(attribute->integers({1, 2, 3})) : fallback;
}

sparse::RulebookOptions options_of(const NodeProto& node) {
  sparse::RulebookOptions options;
  options.kernel_size = sizes_of(node, "kernel_size", {});
  if (options.kernel_size.empty()) refuse("the attribute kernel_size is missing");
  options.stride = sizes_of(node, "stride", options.stride);
  options.padding = sizes_of(node, "padding", options.padding);
  options.dilation = sizes_of(node, "dilation", options.dilation);
  options.output_padding = sizes_of(node, "output_padding", options.output_padding);
  const auto is_set = [&](const char* name) {
    const std::optional<Attribute> attribute = node.attribute(name);
    return attribute && attribute->flag();
  };
  options.submanifold = is_set("submanifold");
  options.transposed = is_set("transposed");
  options.allow_duplicates = is_set("allow_duplicates");
  return options;
}

Kernel create(const NodeInfo& node) {
  if (node.input_count() != 2) refuse("the inputs must be x.coords, x.shape");
  if (node.output_count() > 4) refuse("the node must have 3 or 4 outputs");
  return [options = options_of(node), has_inverse = node.output_count() == 4](const NodeRun& run) {
    const Rulebook rulebook =
        sparse::rulebook(run.context(), {run.input(0), grid_in(run.input(1))}, options);
    const Dims& shape = rulebook.output_shape();
    run.set_output(0, rulebook.output_coords());
    run.set_output(1, view(shape.begin(), {shape.size()}));
    write_rulebook(run, 2, rulebook);
    if (has_inverse) write_rulebook(run, 3, rulebook.inverse());
  };
}

void infer_shapes(const NodeShapes& node) {
  TensorType coords = node.input(0);
  coords.shape.resize(2);
  if (!options_of(node).submanifold) coords.shape[0] = {};
  node.set_output(0, coords);
  node.set_output(1, {DType::Int64, {coords.shape[1]}});
  node.set_output(2, {DType::Int32, {Extent{}}});
}

}  // namespace

Node rulebook_node() { return {"SparseRulebook", create, infer_shapes, 3}; }

Dims grid_in(const ConstView& tensor) {
  if (tensor.dtype != DType::Int64 || (tensor.shape != Dims{3} && tensor.shape != Dims{4})) {
    refuse("the shape of a sparse tensor must be 3 or 4 numbers in int64");
  }
  return Dims(std::span(static_cast<const int64_t*>(tensor.buffer), tensor.size()));
}

Rulebook read_rulebook(const Context& context, const ConstView& tensor) {
  require(tensor.dtype == DType::Int32 && tensor.rank() == 1);
  std::span rest(static_cast<const int32_t*>(tensor.buffer), tensor.size());
  const auto take = [&](int64_t count) {
    require(count >= 0 && count <= std::ssize(rest));
    return std::exchange(rest, rest.subspan(count)).first(count);
  };
  Header header{};
  std::memcpy(&header, take(kHeaderLength).data(), sizeof(header));
  require((header.columns == 3 || header.columns == 4) && header.outputs >= 0 &&
          header.outputs <= backend::kMaxSites);
  RulebookState state{widened(header.kernel_size, header.columns - 1),
                      widened(header.input_shape, header.columns),
                      widened(header.output_shape, header.columns),
                      {},
                      nullptr};

  int64_t taps = 1;
  for (const int64_t size : state.kernel_size) taps = saturating_product(taps, size);
  require(taps >= 1 && taps <= kMaxTaps);
  const auto counts = take(taps);
  backend::PairList& pairs = state.tensors.forward;
  pairs.tap_offsets = Tensor(context, {taps + 1}, DType::Int64);
  const auto offsets = pairs.tap_offsets.elements<int64_t>();
  offsets[0] = 0;
  for (int64_t tap = 0; tap < taps; ++tap) {
    require(counts[tap] >= 0);
    offsets[tap + 1] = offsets[tap] + counts[tap];
  }
  const auto coords = take(int64_t{header.inputs} * header.columns);
  const auto targets = take(offsets.back());
  const auto sources = take(offsets.back());
  require(rest.empty());

  state.tensors.input_coords = Tensor(context, {header.inputs, header.columns}, DType::Int32);
  copy_bytes(context, state.tensors.input_coords.view().buffer, coords.data(), coords.size_bytes());
  state.tensors.output_coords = Tensor(context, {header.outputs, 0}, DType::Int32);
  pairs.targets = Tensor(context, {offsets.back()}, DType::Int32);
  pairs.sources = Tensor(context, {offsets.back()}, DType::Int32);
  int32_t* const to_targets = pairs.targets.elements<int32_t>().data();
  int32_t* const to_sources = pairs.sources.elements<int32_t>().data();
  std::atomic<bool> is_safe = true;
  const auto copy_tap = [&](int tap) {
    const int64_t first = offsets[tap];
    if (!copy_pairs(targets.data() + first, sources.data() + first, offsets[tap + 1] - first,
                    header, to_targets + first, to_sources + first)) {
      is_safe = false;
    }
  };
  if (tensor.size() * size_of(tensor.dtype) >= context.executor->grain_bytes()) {
    context.executor->run(static_cast<int>(taps), std::cref(copy_tap));
  } else {
    for (int tap = 0; tap < taps; ++tap) copy_tap(tap);
  }
  require(is_safe);
  return std::move(state).share();
}

}  // namespace foveal::onnx
