// Groups of rotated boxes, for the nodes of a k-d tree, and how to split one.
//
// A group is described in its own frame, which is turned to the middle of its boxes' directions.
// There it has a range for each of seven coordinates: the centre along and across the frame, the
// direction, the length, the breadth, z and the depth. So thin boxes side by side have thin bounds
// at any angle, and boxes that cross or are stacked fall into different groups.

#if defined(FOVEAL_ROTATED_GROUPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_ROTATED_GROUPS_INL_H
#undef FOVEAL_ROTATED_GROUPS_INL_H
#else
#define FOVEAL_ROTATED_GROUPS_INL_H
#endif

#include <limits>

#include "backends/cpu/nms/kd_split-inl.h"
#include "backends/cpu/nms/overlap-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// In a group's frame, the first two are along it and across it. The tilt is the tangent of half
/// the angle, from -1 to 1. It gives the direction without a square root.
enum Coordinate { kX, kY, kTilt, kLength, kBreadth, kTag, kZ, kDepth, kCoordinates };

/// One plane per coordinate. Flat boxes lack the last two.
template <class T>
struct RotatedPlanes {
  using Tag = hwy::MakeUnsigned<T>;

  int planes() const { return is_flat ? kZ : kCoordinates; }
  T* plane(int which) const { return data + which * pitch; }
  Tag* tags() const { return reinterpret_cast<Tag*>(plane(kTag)); }
  RotatedPlanes from(int64_t first) const { return {data + first, pitch, is_flat}; }

  void set(int64_t i, const BasicRotatedBox<T>& box, Tag tag) const {
    plane(kX)[i] = box.x;
    plane(kY)[i] = box.y;
    plane(kTilt)[i] = box.sine / (box.cosine + std::copysign(T{1}, box.cosine));
    plane(kLength)[i] = box.length;
    plane(kBreadth)[i] = box.breadth;
    tags()[i] = tag;
    if (is_flat) return;
    plane(kZ)[i] = box.z;
    plane(kDepth)[i] = box.depth;
  }

  T* data;
  int64_t pitch;
  bool is_flat;
};

template <class T>
struct Range {
  T middle() const { return low / 2 + high / 2; }
  T radius() const { return high / 2 - low / 2; }

  T low;
  T high;
  T mean;
};

/// The range of `count` values, of which values(i) gives the vector at i.
template <class T, class Values>
HWY_INLINE Range<T> range_of(int64_t count, const Values& values) {
  using D = SplitTag<T>;
  const D d;
  // The last vector overlaps its neighbour, which only counts some values twice.
  const int64_t last = std::max<int64_t>(count - kLanes<D>, 0);
  auto low = values(last);
  if (count < kLanes<D>) low = IfThenElse(FirstN(d, count), low, Set(d, GetLane(low)));
  auto high = low;
  auto sum = low;
  for (int64_t i = 0; i < last; i += kLanes<D>) {
    const auto value = values(i);
    low = Min(low, value);
    high = Max(high, value);
    sum = Add(sum, value);
  }
  return {GetLane(MinOfLanes(d, low)), GetLane(MaxOfLanes(d, high)),
          GetLane(SumOfLanes(d, sum)) / static_cast<T>(round_up(count, kLanes<D>))};
}

template <class T>
struct RotatedGroup {
  using D = SplitTag<T>;

  /// Fits it to one or more boxes.
  HWY_NOINLINE void fit(RotatedPlanes<T> boxes, int64_t count) {
    for (const int which : {kTilt, kLength, kBreadth, kZ, kDepth}) {
      const T* const plane = boxes.plane(which < boxes.planes() ? which : 0);
      const T flat = which == kDepth ? 1 : 0;
      ranges[which] =
          which < boxes.planes()
              ? range_of<T>(count, [&](int64_t i) HWY_ATTR { return LoadU(D(), plane + i); })
              : Range<T>{flat, flat, flat};
    }
    const T tilt = ranges[kTilt].middle();
    const T least_tangent = std::min(ranges[kTilt].low * tilt, ranges[kTilt].high * tilt);
    x = boxes.plane(kX)[0];
    y = boxes.plane(kY)[0];
    cosine = (1 - tilt * tilt) / (1 + tilt * tilt);
    sine = 2 * tilt / (1 + tilt * tilt);
    // An angle is at most twice the tangent of its half.
    turn = 2 * ranges[kTilt].radius() / (1 + least_tangent) + 8 * std::numeric_limits<T>::epsilon();
    for (const int which : {kX, kY}) ranges[which] = range_of<T>(count, in_frame(boxes, which));
  }

