// Bounds on sixteen groups of boxes, and from them the greatest IoU that a box can have with each.
//
// Along one axis, a group's boxes overlap a given box by at most its overlap with their hull, and
// at most their longest side. They stick out of it by at least what their common part does, and
// are at least as long as their shortest side. The IoU of such a best case bounds the group's. It
// is exact for one box, so it prunes at any threshold, by place, by size and by shape alike.

#if defined(FOVEAL_BOX_BOUNDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_BOX_BOUNDS_INL_H
#undef FOVEAL_BOX_BOUNDS_INL_H
#else
#define FOVEAL_BOX_BOUNDS_INL_H
#endif

#include <limits>

#include "backends/cpu/nms/box_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

template <class T>
class alignas(64) GroupBounds {
  using D = BlockTag<T>;
  using V = hn::Vec<D>;
  using Limits = std::numeric_limits<T>;
  /// Each has its y after it.
  enum Field { kStart = 0, kEnd = 2, kSide = 4, kFields = 6 };

 public:
  /// The k of `reachable`. IoU > t means intersection > k * (sum of areas), with k = t / (1 + t).
  static T factor_for(T threshold) {
    // The bound and iou() round some twenty times each, by half an epsilon at most.
    const T lowered = threshold * (1 - 32 * Limits::epsilon());
    return lowered / (1 + lowered);
  }

  /// A bit for each group in which a box may have an IoU with `box` above the threshold.
  HWY_INLINE uint64_t reachable(const BasicBox<T>& box, T k) const {
    const D d;
    // The margin covers products that underflow.
    const V own_share = Set(d, k * box_area(box) - 8 * Limits::denorm_min());
    uint64_t bits = 0;
    for (int i = 0; i < kBlockSize; i += kLanes<D>) {
      const BestCase x = best_case(0, i, Set(d, box.x1), Set(d, box.x2));
      const BestCase y = best_case(1, i, Set(d, box.y1), Set(d, box.y2));
      const V area = Min(Mul(x.side, y.side), Set(d, Limits::max()));
      const auto is_enough = Ge(Mul(x.overlap, y.overlap), MulAdd(Set(d, k), area, own_share));
      bits |= bits_of(d, And(Gt(Min(x.overlap, y.overlap), Zero(d)), is_enough)) << i;
    }
    return box_area(box) > Limits::max() / 1024 ? bits & ~overflowing(box_area(box)) : bits;
  }

  /// Makes a group of those of a block's boxes that have a bit in `members`.
  HWY_INLINE void fit(int group, const T* block, int64_t pitch, uint64_t members) {
    const D d;
    for (int axis = 0; axis < 2; ++axis) {
      const auto start = [&](int i) HWY_ATTR { return LoadU(d, block + axis * pitch + i); };
      const auto end = [&](int i) HWY_ATTR { return LoadU(d, block + (axis + 2) * pitch + i); };
      const auto side = [&](int i) HWY_ATTR { return Sub(end(i), start(i)); };
      fit_field(kStart + axis, group, members, start, start);
      fit_field(kEnd + axis, group, members, end, end);
      fit_field(kSide + axis, group, members, side, side);
    }
  }

  /// Makes a group of those groups of `inner` that have a bit in `members`.
  HWY_INLINE void fit(int group, const GroupBounds& inner, uint64_t members) {
    const D d;
    for (int field = 0; field < kFields; ++field) {
      fit_field(
          field, group, members, [&](int i) HWY_ATTR { return Load(d, inner.min_[field] + i); },
          [&](int i) HWY_ATTR { return Load(d, inner.max_[field] + i); });
    }
  }

 private:
  struct BestCase {
    V overlap;
    V side;
  };

  /// The groups all of whose areas overflow when added to this one, which makes the IoU 0.
  HWY_NOINLINE uint64_t overflowing(T area) const {
    uint64_t bits = 0;
    for (int i = 0; i < kBlockSize; ++i)
      bits |= uint64_t{std::isinf(area + min_[kSide][i] * min_[kSide + 1][i])} << i;
    return bits;
  }

  HWY_INLINE BestCase best_case(int axis, int i, V start, V end) const {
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
    alignas(64) static constexpr Bits kBits[kBlockSize] = {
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
