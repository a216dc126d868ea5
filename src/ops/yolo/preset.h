#pragma once

#include <array>
#include <string_view>

#include "foveal/yolo_preset.h"
#include "ops/call.h"

namespace foveal::yolo {

/// The name of a built-in preset for each Head, in the enum's order.
inline constexpr std::array<std::string_view, 7> kFamilies{
    "yolov5", "yolov8", "yolox", "ppyoloe", "end_to_end", "rtdetr", "yolov10"};
/// In the order of Task.
inline constexpr std::array<std::string_view, 4> kTasks{"detect", "segment", "pose", "obb"};

/// These limits keep every sum of rows or channels far inside 64 bits.
inline constexpr int64_t kMaxInputSide = int64_t{1} << 20;
inline constexpr int64_t kMaxClasses = int64_t{1} << 24;
inline constexpr int64_t kMaxMasks = int64_t{1} << 16;
inline constexpr int64_t kMaxKeypoints = int64_t{1} << 16;

/// Maximum images per batch. Each image gets its own result, even if its arrays take no memory.
inline constexpr int64_t kMaxImages = int64_t{1} << 20;

/// Whether an export's boxes are offsets from their cells, which only YOLOX leaves undecoded.
inline bool exports_offsets(const Preset& preset) {
  return preset.head == Head::YoloX && !preset.decoded_export && !preset.normalized;
}

/// Whether the model selects its own detections: its rows match no grid, and it has no raw heads.
inline bool is_end_to_end(Head head) { return head == Head::EndToEnd || head == Head::RtDetr; }

inline bool has_task(Head head, Task task) {
  return task == Task::Detect || (head == Head::YoloV5 && task == Task::Segment) ||
         head == Head::YoloV8 || head == Head::YoloV10 || head == Head::EndToEnd;
}

inline std::string_view name_of(Task task) { return kTasks[static_cast<size_t>(task)]; }

/// The number of columns that follow the classes in a row.
inline int64_t extra_columns(const Preset& preset) {
  switch (preset.task) {
    case Task::Segment:
      return preset.num_masks;
    case Task::Pose:
      return preset.keypoints.count * preset.keypoints.fields;
    default:
      return preset.task == Task::Obb ? 1 : 0;
  }
}

void check_preset(const Call& call, const Preset& preset);

}  // namespace foveal::yolo
