#include "backends/shared/ocr/regions.h"

#include <cmath>

namespace foveal {
namespace {

/// A box counts as a vertical line from this ratio of height to width on, as in PP-OCR. Below it,
/// it is more likely one tall character.
constexpr double kVerticalRatio = 1.5;
/// In pixels: a side of exactly `min_size` must survive the rounding of the scales.
constexpr double kSlack = 1e-6;

double length_of(double x, double y) { return std::sqrt(x * x + y * y); }

}  // namespace

std::optional<backend::FindLines::Line> line_of(const backend::FindLines& call,
                                                const Region& region, std::span<Point> corners,
                                                Point* hull) {
  const auto score = static_cast<float>(static_cast<double>(region.units) * kProbabilityUnit /
                                        static_cast<double>(region.pixels));
  if (score <= call.score_threshold || std::min(region.width, region.height) < call.min_size)
    return std::nullopt;

  // Lines are rectangles in the image. Under unequal scales, they are parallelograms in the map.
  const double scale_x = call.scale_x;
  const double scale_y = call.scale_y;
  for (Point& corner : corners) corner = {corner.x / scale_x, corner.y / scale_y};
  Rectangle box = least_area_rectangle(corners, hull);
  const auto [cosine, sine] = box.direction;
  const double map_area = box.width * box.height * scale_x * scale_y;
  const double stretch_along = length_of(cosine * scale_x, sine * scale_y);
  const double stretch_across = length_of(sine * scale_x, cosine * scale_y);
  const double map_width = box.width * stretch_along;
  const double map_height = box.height * stretch_across;
  if (!(map_area / std::max(map_width, map_height) + kSlack >= static_cast<double>(call.min_size)))
    return std::nullopt;

  // DB is trained on shrunk lines. To undo that, each side moves out by `margin` in the map.
  const double margin = call.unclip_ratio * map_area / (2 * (map_width + map_height));
  box.width += 2 * margin * stretch_across / (scale_x * scale_y);
  box.height += 2 * margin * stretch_along / (scale_x * scale_y);

  // The side that is nearer to horizontal points right. A vertical line is a quarter turn on.
  if (sine < -cosine) box = box.turned();
  if (sine > cosine) box = box.turned().turned().turned();
  if (box.height >= kVerticalRatio * box.width) box = box.turned();
  const double angle = std::atan2(box.direction.y + 0.0, box.direction.x);
  return {{box.centre.x, box.centre.y, box.width, box.height, angle, score}};
}

}  // namespace foveal
