#include <algorithm>
#include <array>

#include "bindings/onnxruntime/standard_nodes.h"
#include "foveal/roi_align.h"

namespace foveal::onnx {
namespace {

Size2d output_size(const NodeProto& node) {
  return {integer_or(node, "output_height", 1), integer_or(node, "output_width", 1)};
}

RoiAlignOptions options_of(const NodeInfo& node) {
  using Words = std::array<std::string_view, 2>;
  RoiAlignOptions options{.output_size = output_size(node),
                          .sampling_ratio = integer_or(node, "sampling_ratio", 0)};
  if (std::min(options.output_size.height, options.output_size.width) < 1) {
    refuse("the attributes output_height and output_width must be positive");
  }
  if (options.sampling_ratio < 0) refuse("the attribute sampling_ratio must not be negative");
  if (const auto scale = node.attribute("spatial_scale")) options.spatial_scale = scale->real();
  if (const auto mode = node.attribute("mode"); mode && mode->choice(Words{"avg", "max"}) == 1) {
    options.mode = RoiAlignMode::MaxCorner;
  }
  if (const auto mode = node.attribute("coordinate_transformation_mode")) {
    options.aligned = mode->choice(Words{"half_pixel", "output_half_pixel"}) == 0;
  }
  return options;
}

void pool(const NodeRun& run, const RoiAlignOptions& options) {
  const ConstView x = checked_input(run, 0, "X", DType::Float32, 4);
  const ConstView rois = checked_input(run, 1, "rois", DType::Float32, 2);
  const ConstView images = checked_input(run, 2, "batch_indices", DType::Int64, 1);
  const int64_t count = images.shape[0];
  if (rois.shape != Dims{count, 4}) {
    refuse(text("rois must have shape [", count, ", 4], got ", shape_text(rois)));
  }

  std::vector<float> boxes(5 * count);
  for (int64_t box = 0; box < count; ++box) {
    const int64_t image = elements_of<int64_t>(images)[box];
    if (image < 0 || image >= x.shape[0]) {
      refuse(text("batch_indices must be from 0 to below ", x.shape[0], ", got ", image));
    }
    boxes[5 * box] = static_cast<float>(image);
    std::copy_n(&elements_of<float>(rois)[4 * box], 4, &boxes[5 * box + 1]);
  }
  const auto [height, width] = options.output_size;
  if (const auto out = run.output(0, {count, x.shape[1], height, width}, DType::Float32)) {
    roi_align(run.context(), x, ConstView(view(boxes.data(), {count, 5})), options, *out);
  }
}

Kernel create(const NodeInfo& node) {
  check_input_count(node, 3, 3);
  return [options = options_of(node)](const NodeRun& run) { pool(run, options); };
}

void infer_shapes(const NodeShapes& node) {
  const auto [height, width] = output_size(node);
  node.set_output(
      0, {DType::Float32, {extent_of(node, 1, 0), extent_of(node, 0, 1), {height}, {width}}});
}

}  // namespace

Node onnx_roi_align_node() { return {"OnnxRoiAlign", create, infer_shapes, 1, DType::Float32}; }

}  // namespace foveal::onnx
