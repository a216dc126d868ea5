// Sorting is most of the cost of a hull, so a large set first loses the points that cannot be on
// it: those with another point in each of the four quadrants around them. The set is cut into
// horizontal strips, and a point is compared with the range of x in all strips above its own, and
// in all below. Of a filled shape, that leaves about the square root of the number of points.

#include "backends/kernels.h"
#include "backends/shared/boxes/rectangle.h"
#include "core/buffer.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// Below this many points, sorting them all is about as fast.
constexpr int64_t kMinFilteredPoints = 32;
/// Two tables of this many ranges fit the L1 cache.
constexpr int64_t kMaxStrips = 512;
/// Rough estimates, for scheduling: a point's cost as memory traffic, and the points in a task.
constexpr int64_t kBytesPerPoint = 1024;
constexpr int64_t kTaskPoints = 1024;

struct Interval {
  double low;
  double high;

  void add(Interval other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
  }
};
constexpr Interval kEmpty{HUGE_VAL, -HUGE_VAL};

std::span<Point> drop_inner_points(std::span<Point> points) {
  Interval heights = kEmpty;
  for (const Point point : points) heights.add({point.y, point.y});
  const int64_t strips =
      std::min(kMaxStrips, 2 * static_cast<int64_t>(std::sqrt(static_cast<double>(points.size()))));
  const double scale = static_cast<double>(strips - 1) / (heights.high - heights.low);
  if (!std::isnormal(scale)) return points;
  const auto strip_of = [&](Point point) {
    return static_cast<int64_t>((point.y - heights.low) * scale);
  };

  std::array<Interval, kMaxStrips> own;
  std::fill_n(own.begin(), strips, kEmpty);
  for (const Point point : points) own[strip_of(point)].add({point.x, point.x});
  std::array<Interval, kMaxStrips> inner;
  inner[0] = kEmpty;
  for (int64_t strip = 1; strip < strips; ++strip) {
    inner[strip] = inner[strip - 1];
    inner[strip].add(own[strip - 1]);
  }
  Interval below = kEmpty;
  for (int64_t strip = strips - 1; strip >= 0; --strip) {
    inner[strip] = {std::max(inner[strip].low, below.low), std::min(inner[strip].high, below.high)};
    below.add(own[strip]);
  }

  size_t kept = 0;
  for (const Point point : points) {
    const Interval range = inner[strip_of(point)];
    points[kept] = point;
    kept += std::min(point.x - range.low, range.high - point.x) < 0 ? 1 : 0;
  }
  return points.first(kept);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::RotatedFromPoints& call) {
  const int64_t sets = call.set_count();
  const int64_t total = call.points.size() / 2 + sets;
  const int64_t task_sets = std::max<int64_t>(kTaskPoints / (total / sets), 1);
  const int64_t tasks = ceil_div(sets, task_sets);
  // More workers would only wait for the one with the largest set, and each needs space for it.
  const int workers = workers_for(context, std::min(tasks, ceil_div(total, call.max_points + 1)),
                                  saturating_product(total, kBytesPerPoint));
  const int64_t pitch = round_up(2 * call.max_points + 1, Allocator::kAlignment / sizeof(Point));
  Scratch scratch(context);
  auto* const buffers = scratch.take<Point>(workers * pitch);

  parallel_for(context, workers, tasks, [&](int64_t task, int worker) {
    Point* const buffer = buffers + worker * pitch;
    for (int64_t set = task * task_sets; set < std::min((task + 1) * task_sets, sets); ++set) {
      std::optional<Rectangle> rectangle;
      if (auto points = read_point_set(call, set, buffer)) {
        if (std::ssize(*points) >= kMinFilteredPoints) points = drop_inner_points(*points);
        rectangle = least_area_rectangle(*points, buffer + call.max_points);
      }
      write_box(call, set, rectangle);
    }
  });
}

}  // namespace foveal::cpu
