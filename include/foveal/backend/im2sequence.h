#pragma once

#include <span>
#include <string_view>

#include "foveal/view.h"

namespace foveal::backend {

/// Where the windows of a batch lie. All of its numbers are below 2^30.
struct WindowGrid {
  struct Image {
    Size2d size;        ///< The valid part of the image; the rest reads as zero.
    Size2d windows;     ///< Both zero if the image has none.
    int64_t first_row;  ///< Of its sequence.
  };

  Size2d kernel;
  Size2d stride;
  Size2d dilation;
  Size2d padding;  ///< Above and to the left.
  std::span<const Image> images;
};

struct Im2Sequence {
  static constexpr std::string_view kName = "im2sequence";
  using Result = void;

  ConstView x;  ///< [N, C, H, W]
  WindowGrid grid;
  View out;  ///< [windows, C * Kh * Kw], not empty

  const ConstView& subject() const { return x; }
};

struct Im2SequenceBackward {
  static constexpr std::string_view kName = "im2sequence_backward";
  using Result = void;

  ConstView grad;  ///< [windows, C * Kh * Kw]
  WindowGrid grid;
  View out;  ///< [N, C, H, W], not empty; every element is written

  const ConstView& subject() const { return grad; }
};

}  // namespace foveal::backend
