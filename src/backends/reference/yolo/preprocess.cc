#include "backends/kernels.h"
#include "foveal/backend/yolo_preprocess.h"

#include "core/elements.h"
#include "math/resampling.h"

namespace foveal::reference {
namespace {

using backend::YoloPreprocess;

/// The grey level at (y, x) of the resized image, which is padded on all sides.
int32_t level_at(const YoloPreprocess& call, const YoloPreprocess::Image& image, int64_t channel,
                 int64_t y, int64_t x) {
  if (y < 0 || y >= image.resized.height || x < 0 || x >= image.resized.width)
    return call.pad_value;
  const ConstView& pixels = image.pixels;
  const bool is_bicubic = call.interpolation == yolo::Interpolation::Bicubic;
  const Taps vertical = taps_of(is_bicubic, y, pixels.shape[0], image.resized.height);
  const Taps horizontal = taps_of(is_bicubic, x, pixels.shape[1], image.resized.width);
  int32_t sum = 0;
  for (int i = 0; i < tap_count(is_bicubic); ++i) {
    for (int j = 0; j < tap_count(is_bicubic); ++j) {
      const int64_t at = offset_of(pixels, tap_source(vertical, i, pixels.shape[0]),
                                   tap_source(horizontal, j, pixels.shape[1]), channel);
      sum += vertical.weights[i] * horizontal.weights[j] * load<uint8_t>(pixels, at);
    }
  }
  return grey_level_of(sum);
}

}  // namespace

template <>
void kernel(const Context& /*context*/, const YoloPreprocess& call) {
  for (int64_t n = 0; n < std::ssize(call.images); ++n) {
    const YoloPreprocess::Image& image = call.images[n];
    for (int64_t c = 0; c < 3; ++c) {
      for (int64_t y = 0; y < call.out.shape[2]; ++y) {
        for (int64_t x = 0; x < call.out.shape[3]; ++x) {
          const auto level =
              static_cast<float>(level_at(call, image, c, y - image.top, x - image.left));
          store_float(call.out, offset_of(call.out, n, c, y, x),
                      (level - call.mean[c]) / call.std[c]);
        }
      }
    }
  }
}

}  // namespace foveal::reference
