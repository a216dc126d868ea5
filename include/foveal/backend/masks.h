#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/view.h"

namespace foveal::backend {

/// The part of an image in which a mask is stored. It lies inside the image, and may be empty.
struct MaskWindow {
  int64_t left;
  int64_t top;
  int64_t width;
  int64_t height;
  int64_t offset;  ///< Of its first pixel, in the array of all windows' pixels.

  int64_t size() const { return width * height; }
};

/// Resamples a grid of cells into each window, and sets the pixels that exceed a threshold.
struct ResampleMasks {
  static constexpr std::string_view kName = "masks.resample";
  using Result = void;

  /// Where the grid lies along one axis of the image. It is resized twice, both times linearly:
  /// each cell into `subdivision` samples, and the samples from `first` to `last` into pixels.
  struct Axis {
    double start;  ///< The grid covers [start, start + length), in pixels.
    double length;
    double first;  ///< Pixels beyond these two samples repeat them.
    double last;
  };

  struct Placement {
    Axis x;
    Axis y;
  };

  /// With `coefficients` [K, M], these are [M, h, w], and mask k's grid is their sum, weighted by
  /// row k and added in order. Without, they are the grids themselves, [K, h, w].
  ConstView planes;
  std::optional<ConstView> coefficients;
  double subdivision;                     ///< A whole number, at least 1.
  bool pads_with_zeros;                   ///< Or else a grid repeats its edge.
  std::span<const Placement> placements;  ///< [K], unspecified for an empty window.
  std::span<const MaskWindow> windows;    ///< [K]
  double threshold;                       ///< A value of arithmetic_type().
  View pixels;                            ///< uint8 [P], contiguous

  DType arithmetic_type() const {
    const bool is_float64 =
        planes.dtype == DType::Float64 || (coefficients && coefficients->dtype == DType::Float64);
    return is_float64 ? DType::Float64 : DType::Float32;
  }
  const ConstView& subject() const { return planes; }
};

/// Checked masks.
struct MaskList {
  Size2d image_size;
  std::span<const MaskWindow> windows;  ///< [K]
  ConstView pixels;                     ///< uint8 [P]. Nonzero is set.
};

struct DenseMasks {
  static constexpr std::string_view kName = "masks.dense";
  using Result = void;

  MaskList masks;
  View out;  ///< uint8 [K, H, W], of 0 and 1

  const ConstView& subject() const { return masks.pixels; }
};

struct EncodeMasks {
  static constexpr std::string_view kName = "masks.rle";
  using Result = std::vector<std::string>;

  MaskList masks;

  const ConstView& subject() const { return masks.pixels; }
};

}  // namespace foveal::backend
