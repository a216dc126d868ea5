#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "foveal/box_format.h"
#include "foveal/overlap.h"
#include "foveal/view.h"

namespace foveal::backend {

struct Nms {
  static constexpr std::string_view kName = "nms";
  using Result = void;

  ConstView boxes;                   ///< [R, 4]; fewer than 2^31 in an image
  ConstView scores;                  ///< [R], of any float type
  std::optional<ConstView> classes;  ///< [R], int32 or int64
  std::span<const int64_t> offsets;  ///< [N + 1]
  BoxFormat box_format;
  /// Unless is_float64(), rounded down to a float32, so `iou > iou_threshold` is exact in float32.
  double iou_threshold;
  /// Exactly a float32 unless the scores are float64.
  std::optional<double> score_threshold;
  int64_t max_detections;  ///< Maximum detections per image.
  /// Contiguous int64, with capacity for min(boxes, max_detections) per image. The kernel packs
  /// the kept indices at its front.
  View keep;
  View keep_offsets;  ///< Contiguous int64 [N + 1], into `keep`.
  /// Whether the caller synchronises with the device anyway, so that the kernel may too.
  bool may_wait = false;
  /// If given, a kernel that has learnt `keep_offsets` by waiting may also put them here, which
  /// saves the caller another wait.
  std::vector<int64_t>* known_offsets = nullptr;
  Overlap overlap = Overlap::Iou;  ///< Iou or Ios: what `iou_threshold` is compared with.

  const ConstView& subject() const { return boxes; }
  /// Whether corners and IoUs are float64, rather than float32.
  bool is_float64() const { return boxes.dtype == DType::Float64; }
};

}  // namespace foveal::backend
