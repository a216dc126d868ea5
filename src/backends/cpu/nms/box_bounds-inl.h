// Bounds on sixteen groups of boxes, and from them the best case for a box's overlap with each.
//
// Along one axis, a group's boxes overlap a given box by at most its overlap with their hull, and
// by at most their longest side. They extend beyond it by at least as much as their common part
// does, and are at least as long as their shortest side. This best case is exact for a group of one
// box, so it prunes at any threshold: by position, by size and by aspect ratio.

#if defined(FOVEAL_BOX_BOUNDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_BOX_BOUNDS_INL_H
#undef FOVEAL_BOX_BOUNDS_INL_H
#else
#define FOVEAL_BOX_BOUNDS_INL_H
#endif

#include <limits>

#include "backends/cpu/nms/overlap-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

template <class T>
class alignas(kCacheLine) GroupBounds {
  using D = BlockTag<T>;
  using V = hn::Vec<D>;
  using Limits = std::numeric_limits<T>;
  /// Each is for x, and is followed by its counterpart for y.
  enum Field { kStart = 0, kEnd = 2, kSide = 4, kFields = 6 };

 public:
  /// A bit for each group of which `shape`, whose bounds are `box`, may suppress a member.
  template <class Test>
  HWY_INLINE uint64_t reachable(const Test& test, const ShapeOf<Test>& shape,
                                const BasicBox<T>& box) const {
    const D d;
    uint64_t bits = 0;
    for (int i = 0; i < kBlockSize; i += kLanes<D>) {
      const AxisCase x = best_case(0, i, Set(d, box.x1), Set(d, box.x2));
      const AxisCase y = best_case(1, i, Set(d, box.y1), Set(d, box.y2));
      const BestCase<D> best{Mul(x.overlap, y.overlap), Mul(x.side, y.side),
                             Mul(Load(d, min_[kSide] + i), Load(d, min_[kSide + 1] + i))};
      const auto intersects = Gt(Min(x.overlap, y.overlap), Zero(d));
      bits |= bits_of(d, And(intersects, test.may_exceed(shape, best))) << i;
    }
    return bits;
  }

  /// Fits a group to those planar boxes that have a bit in `members`.
  HWY_INLINE void fit(int group, const T* planes, int64_t pitch, uint64_t members) {
    const D d;
    for (int axis = 0; axis < 2; ++axis) {
      const auto start = [&](int i) HWY_ATTR { return LoadU(d, planes + axis * pitch + i); };
      const auto end = [&](int i) HWY_ATTR { return LoadU(d, planes + (axis + 2) * pitch + i); };
      const auto side = [&](int i) HWY_ATTR { return Sub(end(i), start(i)); };
      fit_field(kStart + axis, group, members, start, start);
      fit_field(kEnd + axis, group, members, end, end);
      fit_field(kSide + axis, group, members, side, side);
    }
  }

  /// Fits a group to those groups of `inner` that have a bit in `members`.
  HWY_INLINE void fit(int group, const GroupBounds& inner, uint64_t members) {
    const D d;
    for (int field = 0; field < kFields; ++field) {
      fit_field(
          field, group, members, [&](int i) HWY_ATTR { return Load(d, inner.min_[field] + i); },
          [&](int i) HWY_ATTR { return Load(d, inner.max_[field] + i); });
    }
  }

 private:
  struct AxisCase {
    V overlap;
    V side;
  };

  HWY_INLINE AxisCase best_case(int axis, int i, V start, V end) const {
    const D d;
    const auto min = [&](Field field) HWY_ATTR { return Load(d, min_[field + axis] + i); };
    const auto max = [&](Field field) HWY_ATTR { return Load(d, max_[field + axis] + i); };
    const V overlap = Min(Sub(Min(end, max(kEnd)), Max(start, min(kStart))), max(kSide));
    const V outside = Add(Max(Sub(start, max(kStart)), Zero(d)), Max(Sub(min(kEnd), end), Zero(d)));
    return {overlap, Max(Add(overlap, outside), min(kSide))};
  }

  template <class Lows, class Highs>
  HWY_INLINE void fit_field(int field, int group, uint64_t members, const Lows& lows,
                            const Highs& highs) {
    const D d;
    const hn::RebindToUnsigned<D> du;
    using Bits = hn::TFromD<decltype(du)>;
    alignas(kCacheLine) static constexpr Bits kBits[kBlockSize] = {
        0x1,   0x2,   0x4,   0x8,   0x10,   0x20,   0x40,   0x80,
        0x100, 0x200, 0x400, 0x800, 0x1000, 0x2000, 0x4000, 0x8000};
    V low = Set(d, Limits::infinity());
    V high = Set(d, -Limits::infinity());
    for (int i = 0; i < static_cast<int>(std::bit_width(members)); i += kLanes<D>) {
      const auto bits = Set(du, static_cast<Bits>(members >> i));
      const auto is_member = RebindMask(d, TestBit(bits, Load(du, kBits)));
      low = IfThenElse(is_member, Min(low, lows(i)), low);
      high = IfThenElse(is_member, Max(high, highs(i)), high);
    }
    min_[field][group] = GetLane(MinOfLanes(d, low));
    max_[field][group] = GetLane(MaxOfLanes(d, high));
  }

  T min_[kFields][kBlockSize];
  T max_[kFields][kBlockSize];
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
