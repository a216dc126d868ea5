#include <algorithm>

#include "backends/kernels.h"
#include "backends/shared/ocr/sampling.h"
#include "core/elements.h"

namespace foveal::reference {
namespace {

using backend::CropLines;

/// One bilinear sample, with weights that add up to kSubpixels squared.
int32_t sample(const CropLines& call, const CropLines::Line& line, int channel, int64_t row,
               int64_t column) {
  const auto position = [&](int axis) {
    const auto [first, step, last] = sample_axis(call, line, row, axis);
    return static_cast<int32_t>(std::clamp(first + static_cast<float>(column) * step, 0.0F, last));
  };
  const int32_t x = position(0);
  const int32_t y = position(1);
  int32_t sum = 0;
  for (const int32_t pixel_y : {y / kSubpixels, y / kSubpixels + 1}) {
    for (const int32_t pixel_x : {x / kSubpixels, x / kSubpixels + 1}) {
      const int32_t weight = (kSubpixels - std::abs(y - pixel_y * kSubpixels)) *
                             (kSubpixels - std::abs(x - pixel_x * kSubpixels));
      if (weight == 0) continue;
      sum += weight * load<uint8_t>(call.pixels, offset_of(call.pixels, pixel_y, pixel_x, channel));
    }
  }
  return sum;
}

float pixel_of(const CropLines& call, const CropLines::Line& line, int channel, int64_t y,
               int64_t x) {
  if (x >= line.width) return 0;
  int32_t sum = 0;
  for (int i = 0; i < line.samples_down; ++i) {
    for (int j = 0; j < line.samples_along; ++j)
      sum += sample(call, line, channel, y * line.samples_down + i, x * line.samples_along + j);
  }
  const auto [offset, factor] = sum_scaling(call, line, channel);
  return (static_cast<float>(sum) - offset) * factor;
}

}  // namespace

template <>
void kernel(const Context& /*context*/, const CropLines& call) {
  for (int64_t k = 0; k < std::ssize(call.lines); ++k) {
    store(call.widths, k, call.lines[k].width);
    for (int c = 0; c < 3; ++c) {
      for (int64_t y = 0; y < call.out.shape[2]; ++y) {
        for (int64_t x = 0; x < call.out.shape[3]; ++x) {
          store_float(call.out, offset_of(call.out, k, c, y, x),
                      pixel_of(call, call.lines[k], c, y, x));
        }
      }
    }
  }
}

}  // namespace foveal::reference
