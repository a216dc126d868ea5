#include "bindings/onnxruntime/standard_nodes.h"
#include "core/arithmetic.h"
#include "foveal/deform_conv.h"

namespace foveal::onnx {
namespace {

std::optional<Size2d> size_in(const NodeInfo& node, const std::string& name) {
  const std::optional<Attribute> given = node.attribute(name);
  if (!given) return std::nullopt;
  return Size2d{given->integers({2})[0], given->integers({2})[1]};
}

class DeformConv {
 public:
  explicit DeformConv(const NodeInfo& node)
      : inputs_(node.input_count()),
        groups_(integer_or(node, "group", 1)),
        offset_groups_(integer_or(node, "offset_group", 1)),
        kernel_size_(size_in(node, "kernel_shape")),
        options_{.stride = size_in(node, "strides").value_or(1),
                 .dilation = size_in(node, "dilations").value_or(1)} {
    check_input_count(node, 3, 5);
    if (groups_ < 1 || offset_groups_ < 1) {
      refuse("the attributes group and offset_group must be positive");
    }
    if (const auto given = node.attribute("pads")) {
      const auto pads = given->integers({4});
      options_.padding = {pads[0], pads[1], pads[2], pads[3]};
    }
  }

  void operator()(const NodeRun& run) const {
    const ConstView x = checked_input(run, 0, "X", DType::Float32, 4);
    const ConstView weight = checked_input(run, 1, "W", DType::Float32, 4);
    const ConstView offset = checked_input(run, 2, "offset", DType::Float32, 4);
    // foveal reads these three from the shapes.
    const Size2d kernel{weight.shape[2], weight.shape[3]};
    if (kernel_size_.value_or(kernel) != kernel || x.shape[1] % groups_ != 0 ||
        x.shape[1] / groups_ != weight.shape[1]) {
      refuse(text("W must fit kernel_shape, group and the ", x.shape[1], " channels of X, got ",
                  shape_text(weight)));
    }
    if (offset.shape[1] % offset_groups_ != 0 ||
        offset.shape[1] / offset_groups_ !=
            saturating_product(2, saturating_product(kernel.height, kernel.width))) {
      refuse(
          text("offset must have offset_group * Kh * Kw * 2 channels, got ", shape_text(offset)));
    }

    DeformConvOptions options = options_;
    if (inputs_ > 3) options.bias = checked_input(run, 3, "B", DType::Float32, 1);
    if (inputs_ > 3 && options.bias->size() == 0) options.bias.reset();
    if (inputs_ > 4) options.mask = checked_input(run, 4, "mask", DType::Float32, 4);
    const Dims shape{x.shape[0], weight.shape[0], offset.shape[2], offset.shape[3]};
    if (const auto out = run.output(0, shape, DType::Float32)) {
      deform_conv2d(run.context(), x, offset, weight, options, *out);
    }
  }

 private:
  size_t inputs_;
  int64_t groups_;
  int64_t offset_groups_;
  std::optional<Size2d> kernel_size_;
  DeformConvOptions options_;
};

void infer_shapes(const NodeShapes& node) {
  node.set_output(0, {DType::Float32,
                      {extent_of(node, 0, 0), extent_of(node, 1, 0), extent_of(node, 2, 2),
                       extent_of(node, 2, 3)}});
}

}  // namespace

Node onnx_deform_conv_node() {
  return {"OnnxDeformConv", [](const NodeInfo& node) { return DeformConv(node); }, infer_shapes, 1,
          DType::Float32};
}

}  // namespace foveal::onnx
