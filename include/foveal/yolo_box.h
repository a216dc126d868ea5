#pragma once

#include <vector>

#include "foveal/tensor.h"

namespace foveal {

/// The options are named as in Paddle.
struct YoloBoxOptions {
  std::vector<double> anchors{};  ///< Width, height, width, ..., in the network's pixels.
  int64_t class_num = 80;
  double conf_thresh = 0.01;      ///< A row whose confidence is below this is all zeros.
  int64_t downsample_ratio = 32;  ///< The head's stride.
  bool clip_bbox = true;          ///< Keeps x1, y1 >= 0, x2 <= width - 1 and y2 <= height - 1.
  double scale_x_y = 1;
  bool iou_aware = false;  ///< Whether `x` starts with a channel of IoU logits for each anchor.
  double iou_aware_factor = 0.5;
};

/// Both have the head's type. Row (a * H + y) * W + x is anchor a of cell (y, x).
struct YoloBoxes {
  Tensor boxes;   ///< [N, A * H * W, 4], as (x1, y1, x2, y2) in the images' pixels
  Tensor scores;  ///< [N, A * H * W, C]
};

/// Decodes one head of YOLOv3 or PP-YOLO, as Paddle's yolo_box does.
///
/// `x` holds logits [N, A * (5 + C), H, W]. `img_size` is [N, 2], rows of (height, width).
FOVEAL_API YoloBoxes yolo_box(const Context& context, const ConstView& x, const ConstView& img_size,
                              const YoloBoxOptions& options);
FOVEAL_API void yolo_box(const Context& context, const ConstView& x, const ConstView& img_size,
                         const YoloBoxOptions& options, const View& boxes, const View& scores);

}  // namespace foveal
