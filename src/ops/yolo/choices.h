#pragma once

// For bindings: the names of the values of a preset's enumerations, in their order. ops/images.h
// has those of ChannelOrder.

#include "ops/images.h"

namespace foveal::ops {

inline constexpr std::string_view kHeads[]{"yolov5",     "yolov8", "yolox",  "ppyoloe",
                                           "end_to_end", "rtdetr", "yolov10"};
inline constexpr std::string_view kTasks[]{"detect", "segment", "pose", "obb"};
inline constexpr std::string_view kResizes[]{"center", "top_left", "stretch"};
inline constexpr std::string_view kResizeRoundings[]{"nearest", "down"};
inline constexpr std::string_view kInterpolations[]{"bilinear", "bicubic"};

}  // namespace foveal::ops
