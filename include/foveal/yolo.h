#pragma once

#include <optional>
#include <span>
#include <vector>

#include "foveal/masks.h"
#include "foveal/tensor.h"
#include "foveal/yolo_preset.h"

namespace foveal::yolo {

/// Where an image lies in the network's input: input x = image x * scale_x + left.
struct FOVEAL_API Letterbox {
  Size2d image_size;
  Size2d resized_size;
  Size2d input_size;
  double scale_x = 1;  ///< Resized over original size. Rounding can make it differ from scale_y.
  double scale_y = 1;
  int64_t left = 0;  ///< The padding that was applied.
  int64_t top = 0;

  /// Maps points [..., 2] of (x, y), on the host, from the network's input to the image. They are
  /// not clipped. The result is float64 for float64 and integers, and otherwise float32.
  Tensor to_image(const Context& context, const ConstView& points) const;
  /// The reverse.
  Tensor to_input(const Context& context, const ConstView& points) const;
};

struct PreprocessOptions {
  ChannelOrder channel_order = ChannelOrder::Rgb;  ///< Of the images. OpenCV's is Bgr.
  DType dtype = DType::Float32;                    ///< Of the batch.
};

struct Preprocessed {
  Tensor batch;                        ///< [N, 3, H, W]
  std::vector<Letterbox> letterboxes;  ///< One per image.
};

/// Resizes, pads, reorders and normalises images of any sizes into a network's input.
///
/// An image is uint8 with any strides: [H, W, 3], grey [H, W] or [H, W, 1], or [H, W, 4], whose
/// last channel is ignored.
FOVEAL_API Preprocessed preprocess(const Context& context, std::span<const ConstView> images,
                                   const Preset& preset, const PreprocessOptions& options = {});

/// One image, or a stack [N, H, W, C] of them.
FOVEAL_API Preprocessed preprocess(const Context& context, const ConstView& images,
                                   const Preset& preset, const PreprocessOptions& options = {});

/// These write the batch into `out`, whose type must be `options.dtype`.
FOVEAL_API std::vector<Letterbox> preprocess(const Context& context,
                                             std::span<const ConstView> images,
                                             const Preset& preset, const PreprocessOptions& options,
                                             const View& out);
FOVEAL_API std::vector<Letterbox> preprocess(const Context& context, const ConstView& images,
                                             const Preset& preset, const PreprocessOptions& options,
                                             const View& out);

/// An option that is unset takes the preset's value.
struct PostprocessOptions {
  std::optional<double> score_threshold{};  ///< Keeps only float32 scores above this.
  std::optional<double> iou_threshold{};
  std::optional<int64_t> max_detections{};  ///< Maximum detections per image.
  bool multi_label = false;     ///< Keeps every class above the threshold, not only the best.
  bool class_agnostic = false;  ///< Lets boxes of different classes suppress each other.
  /// Keeps only these classes. A row whose best class is another is dropped, before NMS.
  std::optional<std::vector<int64_t>> classes{};
};

/// One image's objects, by descending score; on ties, by row and then class.
struct Detections {
  Tensor boxes;    ///< float32 [K, 4], as (x1, y1, x2, y2)
  Tensor scores;   ///< float32 [K]
  Tensor classes;  ///< int64 [K]
  Tensor rows;     ///< int64 [K]: each detection's row in the exported model's output.

  // Each of these is present only for its task.

  std::optional<Masks> masks{};  ///< Cut to the boxes.
  /// float32 [K, P, D], as (x, y) or (x, y, visibility). They are not clipped.
  std::optional<Tensor> keypoints{};
  /// float32 [K, 5], as in foveal::rotated. They are not clipped. `boxes` are their bounds.
  std::optional<Tensor> rotated_boxes{};

  int64_t size() const { return scores.size(); }
};

/// Thresholds, decodes and suppresses a network's outputs. Returns one result per image.
/// `outputs` are an exported model's arrays, or raw heads by ascending stride (for YOLOv8 and
/// PP-YOLOE: box, class, box, ...). With `letterboxes`, one per image, results are in the images'
/// pixels and boxes are clipped to them. Without, they are in the network's pixels and not clipped.
/// A task other than Detect needs an export, and Segment needs it on the host.
///
/// Shapes that contradict the preset are rejected. With `check_values`, so are values that do,
/// such as probabilities outside 0..1 and boxes in other units.
FOVEAL_API std::vector<Detections> postprocess(const Context& context,
                                               std::span<const ConstView> outputs,
                                               const Preset& preset,
                                               std::span<const Letterbox> letterboxes = {},
                                               const PostprocessOptions& options = {});

/// For a model with a single output.
inline std::vector<Detections> postprocess(const Context& context, const ConstView& output,
                                           const Preset& preset,
                                           std::span<const Letterbox> letterboxes = {},
                                           const PostprocessOptions& options = {}) {
  return postprocess(context, std::span(&output, 1), preset, letterboxes, options);
}

/// The built-in presets under which `postprocess` accepts these outputs of a network whose input
/// has this size, judged by shapes and values, with the likeliest first. Outputs that nothing fits
/// give an empty list. YOLOv10's, YOLO11's and YOLO26's exports fit "yolov8" or "end_to_end".
///
/// Rows that hold a class's index do not show how many there are. Without `num_classes`, their
/// preset gets the largest number that it can have, 2^24.
FOVEAL_API std::vector<Preset> fitting_presets(const Context& context,
                                               std::span<const ConstView> outputs, Size2d size,
                                               std::optional<int64_t> num_classes = {});

/// A batch's detections with K = max_detections slots per image, as Tensors or Views. The slots
/// from counts[i] on hold zeros, with -1 as class and row.
template <class Array>
struct PaddedDetections {
  Array boxes;    ///< float32 [N, K, 4]
  Array scores;   ///< float32 [N, K]
  Array classes;  ///< int64 [N, K]
  Array rows;     ///< int64 [N, K]
  Array counts;   ///< int64 [N]
};

/// `postprocess` with fixed-size results. With `check_values` off it does not synchronise with the
/// device, so a CUDA graph can capture it, unless it has to tell the two exports of an RT-DETR with
/// two classes apart. The arrays of `out` must be contiguous. The task must be Detect.
FOVEAL_API PaddedDetections<Tensor> postprocess_padded(const Context& context,
                                                       std::span<const ConstView> outputs,
                                                       const Preset& preset,
                                                       std::span<const Letterbox> letterboxes = {},
                                                       const PostprocessOptions& options = {});
FOVEAL_API void postprocess_padded(const Context& context, std::span<const ConstView> outputs,
                                   const Preset& preset, std::span<const Letterbox> letterboxes,
                                   const PostprocessOptions& options,
                                   const PaddedDetections<View>& out);

}  // namespace foveal::yolo
