#pragma once

// How a node's inputs and attributes become the arguments of a described operator.

#include "bindings/onnxruntime/node.h"
#include "ops/description.h"

namespace foveal::onnx {

/// Where one parameter's argument comes from.
struct Source {
  /// The positions of its inputs, in the order of its parts, such as coords, values and shape.
  std::vector<size_t> inputs{};
  /// An option is an attribute, or an input if it is a size that changes from Run to Run.
  bool is_option = false;
  std::optional<Attribute> attribute{};
  std::optional<sparse::PackedWeight> packed{};  ///< Of a constant weight.
};

/// One for each of the operator's parameters. Refuses inputs and attributes that do not fit them.
std::vector<Source> sources_of(const ops::Description& op, const NodeProto& node);

/// A node's inputs, or stand-ins for them.
class Inputs {
 public:
  virtual ~Inputs() = default;
  virtual ConstView array(size_t position) = 0;
  virtual Attribute option(const char* name, size_t position) = 0;
  /// The numbers in an input that is the shape of a sparse tensor.
  virtual Dims grid(size_t position) = 0;
  /// It lives as long as this object.
  virtual const sparse::Rulebook& rulebook(size_t position) = 0;
};

void set_arguments(std::span<const ops::Parameter> parameters, std::span<const Source> sources,
                   Inputs& inputs);

/// Sets the types and shapes of a node's outputs, as far as they can be known.
void infer_shapes(const ops::Description& op, const NodeShapes& node);

}  // namespace foveal::onnx
