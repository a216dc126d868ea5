#pragma once

// The pooling that shares RoIAlign's boxes. Those with a `rounding` use only the scale of `rois`'
// options. In position-sensitive pooling, the map has Ph * Pw channels for each pooled one.

#include "foveal/backend/roi_align.h"
#include "foveal/roi_pool.h"

namespace foveal::backend {

struct RoiPool : RoiAlign {
  static constexpr std::string_view kName = "roi_pool";

  BinRounding rounding;
  std::optional<View> argmax;  ///< int32, of the shape of `out`. With it, H * W is below 2^31.
};

struct RoiPoolBackward : RoiAlignBackward {
  static constexpr std::string_view kName = "roi_pool_backward";

  ConstView argmax;  ///< int32, of the shape of `grad`, with unchecked values
};

struct PsRoiPool : RoiAlign {
  static constexpr std::string_view kName = "ps_roi_pool";

  BinRounding rounding;
};

struct PsRoiPoolBackward : RoiAlignBackward {
  static constexpr std::string_view kName = "ps_roi_pool_backward";

  BinRounding rounding;
};

struct PsRoiAlign : RoiAlign {
  static constexpr std::string_view kName = "ps_roi_align";
};

struct PsRoiAlignBackward : RoiAlignBackward {
  static constexpr std::string_view kName = "ps_roi_align_backward";
};

struct RoiAlignMax : RoiAlign {
  static constexpr std::string_view kName = "roi_align_max";

  RoiAlignMode mode;  ///< Not Avg.
};

struct RoiAlignMaxBackward : RoiAlignBackward {
  static constexpr std::string_view kName = "roi_align_max_backward";

  RoiAlignMode mode;
  ConstView x;  ///< Of the shape and type of `out`.
};

}  // namespace foveal::backend
