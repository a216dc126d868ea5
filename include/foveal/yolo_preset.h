#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/dims.h"

namespace foveal::yolo {

/// How a network's outputs hold boxes and scores. docs/detection.md has shapes and formulas.
enum class Head {
  YoloV5,    ///< Anchors and objectness.
  YoloV8,    ///< A distribution for each side, and no objectness. YOLO11's too.
  YoloX,     ///< Offsets from the cell, and objectness.
  PpYoloE,   ///< As YoloV8, with PaddleDetection's exports.
  EndToEnd,  ///< Rows of (x1, y1, x2, y2, score, class).
  RtDetr,    ///< Rows of (cx, cy, w, h), then score and class, or each class's probability.
  YoloV10,   ///< Either EndToEnd or YoloV8, whichever of the model's two heads was exported.
};

/// What a row holds after its classes.
enum class Task {
  Detect,   ///< Nothing.
  Segment,  ///< The coefficients of a mask. A second output holds the prototypes.
  Pose,     ///< Keypoints.
  Obb,      ///< The angle of an oriented box, which is (cx, cy, w, h) for every head.
};

struct KeypointShape {
  int64_t count = 17;
  int64_t fields = 3;  ///< 2 for (x, y), or 3 for (x, y, visibility).

  bool operator==(const KeypointShape&) const = default;
};

enum class ChannelOrder { Rgb, Bgr };

enum class Resize {
  Center,   ///< Keeps the aspect ratio, and pads evenly; an odd pixel goes right or below.
  TopLeft,  ///< Keeps the aspect ratio, and pads right and below.
  Stretch,  ///< Fills the input.
};

/// How the resized width and height are rounded to integers.
enum class Rounding {
  Nearest,  ///< Ties go to the even number.
  Down,
};

enum class Interpolation { Bilinear, Bicubic };

/// In input pixels.
struct Anchor {
  float width;
  float height;
};

/// A detector's input and output conventions. Start from preset(), and change what differs.
struct Preset {
  std::string name = "custom";  ///< For error messages.
  Head head = Head::YoloV8;
  Size2d size = 640;  ///< Of the network's input.
  int64_t num_classes = 80;

  ChannelOrder channel_order = ChannelOrder::Rgb;  ///< Of the network's input.
  /// The network gets (pixel - mean) / std, with pixels from 0 to 255 and channels in its order.
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> std{255, 255, 255};
  Resize resize = Resize::Center;
  Rounding rounding = Rounding::Nearest;
  Interpolation interpolation = Interpolation::Bilinear;
  int64_t pad_value = 114;  ///< A grey level.
  /// 0 pads to `size`. Otherwise, for networks with dynamic shapes, the input is the smallest one
  /// that fits every image and is smaller than `size` by a multiple of this.
  int64_t pad_multiple = 0;

  /// In the order of an export's rows. If empty, only decoded exports are accepted.
  std::vector<int64_t> strides{8, 16, 32};
  std::vector<std::vector<Anchor>> anchors{};  ///< For Head::YoloV5: those of each stride.
  int64_t dfl_bins = 16;  ///< Per side of a raw head's box. With 1, it holds the distance itself.
  bool logits = true;     ///< Whether raw heads still need a sigmoid. Exports never do.
  bool decoded_export = false;  ///< For Head::YoloX: whether the export's boxes are in pixels.

  double score_threshold = 0.25;
  double iou_threshold = 0.7;  ///< 1 turns NMS off. Head::YoloV10's end-to-end rows skip it.
  int64_t max_detections = 300;

  /// Whether an export's boxes and keypoints are in 0..1 of the input's width and height, rather
  /// than in pixels.
  bool normalized = false;

  Task task = Task::Detect;
  int64_t num_masks = 32;     ///< For Task::Segment: the number of prototypes.
  KeypointShape keypoints{};  ///< For Task::Pose.
};

/// The preset "yolov5", "yolov8", "yolov10", "yolo11", "yolo26", "yolox", "ppyoloe" (PP-YOLOE+),
/// "end_to_end" or "rtdetr", for Task::Detect.
FOVEAL_API Preset preset(std::string_view name, Size2d size = 640, int64_t num_classes = 80);

/// Throws, naming the field, unless preprocess and postprocess can use the preset.
FOVEAL_API void validate(const Preset& preset);

}  // namespace foveal::yolo
