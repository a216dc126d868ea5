#pragma once

#include "bindings/onnxruntime/node.h"
#include "foveal/sparse/rulebook.h"

namespace foveal::onnx {

/// SparseRulebook: (x.coords, x.shape) -> (coords, shape, rulebook, inverse rulebook).
Node rulebook_node();

/// From a tensor that SparseRulebook made. Any other is refused, unless it is as safe to follow.
/// The result has the number of its output sites, but not their coordinates.
sparse::Rulebook read_rulebook(const Context& context, const ConstView& tensor);

/// The numbers in an input that is the shape of a sparse tensor.
Dims grid_in(const ConstView& tensor);

}  // namespace foveal::onnx
