// One split of a k-d tree whose points are boxes, (x1, y1, x2, y2).
//
// Boxes with a high IoU have nearby corners, measured in widths along x and in heights along y. So
// the split cuts the coordinate with the largest spread in those units. That rule is scale-free:
// it separates outliers from a scene, huge boxes from tiny ones, and wide ones from tall ones.
//
// A few long boxes among short ones would stretch every cell's bounds, though, and each search
// would cross them. So where the overlap that matters needs like sides, very unlike ones are parted
// first.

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

/// The side in whose units a spread is measured. Where the smaller box of a pair decides its
/// overlap, a few small boxes among long ones need cells that are short for them too.
enum class Unit { MeanSide, ShortestSide };

/// The boxes that go first have this coordinate below the pivot, or else their side along it.
template <class T>
struct Split {
  int coordinate;
  T pivot;
  bool is_by_side = false;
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

/// Along one axis, the coordinate with the larger spread, and the range of the sides.
template <class T>
struct AxisSpread {
  int coordinate;
  T low;
  T high;
  T mean;
  T unit;
  T shortest;
  T longest;
};

template <Unit kUnit, class T>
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
  auto min_side = sides;
  auto max_side = sides;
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
    min_side = Min(min_side, Sub(end, start));
    max_side = Max(max_side, Sub(end, start));
    offsets = Add(offsets, Sub(start, origin));
  }
  const T weight = 1 / static_cast<T>(round_up(count, kLanes<D>));
  const T side = GetLane(SumOfLanes(d, sides)) * weight;
  const T mean = GetLane(SumOfLanes(d, offsets)) * weight + starts[0];
  const T shortest = GetLane(MinOfLanes(d, min_side));
  const T longest = GetLane(MaxOfLanes(d, max_side));
  const T unit = kUnit == Unit::MeanSide ? side : shortest;
  const std::array<AxisSpread<T>, 2> both{
      {{axis, GetLane(MinOfLanes(d, min_start)), GetLane(MaxOfLanes(d, max_start)), mean, unit,
        shortest, longest},
       {axis + 2, GetLane(MinOfLanes(d, min_end)), GetLane(MaxOfLanes(d, max_end)), mean + side,
        unit, shortest, longest}}};
  return both[both[1].high - both[1].low > both[0].high - both[0].low ? 1 : 0];
}

template <Unit kUnit, class T>
HWY_INLINE Split<T> choose_split(TaggedBoxes<T> boxes, int64_t count, Pivot rule, T min_iou) {
  const std::array axes{spread_along<kUnit>(0, boxes, count), spread_along<kUnit>(1, boxes, count)};
  const auto& [x, y] = axes;
  if (rule == Pivot::Mean && min_iou > 0) {
    // Sides that can match differ by a factor below 1 / min_iou, so a search enters few parts that
    // each span its square. Boxes that are smaller than the cell of a leaf stretch nothing.
    constexpr T kBoxesPerLeaf = 64;
    const int axis = y.longest / y.shortest > x.longest / x.shortest ? 1 : 0;
    const AxisSpread<T>& widest = axes[axis];
    const T share = x.longest / (x.high - x.low) * (y.longest / (y.high - y.low));
    if (widest.longest * min_iou * min_iou > 2 * widest.shortest &&
        static_cast<T>(count) * share > kBoxesPerLeaf)
      return {axis, bisect(widest.shortest, widest.longest), true};
  }
  const bool cuts_y = (y.high - y.low) / y.unit > (x.high - x.low) / x.unit;
  const AxisSpread<T>& cut = axes[cuts_y || x.low == x.high ? 1 : 0];
  const bool takes_mean = rule == Pivot::Mean && cut.mean > cut.low && cut.mean <= cut.high;
  return {cut.coordinate, takes_mean ? cut.mean : bisect(cut.low, cut.high)};
}

/// Copies `planes` arrays of at least sixteen values as two parts, neither empty. The first part
/// has the lanes that are set in goes_first(i), for the vector at i. Returns its size.
template <class T, class GoesFirst>
HWY_INLINE int64_t partition_planes(const T* from, T* to, int planes, int64_t pitch, int64_t count,
                                    const GoesFirst& goes_first) {
  using D = SplitTag<T>;
  constexpr int64_t kStep = kLanes<D>;
  const D d;
  const auto below = [&](int64_t i) HWY_ATTR { return bits_of(d, goes_first(i)); };
  // The parts grow from both ends. Each store is a whole vector, whose unused lanes fall in the gap
  // between them. The remainder goes first, so that the last vector exactly fills that gap.
  int64_t left = 0;
  int64_t right = count;
  const auto distribute = [&](int64_t i, uint64_t to_left, uint64_t not_to_right) HWY_ATTR {
    const auto left_order = partition_order(d, to_left);
    const auto right_order = partition_order(d, not_to_right);
    for (int plane = 0; plane < planes; ++plane) {
      const auto values = LoadU(d, from + plane * pitch + i);
      StoreU(TableLookupLanes(values, left_order), d, to + plane * pitch + left);
      StoreU(TableLookupLanes(values, right_order), d, to + plane * pitch + right - kStep);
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

/// partition_planes() of finite boxes. Only pairs with an IoU above `min_iou` will be looked for.
template <Unit kUnit = Unit::MeanSide, class T>
HWY_INLINE int64_t kd_split(TaggedBoxes<T> from, TaggedBoxes<T> to, int64_t count, Pivot rule,
                            T min_iou = 0) {
  const SplitTag<T> d;
  const Split<T> split = choose_split<kUnit>(from, count, rule, min_iou);
  const T* const keys = from.plane(split.coordinate);
  const auto goes_first = [&](int64_t i) HWY_ATTR {
    auto key = LoadU(d, keys + i);
    if (split.is_by_side) key = Sub(LoadU(d, keys + 2 * from.pitch + i), key);
    return Lt(key, Set(d, split.pivot));
  };
  return partition_planes(from.data, to.data, TaggedBoxes<T>::kPlanes, from.pitch, count,
                          goes_first);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