  /// How far a box of this size can reach from its centre, along the frame and across it.
  T reach_along(T length, T breadth) const { return length + breadth * std::min<T>(turn, 0.5); }
  T reach_across(T length, T breadth) const {
    return std::min(breadth + length * turn, reach_along(length, breadth));
  }

  /// Copies its boxes as two parts, and returns the size of the first.
  HWY_NOINLINE int64_t split(RotatedPlanes<T> from, RotatedPlanes<T> to, int64_t count,
                             const RotatedOverlap<T>& test, Pivot rule) const {
    const int which = widest_coordinate(test);
    const Range<T>& cut = ranges[which];
    const bool takes_mean = rule == Pivot::Mean && cut.mean > cut.low && cut.mean <= cut.high;
    const auto pivot = Set(D(), takes_mean ? cut.mean : bisect(cut.low, cut.high));
    const auto centres = in_frame(from, which);
    const T* const plane = from.plane(which);
    return partition_planes(from.data, to.data, from.planes(), from.pitch, count,
                            [&](int64_t i) HWY_ATTR {
                              return Lt(which <= kY ? centres(i) : LoadU(D(), plane + i), pivot);
                            });
  }

  /// The frame. Its origin is a box's centre, so that offsets keep their precision anywhere.
  T x;
  T y;
  T cosine;
  T sine;
  T turn;  ///< No box is turned further from the frame, in radians.
  std::array<Range<T>, kCoordinates> ranges;

 private:
  /// The centres' kX or kY, as a function for range_of().
  HWY_INLINE auto in_frame(RotatedPlanes<T> boxes, int which) const {
    return [boxes, origin_x = x, origin_y = y, to_x = which == kX ? cosine : -sine,
            to_y = which == kX ? sine : cosine](int64_t i) HWY_ATTR {
      const D d;
      return MulAdd(Sub(LoadU(d, boxes.plane(kX) + i), Set(d, origin_x)), Set(d, to_x),
                    Mul(Sub(LoadU(d, boxes.plane(kY) + i), Set(d, origin_y)), Set(d, to_y)));
    };
  }

  /// The coordinate that spreads the most, in units of the difference that parts two boxes.
  int widest_coordinate(const RotatedOverlap<T>& test) const {
    // See Unit, in kd_split-inl.h.
    const auto unit = test.overlap == Overlap::Iou ? &Range<T>::mean : &Range<T>::low;
    const T length = ranges[kLength].*unit;
    const T breadth = ranges[kBreadth].*unit;
    const T depth = ranges[kDepth].*unit;
    // Boxes that cross at an angle overlap by at most about 1 / (2 * swing). Even where that is
    // above the threshold, their directions are worth parting once their centres no longer are.
    const T swing = 2 * ranges[kTilt].radius() * (length - breadth) / breadth;
    std::array<T, kCoordinates> spreads{};
    spreads[kX] = ranges[kX].radius() / reach_along(length, breadth);
    spreads[kY] = ranges[kY].radius() / reach_across(length, breadth);
    spreads[kTilt] = std::max(test.threshold * swing, std::min<T>(swing, 1));
    spreads[kLength] = ranges[kLength].radius() / length;
    spreads[kBreadth] = ranges[kBreadth].radius() / breadth;
    spreads[kZ] = 2 * ranges[kZ].radius() / depth;
    spreads[kDepth] = ranges[kDepth].radius() / depth;
    return static_cast<int>(std::ranges::max_element(spreads) - spreads.begin());
  }
};

