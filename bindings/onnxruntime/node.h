#pragma once

// What a node of the domain ai.foveal is made of. To write one by hand, define a `Node` in a file
// of its own, as rulebook.cc does, and add it to `all_nodes()` in library.cc.
//
// Anything here may throw: the exception becomes a failed session or a failed Run.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/context.h"
#include "foveal/error.h"
#include "foveal/view.h"

struct OrtApi;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtShapeInferContext;
struct OrtStatus;

namespace foveal::onnx {

class PoolSize;

[[noreturn]] inline void refuse(const std::string& message) {
  throw Error(ErrorKind::InvalidValue, message);
}

/// Releases a status that is not null, and throws its message.
void check(const OrtApi& api, OrtStatus* status);

/// memcpy, on the context's threads if it is large.
void copy_bytes(const Context& context, void* to, const void* from, int64_t bytes);

/// A node's attribute. The accessors refuse one of another type or length.
class Attribute {
 public:
  explicit Attribute(std::string name, std::vector<int64_t> integers = {});
  Attribute(std::string name, const std::vector<float>& reals);
  /// ONNX has no float64 attribute, so text such as "0.05, 0.1" also stands for reals.
  Attribute(std::string name, std::string text);

  bool flag() const;
  int64_t integer() const { return integers({1})[0]; }
  /// Of one of these lengths, or of any if there are none.
  std::span<const int64_t> integers(std::initializer_list<size_t> lengths = {}) const;
  double real() const { return reals({1})[0]; }
  std::span<const double> reals(std::initializer_list<size_t> lengths = {}) const;
  const std::string& text() const;
  /// The position of the text among `words`.
  size_t choice(std::span<const std::string_view> words) const;

 private:
  void check_list(bool has_type, size_t length, std::initializer_list<size_t> lengths,
                  const char* noun) const;

  std::string name_;
  std::optional<std::vector<int64_t>> integers_;
  std::optional<std::vector<double>> reals_;
  std::optional<std::string> text_;
};

/// What the model file says of a node.
class NodeProto {
 public:
  virtual ~NodeProto() = default;
  virtual size_t input_count() const = 0;
  virtual std::optional<Attribute> attribute(const std::string& name) const = 0;
};

/// A node, while its session is created.
class NodeInfo final : public NodeProto {
 public:
  NodeInfo(const OrtApi& api, const OrtKernelInfo* info) : api_(api), info_(info) {}

  size_t input_count() const override;
  size_t output_count() const;
  std::optional<Attribute> attribute(const std::string& name) const override;
  /// The input, if no Run can change it.
  std::optional<ConstView> constant_input(size_t index) const;
  /// An address that only the nodes of this session have.
  const void* session() const;

 private:
  const OrtApi& api_;
  const OrtKernelInfo* info_;
};

/// One run of a node.
class NodeRun final : Executor {
 public:
  NodeRun(const OrtApi& api, OrtKernelContext* kernel_context, PoolSize& pool_size)
      : api_(api), kernel_context_(kernel_context), pool_size_(pool_size) {}
  NodeRun(const NodeRun&) = delete;
  NodeRun& operator=(const NodeRun&) = delete;

  /// Runs foveal's operators on the session's threads.
  const Context& context() const { return context_; }
  ConstView input(size_t index) const;
  /// Makes a contiguous output, unless the node leaves that one out.
  std::optional<View> output(size_t index, const Dims& shape, DType dtype) const;
  /// Makes an output that is a copy of a contiguous array.
  void set_output(size_t index, const ConstView& array) const;

 private:
  int concurrency() const override;
  void run(int count, const std::function<void(int)>& task) override;

  const OrtApi& api_;
  OrtKernelContext* kernel_context_;
  PoolSize& pool_size_;
  mutable int threads_ = 0;  ///< Unknown until a kernel asks, and then fixed for the run.
  Context context_{.executor = this};
};

/// The length of an axis, as it is known when a model is loaded.
struct Extent {
  int64_t value = -1;    ///< Negative if it is not fixed.
  std::string symbol{};  ///< Then its name, if it has one.
};

struct TensorType {
  DType dtype;
  std::vector<Extent> shape;
};

/// A node, while onnxruntime infers shapes. An exception here only leaves them unknown.
class NodeShapes final : public NodeProto {
 public:
  NodeShapes(const OrtApi& api, const OrtShapeInferContext* context, size_t min_outputs)
      : api_(api), context_(context), min_outputs_(min_outputs) {}

  size_t input_count() const override;
  std::optional<Attribute> attribute(const std::string& name) const override;
  /// An input of unknown rank has no axes, like a scalar.
  TensorType input(size_t index) const;
  /// Does nothing past Node::min_outputs.
  void set_output(size_t index, const TensorType& type) const;

 private:
  const OrtApi& api_;
  const OrtShapeInferContext* context_;
  size_t min_outputs_;
};

/// Many threads may call one at once.
using Kernel = std::function<void(const NodeRun&)>;

/// A type of node. onnxruntime lets it have any inputs and more outputs, so `create` checks their
/// number. No input may have an empty name: onnxruntime's shape inference cannot take one.
struct Node {
  std::string op_type;
  std::function<Kernel(const NodeInfo&)> create;
  std::function<void(const NodeShapes&)> infer_shapes;
  /// Shape inference cannot ask how many outputs a node has, and onnxruntime corrupts its memory if
  /// it is given the shape of one too many. So the schema demands them, if only with empty names.
  int min_outputs = 1;
  /// Float32 or Int64, if every output always has it. A model then need not declare it.
  std::optional<DType> output_type{};
};

/// One for each operator that has parameters, backward operators aside.
std::vector<Node> described_nodes();

}  // namespace foveal::onnx
