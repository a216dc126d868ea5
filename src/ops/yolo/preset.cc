#include "ops/yolo/preset.h"

#include <algorithm>

#include "foveal/backend/yolo_postprocess.h"
#include "ops/boxes/options.h"

namespace foveal::yolo {
namespace {

// Sanity limits, far above any published model's 3 to 5 strides and 3 or 4 anchors per stride.
constexpr int64_t kMaxStrides = 16;
constexpr int64_t kMaxAnchors = 64;

void check_preprocessing(const Call& call, const Preset& preset) {
  call.check_range("preset.size", preset.size, 1, kMaxInputSide);
  call.check_enum("preset.channel_order", preset.channel_order, ChannelOrder::Bgr);
  call.check_enum("preset.resize", preset.resize, Resize::Stretch);
  call.check_enum("preset.rounding", preset.rounding, Rounding::Down);
  call.check_enum("preset.interpolation", preset.interpolation, Interpolation::Bicubic);
  call.check_range("preset.pad_value", preset.pad_value, 0, 255);
  call.check_range("preset.pad_multiple", preset.pad_multiple, 0, kMaxInputSide);
  for (const float mean : preset.mean) call.check_finite("preset.mean", mean);
  for (const float deviation : preset.std) call.check_positive("preset.std", deviation);
}

void check_strides(const Call& call, const std::vector<int64_t>& strides) {
  call.check_range("the number of preset.strides", std::ssize(strides), 0, kMaxStrides);
  for (const int64_t stride : strides) {
    call.check_range("preset.strides", stride, 1, kMaxInputSide);
    if (std::count(strides.begin(), strides.end(), stride) > 1) {
      call.refuse("preset.strides must differ, got ", stride, " more than once");
    }
  }
}

void check_anchors(const Call& call, const Preset& preset) {
  if (preset.anchors.size() != preset.strides.size()) {
    call.refuse("preset.anchors must have a list for each of the ", preset.strides.size(),
                " strides, got ", preset.anchors.size());
  }
  for (const std::vector<Anchor>& anchors : preset.anchors) {
    call.check_range("the number of preset.anchors per stride", std::ssize(anchors), 1,
                     kMaxAnchors);
    for (const auto [width, height] : anchors) {
      for (const float side : {width, height}) call.check_positive("preset.anchors", side);
    }
  }
}

void check_task(const Call& call, const Preset& preset) {
  call.check_enum("preset.task", preset.task, Task::Obb);
  if (!has_task(preset.head, preset.task)) {
    call.refuse("preset.task must be 'detect'", preset.head == Head::YoloV5 ? " or 'segment'" : "",
                " for the head '", kFamilies[static_cast<size_t>(preset.head)], "', got '",
                name_of(preset.task), "'");
  }
  call.check_range("preset.num_masks", preset.num_masks, 1, kMaxMasks);
  const auto [count, fields] = preset.keypoints;
  call.check_range("the number of preset.keypoints", count, 1, kMaxKeypoints);
  if (fields != 2 && fields != 3) {
    call.refuse(
        "preset.keypoints must have 2 or 3 fields each, as (x, y) or (x, y, visibility), got ",
        fields);
  }
}

}  // namespace

void check_preset(const Call& call, const Preset& preset) {
  check_preprocessing(call, preset);
  call.check_enum("preset.head", preset.head, Head::YoloV10);
  check_task(call, preset);
  call.check_range("preset.num_classes", preset.num_classes, 1, kMaxClasses);
  call.check_range("preset.dfl_bins", preset.dfl_bins, 1, backend::YoloPostprocess::kMaxBins);
  check_strides(call, preset.strides);
  if (preset.head == Head::YoloV5 && !preset.strides.empty()) check_anchors(call, preset);
  if (exports_offsets(preset) && preset.strides.empty()) {
    call.refuse("preset.strides must not be empty for a YOLOX export that is not decoded");
  }
  ops::checked_score_threshold(call, preset.score_threshold, DType::Float32);
  ops::checked_iou_threshold(call, preset.iou_threshold);
  call.check_range("preset.max_detections", preset.max_detections, 0, kHuge);
}

void validate(const Preset& preset) {
  const Context context;
  check_preset(Call(context, "yolo.preset"), preset);
}

Preset preset(std::string_view name, Size2d size, int64_t num_classes) {
  Preset result{.name = std::string(name), .size = size, .num_classes = num_classes};
  if (name == "yolov5") {
    result.head = Head::YoloV5;
    result.anchors = {{{10, 13}, {16, 30}, {33, 23}},
                      {{30, 61}, {62, 45}, {59, 119}},
                      {{116, 90}, {156, 198}, {373, 326}}};
    result.iou_threshold = 0.45;
  } else if (name == "yolox") {
    result.head = Head::YoloX;
    result.channel_order = ChannelOrder::Bgr;
    result.std = {1, 1, 1};
    result.resize = Resize::TopLeft;
    result.rounding = Rounding::Down;
    result.iou_threshold = 0.45;
  } else if (name == "ppyoloe") {
    result.head = Head::PpYoloE;
    result.resize = Resize::Stretch;
    result.interpolation = Interpolation::Bicubic;
    result.strides = {32, 16, 8};
    result.dfl_bins = 17;
  } else if (name == "end_to_end") {
    result.head = Head::EndToEnd;
    result.iou_threshold = 1;
  } else if (name == "rtdetr") {
    result.head = Head::RtDetr;
    result.resize = Resize::Stretch;
    result.iou_threshold = 1;
    result.normalized = true;
  } else if (name == "yolov10" || name == "yolo26") {
    result.head = Head::YoloV10;
    if (name == "yolo26") result.dfl_bins = 1;
  } else if (name != "yolov8" && name != "yolo11") {
    throw Error(ErrorKind::InvalidValue,
                text("yolo.preset: name must be one of 'yolov5', 'yolov8', 'yolov10', 'yolo11', "
                     "'yolo26', 'yolox', 'ppyoloe', 'end_to_end', 'rtdetr', got '",
                     name, "'"));
  }
  validate(result);
  return result;
}

}  // namespace foveal::yolo
