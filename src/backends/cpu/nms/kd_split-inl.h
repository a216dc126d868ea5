// One split of a k-d tree whose points are boxes, (x1, y1, x2, y2).
//
// Boxes with a high IoU have nearby corners, measured in widths along x and in heights along y. So
// the split cuts the coordinate with the largest spread in those units. That rule is scale-free:
// it separates outliers from a scene, huge boxes from tiny ones, and wide ones from tall ones.

#if defined(FOVEAL_KD_SPLIT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_KD_SPLIT_INL_H
#undef FOVEAL_KD_SPLIT_INL_H
#else
#define FOVEAL_KD_SPLIT_INL_H
#endif

#include <array>

#include "backends/cpu/simd-inl.h"
#include "core/arithmetic.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Where a split cuts its coordinate.
enum class Pivot {
  Mean,  ///< Nearly balanced, and in the gap if there are two clusters.
  /// Halfway through the floats that lie in the range. That can happen only as often as the four
  /// coordinates have bits, however they are spread.
  Bisection,
};

/// The boxes that go first have this coordinate below the pivot.
template <class T>
struct Split {
  int coordinate;
  T pivot;
};

/// A float in (low, high], unless the two are equal.
template <class T>
T bisect(T low, T high) {
  if (low < 0 && high >= 0) return 0;
  // Floats of one sign are ordered like their bits.
  using Bits = hwy::UnsignedFromSize<sizeof(T)>;
  const Bits sum = std::bit_cast<Bits>(std::abs(low)) + std::bit_cast<Bits>(std::abs(high));
  return low < 0 ? -std::bit_cast<T>(sum / 2) : std::bit_cast<T>((sum + 1) / 2);
}

/// Planar boxes, with a fifth plane that holds a tag for each.
template <class T>
struct TaggedBoxes {
  static constexpr int kPlanes = 5;
  using Tag = hwy::MakeUnsigned<T>;

  T* plane(int which) const { return data + which * pitch; }
  Tag* tags() const { return reinterpret_cast<Tag*>(plane(4)); }
  TaggedBoxes from(int64_t first) const { return {data + first, pitch}; }

  T* data;
  int64_t pitch;
};

template <class T>
using SplitTag = hn::CappedTag<T, 8>;

/// Along one axis, the coordinate with the larger spread.
template <class T>
struct AxisSpread {
  int coordinate;
  T low;
  T high;
  T mean;
  T mean_side;
};

template <class T>
HWY_INLINE AxisSpread<T> spread_along(int axis, TaggedBoxes<T> boxes, int64_t count) {
  using D = SplitTag<T>;
  const D d;
  const T* const starts = boxes.plane(axis);
  const T* const ends = boxes.plane(axis + 2);
  // The last vector overlaps its neighbour, which only counts some boxes twice.
  const int64_t last = count - kLanes<D>;
  auto min_start = LoadU(d, starts + last);
  auto max_start = min_start;
  auto min_end = LoadU(d, ends + last);
  auto max_end = min_end;
  auto sides = Sub(min_end, min_start);
  // A sum of offsets keeps its precision far from the origin.
  const auto origin = Set(d, starts[0]);
  auto offsets = Sub(min_start, origin);
  for (int64_t i = 0; i < last; i += kLanes<D>) {
    const auto start = LoadU(d, starts + i);
    const auto end = LoadU(d, ends + i);
    min_start = Min(min_start, start);
    max_start = Max(max_start, start);
    min_end = Min(min_end, end);
    max_end = Max(max_end, end);
    sides = Add(sides, Sub(end, start));
    offsets = Add(offsets, Sub(start, origin));
  }
  const T weight = 1 / static_cast<T>(round_up(count, kLanes<D>));
  const T side = GetLane(SumOfLanes(d, sides)) * weight;
  const T mean = GetLane(SumOfLanes(d, offsets)) * weight + starts[0];
  const std::array<AxisSpread<T>, 2> both{
      {{axis, GetLane(MinOfLanes(d, min_start)), GetLane(MaxOfLanes(d, max_start)), mean, side},
       {axis + 2, GetLane(MinOfLanes(d, min_end)), GetLane(MaxOfLanes(d, max_end)), mean + side,
        side}}};
  return both[both[1].high - both[1].low > both[0].high - both[0].low ? 1 : 0];
}

template <class T>
HWY_INLINE Split<T> choose_split(TaggedBoxes<T> boxes, int64_t count, Pivot rule) {
  const std::array axes{spread_along(0, boxes, count), spread_along(1, boxes, count)};
  const auto& [x, y] = axes;
  const bool cuts_y = (y.high - y.low) / y.mean_side > (x.high - x.low) / x.mean_side;
  const AxisSpread<T>& cut = axes[cuts_y || x.low == x.high ? 1 : 0];
  const bool takes_mean = rule == Pivot::Mean && cut.mean > cut.low && cut.mean <= cut.high;
  return {cut.coordinate, takes_mean ? cut.mean : bisect(cut.low, cut.high)};
}

/// Copies at least sixteen finite boxes as two parts, neither empty. Returns the size of the first.
template <class T>
HWY_INLINE int64_t kd_split(TaggedBoxes<T> from, TaggedBoxes<T> to, int64_t count, Pivot rule) {
  using D = SplitTag<T>;
  constexpr int64_t kStep = kLanes<D>;
  const D d;
  const Split<T> split = choose_split(from, count, rule);
  const T* const keys = from.plane(split.coordinate);
  const auto below = [&](int64_t i) HWY_ATTR {
    return bits_of(d, Lt(LoadU(d, keys + i), Set(d, split.pivot)));
  };
  // The parts grow from both ends. Each store is a whole vector, whose unused lanes fall in the gap
  // between them. The remainder goes first, so that the last vector exactly fills that gap.
  int64_t left = 0;
  int64_t right = count;
  const auto distribute = [&](int64_t i, uint64_t to_left, uint64_t not_to_right) HWY_ATTR {
    const auto left_order = partition_order(d, to_left);
    const auto right_order = partition_order(d, not_to_right);
    for (int plane = 0; plane < TaggedBoxes<T>::kPlanes; ++plane) {
      const auto values = LoadU(d, from.plane(plane) + i);
      StoreU(TableLookupLanes(values, left_order), d, to.plane(plane) + left);
      StoreU(TableLookupLanes(values, right_order), d, to.plane(plane) + right - kStep);
    }
    left += std::popcount(to_left);
    right -= kStep - std::popcount(not_to_right);
  };
  const int64_t remainder = count % kStep;
  const uint64_t beyond = (uint64_t{1} << kStep) - (uint64_t{1} << remainder);
  distribute(0, below(0) & ~beyond, below(0) | beyond);
  for (int64_t i = remainder; i < count; i += kStep) {
    const uint64_t is_below = below(i);
    distribute(i, is_below, is_below);
  }
  // No pivot separates boxes that are equal, or that seem so where subnormals are flushed to zero.
  return left > 0 && left < count ? left : count / 2;
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
