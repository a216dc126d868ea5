#include "foveal/yolo_box.h"

#include <cmath>

#include "core/elements.h"
#include "foveal/backend/yolo_box.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {
namespace {

using Extent = backend::YoloBox::Extent;

std::span<const Extent> anchors_of(Call& call, const std::vector<double>& sides) {
  if (sides.empty() || sides.size() % 2 != 0) {
    call.refuse("anchors must be pairs of width and height, got ", sides.size(), " numbers");
  }
  for (const double side : sides) call.check_positive("anchors", side);
  const auto anchors = call.take<Extent>(std::ssize(sides) / 2);
  for (size_t i = 0; i < anchors.size(); ++i) anchors[i] = {sides[2 * i], sides[2 * i + 1]};
  return anchors;
}

std::span<const Extent> images_of(Call& call, const ConstView& img_size, int64_t count) {
  call.check_small_input("img_size", img_size, kAllTypes);
  call.check_shape("img_size", img_size, {count, 2}, "[N, 2]");
  if (!call.has_values()) return {};
  const ConstView sizes = call.on_host(img_size);
  const auto images = call.take<Extent>(count);
  for (int64_t n = 0; n < count; ++n) {
    const auto side = [&](int axis) {
      const auto value = load_as<double>(sizes, offset_of(sizes, n, axis));
      if (!(std::isfinite(value) && value > 0)) {
        call.refuse("img_size must be positive and finite, got ", value, " in row ", n);
      }
      return value;
    };
    images[n] = {side(1), side(0)};
  }
  return images;
}

}  // namespace

struct YoloBox {
  static constexpr Traits kTraits{.name = "yolo_box",
                                  .outputs = 2,
                                  .out_arrays = 2,
                                  .is_exact = true,
                                  .output_names = "boxes scores"};

  ConstView x;
  ConstView img_size;
  YoloBoxOptions options;

  void parameters(const Bind& bind) {
    bind({{"x", &x},
          {"img_size", &img_size},
          {"anchors", &options.anchors, 2},
          required({"class_num", &options.class_num}),
          required({"conf_thresh", &options.conf_thresh}),
          required({"downsample_ratio", &options.downsample_ratio}),
          {"clip_bbox", &options.clip_bbox},
          {"scale_x_y", &options.scale_x_y},
          {"iou_aware", &options.iou_aware},
          {"iou_aware_factor", &options.iou_aware_factor}});
  }

  backend::YoloBox plan(Call& call) const {
    call.check_input("x", x, kFloatTypes);
    call.check_image_shape("x", x.shape);
    call.check_range("class_num", options.class_num, 1, kMaxExtent);
    call.check_range("downsample_ratio", options.downsample_ratio, 1, kMaxExtent);
    if (std::isnan(options.conf_thresh)) call.refuse("conf_thresh must be a number, got nan");
    call.check_finite("scale_x_y", options.scale_x_y);
    if (!(options.iou_aware_factor >= 0 && options.iou_aware_factor <= 1)) {
      call.refuse("iou_aware_factor must be from 0 to 1, got ", options.iou_aware_factor);
    }
    const auto anchors = anchors_of(call, options.anchors);
    const int64_t channels =
        saturating_product(std::ssize(anchors), options.class_num + (options.iou_aware ? 6 : 5));
    if (x.shape[1] != channels) {
      call.refuse("x must have ", channels, " channels for ", anchors.size(), " anchors and ",
                  options.class_num, " classes", options.iou_aware ? " with iou_aware" : "",
                  ", got shape ", x.shape);
    }
    const int64_t rows = std::ssize(anchors) * x.shape[2] * x.shape[3];
    const auto output = [&](std::string_view name, int64_t columns) {
      return call.output({.shape = {x.shape[0], rows, columns}, .dtype = x.dtype, .name = name});
    };
    return {
        x,
        images_of(call, img_size, x.shape[0]),
        anchors,
        x.dtype == DType::Float64 ? options.conf_thresh : static_cast<float>(options.conf_thresh),
        options.downsample_ratio,
        options.clip_bbox,
        options.scale_x_y,
        options.iou_aware,
        options.iou_aware_factor,
        output("out boxes", 4),
        output("out scores", options.class_num)};
  }
};
template Description describe<YoloBox>();

}  // namespace ops

YoloBoxes yolo_box(const Context& context, const ConstView& x, const ConstView& img_size,
                   const YoloBoxOptions& options) {
  return ops::run(context, ops::YoloBox{x, img_size, options}).take_pair<YoloBoxes>();
}

void yolo_box(const Context& context, const ConstView& x, const ConstView& img_size,
              const YoloBoxOptions& options, const View& boxes, const View& scores) {
  ops::run(context, ops::YoloBox{x, img_size, options}, {boxes, scores});
}

}  // namespace foveal