/// Its middle and half sides are along and across a frame, whose origin is (x, y).
template <class T>
struct Rectangle {
  T x, y, cosine, sine;
  std::array<T, 2> middle, radius;
};

/// Sixteen groups, with one array per field.
template <class T>
struct alignas(kCacheLine) RotatedBounds {
  using Field = std::array<T, kBlockSize>;

  void set(int i, const RotatedGroup<T>& group) {
    const auto& ranges = group.ranges;
    x[i] = group.x;
    y[i] = group.y;
    cosine[i] = group.cosine;
    sine[i] = group.sine;
    turn[i] = group.turn;
    along[i] = ranges[kX].middle();
    across[i] = ranges[kY].middle();
    radius_along[i] = ranges[kX].radius();
    radius_across[i] = ranges[kY].radius();
    reach_along[i] = group.reach_along(ranges[kLength].high, ranges[kBreadth].high);
    reach_across[i] = group.reach_across(ranges[kLength].high, ranges[kBreadth].high);
    max_breadth[i] = ranges[kBreadth].high;
    max_length[i] = ranges[kLength].high;
    min_volume[i] = 4 * (ranges[kLength].low * ranges[kBreadth].low) * ranges[kDepth].low;
    min_z[i] = ranges[kZ].low;
    max_z[i] = ranges[kZ].high;
    max_depth[i] = ranges[kDepth].high;
    hull_middle[0][i] = along[i];
    hull_middle[1][i] = across[i];
    hull_radius[0][i] = radius_along[i] + reach_along[i];
    hull_radius[1][i] = radius_across[i] + reach_across[i];
  }

  Rectangle<T> hull(int i) const {
    return {x[i],
            y[i],
            cosine[i],
            sine[i],
            {hull_middle[0][i], hull_middle[1][i]},
            {hull_radius[0][i], hull_radius[1][i]}};
  }

  /// Shrinks a group's hull to the rectangles part(k), for the one or more bits k of `parts`.
  template <class Part>
  HWY_INLINE void shrink_hull(int i, uint64_t parts, const Part& part) {
    using Limits = std::numeric_limits<T>;
    std::array<Range<T>, 2> ends;
    ends.fill({Limits::infinity(), -Limits::infinity(), 0});
    for (; parts != 0; parts &= parts - 1) {
      const Rectangle<T> inner = part(std::countr_zero(parts));
      const auto [along_it, across_it] = inner.middle;
      const T dx = (inner.x - x[i]) + (along_it * inner.cosine - across_it * inner.sine);
      const T dy = (inner.y - y[i]) + (along_it * inner.sine + across_it * inner.cosine);
      const std::array middle{dx * cosine[i] + dy * sine[i], dy * cosine[i] - dx * sine[i]};
      const T parallel = std::abs(inner.cosine * cosine[i] + inner.sine * sine[i]);
      const T crossed = std::abs(inner.sine * cosine[i] - inner.cosine * sine[i]);
      // Rounding errors would otherwise add up over the levels of the tree.
      const T slack = 8 * Limits::epsilon() *
                      (std::abs(dx) + std::abs(dy) + std::abs(along_it) + std::abs(across_it) +
                       inner.radius[0] + inner.radius[1]);
      for (const int axis : {0, 1}) {
        const T radius = inner.radius[axis] * parallel + inner.radius[1 - axis] * crossed + slack;
        ends[axis].low = std::min(ends[axis].low, middle[axis] - radius);
        ends[axis].high = std::max(ends[axis].high, middle[axis] + radius);
      }
    }
    for (const int axis : {0, 1}) {
      if (!(ends[axis].radius() < hull_radius[axis][i])) continue;
      hull_middle[axis][i] = ends[axis].middle();
      hull_radius[axis][i] = ends[axis].radius();
    }
  }

  Field x, y, cosine, sine, turn;
  std::array<Field, 2> hull_middle, hull_radius;     ///< The rectangle that holds the boxes left.
  Field along, across, radius_along, radius_across;  ///< The rectangle that holds the centres.
  Field reach_along, reach_across, max_length, max_breadth, min_volume, min_z, max_z, max_depth;
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
