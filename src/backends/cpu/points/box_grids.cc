#include "backends/cpu/points/box_grids.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

namespace foveal::cpu {
namespace {

/// Each level's cells are 16 times as wide as the last's. The top level is one cell for all space.
constexpr int kLevelBits = 4;
constexpr int kLevels = 16;
constexpr int kMedianLevel = 6;

/// A rough estimate: testing points against this many boxes is as fast as looking them up.
constexpr size_t kMaxUnindexedBoxes = 8;

/// A box of up to four times a cell's size reaches at most this many.
constexpr int64_t kMaxCellsPerBox = int64_t{5} * 5 * 5;

/// Buckets per cell that a box reaches, so that most points in no box find theirs empty. Tuned on
/// KITTI. Beyond the largest table that stays in the L2 cache, there are fewer.
constexpr int64_t kBucketsPerCell = 16;
constexpr int64_t kCachedBuckets = 1 << 16;

template <class Real>
Real to_finite(Real value) {
  return std::clamp(value, std::numeric_limits<Real>::lowest(), std::numeric_limits<Real>::max());
}

/// A box that can hold points.
template <class Real>
struct Member {
  int32_t box;
  int level;
  Xyz<Real> centre;
  Xyz<Real> reach;  ///< From the centre along each axis, with a margin for the test's rounding
};

template <class Real>
Member<Real> member_of(int32_t index, const BoxFrame<Real>& box) {
  using Limits = std::numeric_limits<Real>;
  const auto [x, y, z] = box.half;
  const Real cosine = std::abs(box.cosine);
  const Real sine = std::abs(box.sine);
  const auto padded = [](Real reach, Real size) {
    return to_finite(reach + 16 * Limits::epsilon() * size + 4 * Limits::min());
  };
  const Xyz<Real> reach{padded(cosine * x + sine * y, x + y), padded(sine * x + cosine * y, x + y),
                        padded(z, z)};
  return {index, 0, box.centre, reach};
}

/// The cells that a box reaches: from `low` to `high` inclusive, along each axis.
struct Cells {
  Xyz<int32_t> low;
  Xyz<int32_t> high;

  template <class Real>
  Cells(const BoxGrid<Real>& grid, const Member<Real>& box) {
    for (int axis = 0; axis < 3; ++axis) {
      low[axis] = grid.cell(axis, to_finite(box.centre[axis] - box.reach[axis]));
      high[axis] = grid.cell(axis, to_finite(box.centre[axis] + box.reach[axis]));
    }
  }

