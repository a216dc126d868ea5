// Upper bounds on a rotated box's overlap with the boxes of a group, or with one box.
//
// Two footprints share at most:
// - the product of their overlaps along two perpendicular axes;
// - the parallelogram in which a strip that contains one crosses a strip that contains the other.
// High thresholds also need bounds that are tight for nearly equal boxes:
// - half of the second's area, plus half of what the first shares with its own reflection through
//   the second's centre, since the second overlaps both alike;
// - the first's area, less the two corners that the second's strip would cut off even if their
//   centres were the same.
//
// Kept boxes must be those of the exact test, so the bounds also cover its rounding errors and
// their own. Both move an edge by a few epsilons of the lengths involved, so the box grows by that.

#if defined(FOVEAL_ROTATED_PROBE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_ROTATED_PROBE_INL_H
#undef FOVEAL_ROTATED_PROBE_INL_H
#else
#define FOVEAL_ROTATED_PROBE_INL_H
#endif

#include "backends/cpu/nms/rotated_groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// A kept box, which looks for the boxes that it may suppress.
template <class T>
class RotatedProbe {
  using D = BlockTag<T>;
  using V = hn::Vec<D>;
  using Limits = std::numeric_limits<T>;
  /// The share of a length by which rounding can move an edge: twice the sum of the worst cases.
  static constexpr T kSlack = 16 * Limits::epsilon();

 public:
  RotatedProbe(const BasicRotatedBox<T>& box, const RotatedOverlap<T>& test, bool is_flat)
      : box_(box),
        threshold_(test.threshold * (1 - 8 * kSlack)),
        is_iou_(test.overlap == Overlap::Iou),
        is_flat_(is_flat) {}

  /// A bit for each of the first `count` groups in which it may suppress a box, and some beyond.
  HWY_INLINE uint64_t reachable(const RotatedBounds<T>& groups, int count) const {
    const D d;
    uint64_t bits = 0;
    for (int i = 0; i < count; i += kLanes<D>) {
      const auto at = [&](const auto& field) HWY_ATTR { return Load(d, field.data() + i); };
      const Pair frame{at(groups.cosine), at(groups.sine)};
      const Pair offset =
          seen_from(frame, {Sub(all(box_.x), at(groups.x)), Sub(all(box_.y), at(groups.y))});
      // The box in each group's frame, and the middle of the hull in the box's.
      const Pair centre{Sub(offset.x, at(groups.hull_middle[0])),
                        Sub(offset.y, at(groups.hull_middle[1]))};
      const Pair direction = seen_from(frame, {all(box_.cosine), all(box_.sine)});
      const Pair middle = magnitudes(seen_from(direction, centre));
      const Pair turn = magnitudes(direction);
      const Pair distance = magnitudes(centre);

      const Pair radius{at(groups.radius_along), at(groups.radius_across)};
      const Pair reach{at(groups.reach_along), at(groups.reach_across)};
      const Pair hull{at(groups.hull_radius[0]), at(groups.hull_radius[1])};
      const V slack = slack_for(
          Add(Add(distance.x, distance.y), Add(Add(radius.x, radius.y), Add(reach.x, reach.y))));
      const Pair own = grown_by(slack);
      const Pair in_group = overlaps(turned(own, turn), hull, distance, reach);
      const Pair in_box = overlaps(own, turned(hull, turn), middle, own);
      const auto is_apart = Or(is_negative(in_group), is_negative(in_box));
      if (AllTrue(d, is_apart)) continue;

      const Pair size{at(groups.max_length), at(groups.max_breadth)};
      V common = Min(Mul(in_group.x, in_group.y), Mul(in_box.x, in_box.y));
      if (is_high()) {
        const Pair spread = turned(radius, turn);
        const Pair centres = magnitudes(seen_from(
            direction, {Sub(offset.x, at(groups.along)), Sub(offset.y, at(groups.across))}));
        const Pair nearest{Sub(centres.x, spread.x), Sub(centres.y, spread.y)};
        common = Min(common, Min(in_reflection(own, size, nearest),
                                 in_parallel(own, size, turn, at(groups.turn))));
      }
      common =
          rounded_up(Min(common, in_crossing(size, Sub(turn.y, at(groups.turn)))), slack, size);
      const V rise = Max(Sub(at(groups.min_z), all(box_.z)), Sub(all(box_.z), at(groups.max_z)));
      const V depth = is_flat_ ? all(1) : common_depth(rise, at(groups.max_depth));
      bits |= bits_of(d, Not(Or(is_apart, falls_short(common, depth, at(groups.min_volume))))) << i;
    }
    return bits;
  }

