// The rectangle of least area has a side on an edge of the convex hull. Andrew's monotone chain
// finds the hull, and rotating calipers measure the rectangle on each edge in one turn around it.
//
// The points are first snapped to whole numbers below 2^52, counted from the corner of their
// bounds. Differences are then exact, and so is the sign of every cross and dot product. Duplicate
// and nearly collinear points cannot bend the hull, and accuracy does not depend on the origin.

#include "backends/shared/boxes/rectangle.h"

#include <algorithm>
#include <bit>

#include "core/elements.h"

namespace foveal {
namespace {

Point operator-(Point a, Point b) { return {a.x - b.x, a.y - b.y}; }
double dot(Point a, Point b) { return a.x * b.x + a.y * b.y; }
double cross(Point a, Point b) { return a.x * b.y - a.y * b.x; }

/// Whether cross(a, b) > 0, exactly. Rounding keeps two products in order, unless it makes them
/// equal, and then their rounding errors decide.
bool turns_left(Point a, Point b) {
  const double first = a.x * b.y;
  const double second = a.y * b.x;
  if (first != second || first == 0) return first > second;
  return std::fma(a.x, b.y, -first) > std::fma(a.y, b.x, -second);
}

/// Whether dot(a, b) > 0, exactly.
bool is_acute(Point a, Point b) { return turns_left(a, {-b.y, b.x}); }

/// A point is 2 (half_origin + step * its whole numbers). Halves keep differences from overflowing.
struct Grid {
  Point half_origin;
  double step;
};

Grid snap_to_grid(std::span<Point> points) {
  Point low = points[0];
  Point high = low;
  for (const Point point : points) {
    low = {std::min(low.x, point.x), std::min(low.y, point.y)};
    high = {std::max(high.x, point.x), std::max(high.y, point.y)};
  }
  const Point origin{low.x / 2, low.y / 2};
  const double extent = std::max({high.x / 2 - origin.x, high.y / 2 - origin.y, 0x1p-960});
  const auto power_of_two = std::bit_cast<double>(std::bit_cast<uint64_t>(extent) >> 52 << 52);
  const double step = power_of_two * 0x1p-51;
  const double inverse = 1 / step;
  const auto whole = [&](double half) {
    return static_cast<double>(static_cast<int64_t>(half * inverse));
  };
  for (Point& point : points)
    point = {whole(point.x / 2 - origin.x), whole(point.y / 2 - origin.y)};
  return {origin, step};
}

/// The vertices, each of which turns left, of points in order that are not all equal.
std::span<const Point> convex_hull(std::span<const Point> points, Point* hull) {
  int64_t size = 0;
  const auto add = [&](Point point, int64_t fixed) {
    while (size > fixed && !turns_left(hull[size - 1] - hull[size - 2], point - hull[size - 2]))
      --size;
    hull[size++] = point;
  };
  // Each chain takes the points on its side of the line between the first and the last.
  const Point first = points.front();
  const Point axis = points.back() - first;
  hull[size++] = first;
  for (const Point point : points) {
    if (turns_left(point - first, axis)) add(point, 1);
  }
  add(points.back(), 1);
  const int64_t first_chain = size;
  for (auto point = points.rbegin(); point != points.rend(); ++point) {
    if (turns_left(axis, *point - first)) add(*point, first_chain);
  }
  add(first, first_chain);
  return {hull, static_cast<size_t>(size - 1)};
}

/// An edge of the hull, and the vertices that touch the other sides of its rectangle.
struct Calipers {
  size_t base;
  size_t ahead;
  size_t across;
  size_t behind;
};

Rectangle smallest_on_an_edge(std::span<const Point> hull) {
  const auto next = [&](size_t i) { return i + 1 == hull.size() ? 0 : i + 1; };
  const auto edge_at = [&](size_t i) { return hull[next(i)] - hull[i]; };
  Calipers best{};
  double least_area = std::numeric_limits<double>::infinity();
  for (Calipers at{}; at.base < hull.size(); ++at.base) {
    const Point edge = edge_at(at.base);
    while (is_acute(edge, edge_at(at.ahead))) at.ahead = next(at.ahead);
    if (at.base == 0) at.across = at.ahead;
    while (turns_left(edge, edge_at(at.across))) at.across = next(at.across);
    if (at.base == 0) at.behind = at.across;
    while (is_acute({-edge.x, -edge.y}, edge_at(at.behind))) at.behind = next(at.behind);
    const double area = dot(edge, hull[at.ahead] - hull[at.behind]) *
                        cross(edge, hull[at.across] - hull[at.base]) / dot(edge, edge);
    if (area < least_area) {
      least_area = area;
      best = at;
    }
  }

  const Point base = hull[best.base];
  const Point edge = edge_at(best.base);
  const double length = std::sqrt(dot(edge, edge));
  const Point unit{edge.x / length, edge.y / length};
  const double ahead = dot(unit, hull[best.ahead] - base);
  const double behind = dot(unit, hull[best.behind] - base);
  const double height = hull.size() == 2 ? 0 : std::max(0.0, cross(unit, hull[best.across] - base));
  const double middle = (ahead + behind) / 2;
  return {{base.x + (middle * unit.x - height / 2 * unit.y),
           base.y + (middle * unit.y + height / 2 * unit.x)},
          ahead - behind,
          height,
          unit};
}

}  // namespace

Rectangle least_area_rectangle(std::span<Point> points, Point* hull) {
  if (points.empty()) return {};
  const auto [origin, step] = snap_to_grid(points);
  const auto precedes = [](Point a, Point b) { return a.y < b.y || (a.y == b.y && a.x < b.x); };
  if (!std::ranges::is_sorted(points, precedes)) std::ranges::sort(points, precedes);
  if (!precedes(points.front(), points.back())) return {{2 * origin.x, 2 * origin.y}};

  Rectangle found = smallest_on_an_edge(convex_hull(points, hull));
  const bool is_steep = std::abs(found.direction.y) > std::abs(found.direction.x);
  if (found.height > found.width || (found.height == found.width && is_steep))
    found = found.turned();
  const auto [x, y] = found.direction;
  // Subtracting from zero and adding it never give -0.
  return {{2 * (origin.x + found.centre.x * step), 2 * (origin.y + found.centre.y * step)},
          2 * (found.width * step),
          2 * (found.height * step),
          x < 0 || (x == 0 && y > 0) ? Point{0 - x, 0 - y} : Point{x + 0.0, y + 0.0}};
}

std::optional<std::span<Point>> read_point_set(const backend::RotatedFromPoints& call, int64_t set,
                                               Point* to) {
  const ConstView& all = call.points;
  const std::span points(to, call.size_of_set(set));
  if (points.empty()) return points;
  const int64_t row_stride = all.strides[all.rank() - 2];
  const int64_t y_stride = all.strides[all.rank() - 1];
  int64_t at = call.offsets.empty() ? offset_of_position(all, set * call.max_points * 2)
                                    : call.offsets[set] * row_stride;
  bool are_finite = true;
  visit_float(all.dtype, [&]<class Stored>(Stored) {
    for (Point& point : points) {
      point = {convert<double>(load<Stored>(all, at)),
               convert<double>(load<Stored>(all, at + y_stride))};
      are_finite = are_finite && std::isfinite(point.x) && std::isfinite(point.y);
      at += row_stride;
    }
  });
  return are_finite ? std::optional(points) : std::nullopt;
}

void write_box(const backend::RotatedFromPoints& call, int64_t set,
               const std::optional<Rectangle>& rectangle) {
  std::array<double, 5> box;
  box.fill(std::numeric_limits<double>::quiet_NaN());
  if (rectangle) {
    const auto& [centre, width, height, direction] = *rectangle;
    box = {centre.x, centre.y, width, height, std::atan2(direction.y, direction.x)};
  }
  const int64_t at = offset_of_position(call.out, 5 * set);
  for (int i = 0; i < 5; ++i)
    store_float(call.out, at + i * call.out.strides[call.out.rank() - 1], box[i]);
}

}  // namespace foveal