  int64_t count() const {
    int64_t cells = 1;
    for (int axis = 0; axis < 3; ++axis)
      cells = saturating_product(cells, int64_t{high[axis]} - low[axis] + 1);
    return cells;
  }
};

/// Of a sample, which is enough to size cells by.
template <class Real>
Xyz<Real> median_of(std::span<const Member<Real>> members, Xyz<Real> Member<Real>::*field) {
  std::array<Real, 63> sample{};
  const size_t count = std::min(members.size(), sample.size());
  Xyz<Real> median;
  for (int axis = 0; axis < 3; ++axis) {
    for (size_t i = 0; i < count; ++i)
      sample[i] = (members[i * members.size() / count].*field)[axis];
    std::nth_element(sample.begin(), sample.begin() + count / 2, sample.begin() + count);
    median[axis] = sample[count / 2];
  }
  return median;
}

/// A grid without buckets.
template <class Real>
BoxGrid<Real> grid_at(int level, const Xyz<Real>& origin, const Xyz<Real>& median_reach) {
  // Conversion rounds towards zero, which makes the cell there twice as wide. This moves it away.
  constexpr Real kOriginCell = 1024.5;
  BoxGrid<Real> grid{};
  for (int axis = 0; axis < 3 && level < kLevels - 1; ++axis) {
    const Real cells = std::ldexp(Real{0.5}, kLevelBits * (kMedianLevel - level));
    grid.scale[axis] = to_finite(cells / median_reach[axis]);
    grid.shift[axis] = to_finite(kOriginCell - origin[axis] * grid.scale[axis]);
  }
  return grid;
}

/// Calls visit(bucket, box) once for each bucket of each box. `last_box` has room for the buckets.
template <class Real, class Visit>
void for_each_entry(const BoxGrid<Real>& grid, std::span<const Member<Real>> members,
                    std::span<int32_t> last_box, const Visit& visit) {
  std::ranges::fill(last_box, -1);
  for (const Member<Real>& member : members) {
    const Cells cells(grid, member);
    for (int32_t z = cells.low[2]; z <= cells.high[2]; ++z) {
      for (int32_t y = cells.low[1]; y <= cells.high[1]; ++y) {
        for (int32_t x = cells.low[0]; x <= cells.high[0]; ++x) {
          const uint32_t bucket = grid.bucket(x, y, z);
          if (std::exchange(last_box[bucket], member.box) != member.box) visit(bucket, member.box);
        }
      }
    }
  }
}

/// A counting sort of the boxes into the grid's buckets.
template <class Real>
void fill_buckets(BoxGrid<Real>& grid, std::span<const Member<Real>> members, Scratch& scratch) {
  int64_t entries = 0;
  for (const Member<Real>& member : members) entries += Cells(grid, member).count();
  if (entries > INT32_MAX) throw Error(ErrorKind::OutOfMemory, "too many boxes to index");
  const auto buckets = std::bit_ceil<uint64_t>(
      std::max(entries, std::min(kBucketsPerCell * entries, kCachedBuckets)));
  grid.unused_bits = 32 - std::countr_zero(buckets);

  const std::span<int32_t> starts = scratch.take_span<int32_t>(static_cast<int64_t>(buckets) + 2);
  const std::span<int32_t> last_box = scratch.take_span<int32_t>(static_cast<int64_t>(buckets));
  auto* const boxes = scratch.take<int32_t>(entries);
  std::ranges::fill(starts, 0);
  for_each_entry(grid, members, last_box, [&](size_t bucket, int32_t) { ++starts[bucket + 2]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for_each_entry(grid, members, last_box,
                 [&](size_t bucket, int32_t box) { boxes[starts[bucket + 1]++] = box; });
  grid.starts = starts.data();
  grid.boxes = boxes;
}

}  // namespace

template <class Real>
std::span<const BoxGrid<Real>> grids_of(std::span<const BoxFrame<Real>> boxes, Scratch& scratch) {
  std::span<Member<Real>> members = scratch.take_span<Member<Real>>(std::ssize(boxes));
  size_t count = 0;
  for (int32_t index = 0; index < std::ssize(boxes); ++index) {
    const BoxFrame<Real>& box = boxes[index];
    if (box.holds(box.centre)) members[count++] = member_of(index, box);
  }
  if (count == 0) return {};
  members = members.first(count);

  const Xyz<Real> origin = median_of<Real>(members, &Member<Real>::centre);
  const Xyz<Real> usual = median_of<Real>(members, &Member<Real>::reach);
  std::array<BoxGrid<Real>, kLevels> levels;
  for (int level = 0; level < kLevels; ++level) levels[level] = grid_at(level, origin, usual);
  for (Member<Real>& member : members) {
    const Xyz<Real>& reach = member.reach;
    const Real ratio = std::max({reach[0] / usual[0], reach[1] / usual[1], reach[2] / usual[2]});
    // The median's level takes from a quarter of its size to four times that.
    const int bits = std::ilogb(std::clamp<Real>(ratio, 0x1p-60, 0x1p60)) + kLevelBits / 2;
    int level =
        std::clamp(kMedianLevel + static_cast<int>(floor_div(bits, kLevelBits)), 0, kLevels - 1);
    if (count <= kMaxUnindexedBoxes) level = kLevels - 1;
    // Far from the origin, rounding can stretch a box over more cells.
    while (Cells(levels[level], member).count() > kMaxCellsPerBox) ++level;
    member.level = level;
  }
  const auto by_level = [](const Member<Real>& a, const Member<Real>& b) {
    return std::pair(a.level, a.box) < std::pair(b.level, b.box);
  };
  if (!std::ranges::is_sorted(members, by_level)) std::ranges::sort(members, by_level);

  auto* const grids = scratch.take<BoxGrid<Real>>(members.back().level - members[0].level + 1);
  size_t used = 0;
  for (auto first = members.begin(), end = first; first != members.end(); first = end) {
    while (end != members.end() && end->level == first->level) ++end;
    fill_buckets<Real>(grids[used++] = levels[first->level], {first, end}, scratch);
  }
  return {grids, used};
}

template std::span<const BoxGrid<float>> grids_of(std::span<const BoxFrame<float>>, Scratch&);
template std::span<const BoxGrid<double>> grids_of(std::span<const BoxFrame<double>>, Scratch&);

}  // namespace foveal::cpu
