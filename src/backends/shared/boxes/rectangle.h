#pragma once

// From a rotated rectangle to its corners, and from points to a rectangle.

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <span>

#include "foveal/backend/rotated_points.h"
#include "math/trigonometry.h"

namespace foveal {

/// Four (x, y) of a finite box (cx, cy, w, h, angle), from its own top left, through its top right.
template <class T>
[[gnu::always_inline]] inline std::array<T, 8> corners_facing(const std::array<T, 5>& box,
                                                              Direction<T> direction) {
  const auto [x, y, width, height, angle] = box;
  const T along_x = width / 2 * direction.cosine;
  const T along_y = width / 2 * direction.sine;
  const T down_x = -(height / 2 * direction.sine);
  const T down_y = height / 2 * direction.cosine;
  return {x - (along_x + down_x), y - (along_y + down_y), x + (along_x - down_x),
          y + (along_y - down_y), x + (along_x + down_x), y + (along_y + down_y),
          x - (along_x - down_x), y - (along_y - down_y)};
}

/// The same for any box: NaN unless it is finite.
template <class T>
[[gnu::noinline]] std::array<T, 8> corners_of(const std::array<T, 5>& box) {
  if (std::ranges::all_of(box, [](T field) { return isfinite(field); }))
    return corners_facing(box, direction_of(box[4]));
  std::array<T, 8> corners;
  corners.fill(std::numeric_limits<T>::quiet_NaN());
  return corners;
}

struct Point {
  double x;
  double y;
};

struct Rectangle {
  Point centre{0, 0};
  double width = 0;
  double height = 0;
  Point direction{1, 0};  ///< The unit vector along the width.

  /// The same rectangle, with its other side as the width.
  Rectangle turned() const { return {centre, height, width, {-direction.y, direction.x}}; }
};

/// The rectangle of least area around finite points, which it overwrites. Its width is the longer
/// side, or in a square the more horizontal one, and points right or straight up. `hull` has space
/// for one more point than `points`. Points in order of y and then x take linear time.
Rectangle least_area_rectangle(std::span<Point> points, Point* hull);

/// Copies one of a call's sets to `to`. Gives nothing if a point is not finite.
std::optional<std::span<Point>> read_point_set(const backend::RotatedFromPoints& call, int64_t set,
                                               Point* to);

/// Writes the box of one of a call's sets: NaN without a rectangle.
void write_box(const backend::RotatedFromPoints& call, int64_t set,
               const std::optional<Rectangle>& rectangle);

}  // namespace foveal