  /// A bit for each of the first `count` boxes that it may suppress, and some beyond.
  HWY_INLINE uint64_t reachable(RotatedPlanes<T> boxes, int count) const {
    const D d;
    const Pair frame{all(box_.cosine), all(box_.sine)};
    uint64_t bits = 0;
    for (int i = 0; i < count; i += kLanes<D>) {
      const auto at = [&](int which) HWY_ATTR { return LoadU(d, boxes.plane(which) + i); };
      const Pair distance =
          magnitudes(seen_from(frame, {Sub(at(kX), all(box_.x)), Sub(at(kY), all(box_.y))}));
      const V scale = Div(all(2), MulAdd(at(kTilt), at(kTilt), all(1)));
      const Pair turn = magnitudes(seen_from(frame, {Sub(scale, all(1)), Mul(scale, at(kTilt))}));
      const Pair size{at(kLength), at(kBreadth)};
      const V slack = slack_for(Add(Add(distance.x, distance.y), size.x));
      const Pair own = grown_by(slack);
      const Pair in_box = overlaps(own, turned(size, turn), distance, own);

      V common = Min(Mul(in_box.x, in_box.y), in_crossing(size, Sub(turn.y, all(kSlack))));
      if (is_high()) common = Min(common, in_reflection(own, size, distance));
      common = rounded_up(common, slack, size);
      const V area = area_of(size);
      const auto is_short =
          is_flat_ ? falls_short(common, all(1), area)
                   : falls_short(common, common_depth(Abs(Sub(at(kZ), all(box_.z))), at(kDepth)),
                                 Mul(area, at(kDepth)));
      bits |= bits_of(d, Not(Or(is_negative(in_box), is_short))) << i;
    }
    return bits;
  }

 private:
  struct Pair {
    V x;
    V y;
  };

  static HWY_INLINE V all(T value) { return Set(D(), value); }
  static HWY_INLINE V area_of(Pair size) { return Mul(all(4), Mul(size.x, size.y)); }
  static HWY_INLINE Pair magnitudes(Pair v) { return {Abs(v.x), Abs(v.y)}; }
  static HWY_INLINE hn::Mask<D> is_negative(Pair v) { return Or(Lt(v.x, all(0)), Lt(v.y, all(0))); }

  /// A vector in the frame whose x axis is `axis`.
  static HWY_INLINE Pair seen_from(Pair axis, Pair v) {
    return {MulAdd(v.x, axis.x, Mul(v.y, axis.y)), MulSub(v.y, axis.x, Mul(v.x, axis.y))};
  }

  /// The half sides of a turned rectangle's bounds.
  static HWY_INLINE Pair turned(Pair size, Pair turn) {
    return {MulAdd(size.x, turn.x, Mul(size.y, turn.y)),
            MulAdd(size.x, turn.y, Mul(size.y, turn.x))};
  }

  /// Along each axis, the overlap of half side `a` with half side `b`, or a part of it of `part`.
  static HWY_INLINE Pair overlaps(Pair a, Pair b, Pair distance, Pair part) {
    const Pair most{Min(a.x, part.x), Min(a.y, part.y)};
    return {Min(Sub(Add(a.x, b.x), distance.x), Add(most.x, most.x)),
            Min(Sub(Add(a.y, b.y), distance.y), Add(most.y, most.y))};
  }

  HWY_INLINE V slack_for(V lengths) const {
    return Mul(all(kSlack), Add(lengths, all(box_.length)));
  }
  HWY_INLINE Pair grown_by(V slack) const {
    return {Add(all(box_.length), slack), Add(all(box_.breadth), slack)};
  }

  /// Whether the bounds for nearly equal boxes can rule out anything that the others cannot.
  bool is_high() const { return threshold_ > T{0.5}; }

  HWY_INLINE V in_crossing(Pair size, V sine) const {
    return Div(MulAdd(all(4 * box_.breadth), size.y, all(Limits::min())), Max(sine, all(0)));
  }

  static HWY_INLINE V in_reflection(Pair own, Pair size, Pair distance) {
    const V x = Sub(own.x, Min(Max(distance.x, all(0)), own.x));
    const V y = Sub(own.y, Min(Max(distance.y, all(0)), own.y));
    return MulAdd(Add(x, x), y, Mul(all(0.5), area_of(size)));
  }

  /// The smaller of the parallelogram of nearly parallel boxes, and what cut corners leave. They
  /// are turned by `turn`, give or take an angle of `spread`.
  static HWY_INLINE V in_parallel(Pair own, Pair size, Pair turn, V spread) {
    const V max_sine = Add(turn.y, spread);
    const V min_cosine = NegMulAdd(max_sine, spread, turn.x);
    const V height = MulAdd(own.x, Sub(turn.y, spread), Mul(own.y, min_cosine));
    const V excess = Max(Sub(height, size.y), all(0));
    const V corners = Mul(Min(Div(excess, max_sine), own.x), Min(excess, own.y));
    const V strips = Add(area_of({Min(own.x, size.x), Min(own.y, size.y)}), all(Limits::min()));
    return Min(Sub(area_of(own), corners), Div(strips, Max(min_cosine, all(0))));
  }

  /// Adds the area that the exact test's errors can sweep, and what underflow can lose.
  HWY_INLINE V rounded_up(V common, V slack, Pair size) const {
    const V error = MulAdd(Mul(all(4), slack), Min(size.y, all(box_.breadth)), all(Limits::min()));
    return Add(Min(common, Min(area_of(size), all(box_.area))), error);
  }

  /// It rounds as the exact test does.
  HWY_INLINE V common_depth(V rise, V depth) const {
    return Min(Sub(Add(all(box_.depth / 2), Mul(all(0.5), depth)), rise),
               Min(depth, all(box_.depth)));
  }

  HWY_INLINE hn::Mask<D> falls_short(V area, V depth, V volume) const {
    const V common = MulAdd(area, depth, all(Limits::min()));
    const V own = all(box_.area * box_.depth);
    const V whole = is_iou_ ? Add(own, Max(Sub(volume, common), all(0))) : Min(own, volume);
    return Or(Le(depth, all(0)), Lt(common, Mul(all(threshold_), whole)));
  }

  BasicRotatedBox<T> box_;
  T threshold_;
  bool is_iou_;
  bool is_flat_;
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
