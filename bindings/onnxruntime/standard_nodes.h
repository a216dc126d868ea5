#pragma once

// Nodes with the inputs, attributes and results of ONNX's operators, as onnxruntime runs them, in
// float32. foveal.onnx.optimize writes them: see docs/optimize.md.

#include "bindings/onnxruntime/node.h"
#include "core/text.h"

namespace foveal::onnx {

Node onnx_roi_align_node();
Node onnx_non_max_suppression_node();
Node onnx_deform_conv_node();

/// The library does not export its own way to print one.
inline std::string shape_text(const ConstView& tensor) {
  std::string extents;
  for (const int64_t extent : tensor.shape) extents += text(extents.empty() ? "" : ", ", extent);
  return text("[", extents, "]");
}

inline void check_input_count(const NodeInfo& node, size_t least, size_t most) {
  if (node.input_count() < least || node.input_count() > most || node.output_count() != 1) {
    refuse(text("the node must have ", least, least < most ? text(" to ", most) : "",
                " inputs and 1 output"));
  }
}

inline ConstView checked_input(const NodeRun& run, size_t index, const char* name, DType dtype,
                               int rank) {
  ConstView input = run.input(index);
  if (input.dtype != dtype || input.rank() != rank) {
    refuse(text(name, " must be ", name_of(dtype), " of rank ", rank, ", got ",
                name_of(input.dtype), " ", shape_text(input)));
  }
  return input;
}

/// onnxruntime's tensors are contiguous.
template <class T>
std::span<const T> elements_of(const ConstView& tensor) {
  return {static_cast<const T*>(tensor.buffer), static_cast<size_t>(tensor.size())};
}

inline int64_t integer_or(const NodeProto& node, const std::string& name, int64_t fallback) {
  const std::optional<Attribute> given = node.attribute(name);
  return given ? given->integer() : fallback;
}

/// An axis of an input, which is unknown if the input's rank is.
inline Extent extent_of(const NodeShapes& node, size_t input, size_t axis) {
  const std::vector<Extent> shape = node.input(input).shape;
  return axis < shape.size() ? shape[axis] : Extent{};
}

}  // namespace foveal::onnx
