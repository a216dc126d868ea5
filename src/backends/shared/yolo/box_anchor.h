#pragma once

#include <array>

#include "core/elements.h"
#include "foveal/backend/yolo_box.h"
#include "math/yolo_box.h"

namespace foveal {

/// yolo_box's formulas, applied to the cells of one anchor of one image.
template <class Float>
class YoloBoxAnchor {
 public:
  YoloBoxAnchor(const backend::YoloBox& call, int64_t image, int64_t anchor)
      : call_(call),
        image_(image),
        anchor_(anchor),
        first_channel_((call.iou_aware ? std::ssize(call.anchors) : 0) +
                       anchor * (kFirstClassField + call.scores.shape[2])) {}

  int64_t offset(int64_t field, int64_t y, int64_t x) const {
    return offset_of(call_.x, image_, first_channel_ + field, y, x);
  }

  /// `objectness` is after its sigmoid.
  Float confidence(Float objectness, int64_t y, int64_t x) const {
    if (!call_.iou_aware) return objectness;
    const auto factor = static_cast<Float>(call_.iou_aware_factor);
    const auto iou = load_as<Float>(call_.x, offset_of(call_.x, image_, anchor_, y, x));
    return iou_aware_confidence(objectness, portable_sigmoid(iou), factor);
  }

  bool is_dropped(Float confidence) const { return confidence < call_.conf_thresh; }

  /// From the sigmoids of the position's logits, and the exponentials of the size's.
  std::array<Float, 4> box_of(const std::array<Float, 4>& fields, int64_t y, int64_t x) const {
    const backend::YoloBox::Extent image = call_.images[image_];
    const backend::YoloBox::Extent anchor = call_.anchors[anchor_];
    const auto [x1, x2] =
        sides(fields[0], fields[2], x, call_.x.shape[3], anchor.width, image.width);
    const auto [y1, y2] =
        sides(fields[1], fields[3], y, call_.x.shape[2], anchor.height, image.height);
    return {x1, y1, x2, y2};
  }

 private:
  BoxAxis<Float> sides(Float position, Float size_factor, int64_t cell, int64_t cells, Float anchor,
                       Float image) const {
    const HeadAxis<Float> axis{static_cast<Float>(cells),
                               static_cast<Float>(call_.downsample_ratio * cells), anchor, image};
    return sides_in_image(axis, static_cast<Float>(cell), position, size_factor,
                          static_cast<Float>(call_.scale_x_y), call_.clip_bbox);
  }

  const backend::YoloBox& call_;
  int64_t image_;
  int64_t anchor_;
  int64_t first_channel_;
};

}  // namespace foveal
