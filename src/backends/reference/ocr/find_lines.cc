#include "backends/kernels.h"
#include "backends/shared/ocr/regions.h"
#include "core/elements.h"

namespace foveal::reference {

template <>
backend::FindLines::Result kernel(const Context& /*context*/, const backend::FindLines& call) {
  const ConstView& map = call.probability;
  const int64_t height = map.shape[0];
  const int64_t width = map.shape[1];
  const auto at = [&](int64_t y, int64_t x) { return load_as<float>(map, offset_of(map, y, x)); };

  std::vector<bool> seen(map.size());
  std::vector<std::array<int64_t, 2>> pixels;
  const auto visit = [&](int64_t y, int64_t x) {
    if (y < 0 || y >= height || x < 0 || x >= width || seen[y * width + x]) return;
    seen[y * width + x] = true;
    if (at(y, x) > call.threshold) pixels.push_back({y, x});
  };

  backend::FindLines::Result result{};
  for (int64_t seed = 0; seed < map.size(); ++seed) {
    pixels.clear();
    visit(seed / width, seed % width);
    if (pixels.empty()) continue;
    Region region;
    int64_t left = width;
    int64_t right = 0;
    std::vector<Point> corners;
    for (; region.pixels < std::ssize(pixels); ++region.pixels) {
      const auto [y, x] = pixels[region.pixels];
      for (int i = 0; i < 9; ++i) visit(y + i / 3 - 1, x + i % 3 - 1);
      for (const int64_t corner_y : {y, y + 1}) {
        for (const int64_t corner_x : {x, x + 1})
          corners.push_back({static_cast<double>(corner_x), static_cast<double>(corner_y)});
      }
      if (at(y, x) > backend::FindLines::kMaxProbability) result.has_bad_value = true;
      left = std::min(left, x);
      right = std::max(right, x + 1);
      region.height = std::max(region.height, y + 1 - seed / width);
      region.units += units_of(at(y, x));
    }
    region.width = right - left;
    std::vector<Point> hull(corners.size() + 1);
    if (const auto line = line_of(call, region, corners, hull.data()))
      result.lines.push_back(*line);
  }
  return result;
}

}  // namespace foveal::reference
