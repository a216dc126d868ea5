#pragma once

#include <array>
#include <span>
#include <string_view>

#include "foveal/view.h"
#include "foveal/yolo_preset.h"

namespace foveal::backend {

/// Resizing is in fixed point and rounds to uint8, so every backend gives the same bits.
struct YoloPreprocess {
  static constexpr std::string_view kName = "yolo.preprocess";
  using Result = void;

  struct Image {
    /// uint8 [H, W, 3], not empty. Its last stride, which may be negative or zero, has put the
    /// channels in the network's order.
    ConstView pixels;
    Size2d resized;  ///< Not empty, and inside `out` when placed at (left, top).
    int64_t left;
    int64_t top;
  };

  std::span<const Image> images;  ///< [N]
  yolo::Interpolation interpolation;
  uint8_t pad_value;
  std::array<float, 3> mean;  ///< A pixel value becomes (value - mean) / std, in float32.
  std::array<float, 3> std;
  View out;  ///< [N, 3, H, W]

  ConstView subject() const { return out; }
};

}  // namespace foveal::backend
