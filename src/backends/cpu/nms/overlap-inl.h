// What the `cpu` backend needs of an overlap test of upright boxes, beyond shared/nms/overlap.h.

#if defined(FOVEAL_NMS_OVERLAP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_NMS_OVERLAP_INL_H
#undef FOVEAL_NMS_OVERLAP_INL_H
#else
#define FOVEAL_NMS_OVERLAP_INL_H
#endif

#include "backends/cpu/boxes/lanes-inl.h"
#include "backends/shared/nms/overlap.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Boxes that are tested in one step: a vector of float32 on AVX-512.
inline constexpr int kBlockSize = 16;

template <class T>
using BlockTag = hn::CappedTag<T, kBlockSize>;

/// In each lane, how a group of boxes could at best overlap another box.
/// No member has a larger `intersection`, nor a larger ratio of intersection to its own area.
template <class D>
struct BestCase {
  hn::Vec<D> intersection;
  hn::Vec<D> area;
  hn::Vec<D> min_area;  ///< No member's own area is less.
};

/// `may_exceed(better, best_case)` must be true in each lane in which `better` could suppress a
/// member of the group, rounding included. The tighter it is, the more tree nodes are skipped.
///
/// `exceeds_lanes(intersection, better's area, worse's area)` agrees with `exceeds`, and is false
/// if the intersection is negative or an area is NaN.
///
/// A pair that exceeds the threshold has an IoU above `min_iou()`.
///
/// `kSplitUnit` shapes the tree: see kd_split-inl.h.
///
/// Any test may have a `SurvivorList`, a shortcut for few survivors: see suppress-inl.h.
template <class Test>
concept SimdOverlapTest = OverlapTest<Test> &&
    requires(Test test, ShapeOf<Test> shape, BestCase<BlockTag<FloatOf<Test>>> best) {
  test.min_iou();
  test.may_exceed(shape, best);
  test.exceeds_lanes(best.area, best.area, best.area);
};

/// Whether a box can suppress, or be suppressed.
template <class T>
HWY_INLINE bool can_overlap(const BasicBox<T>& box) {
  return box.x2 > box.x1 && box_area(box) > 0 && std::isfinite(box_area(box));
}

template <class D>
HWY_INLINE hn::Mask<D> can_overlap(const BoxLanes<D>& box) {
  return And(And(Gt(box.x2, box.x1), Gt(box.area(), Zero(D()))), IsFinite(box.area()));
}

/// A bit for each of `count` planar boxes, up to 64, that `box` suppresses. It reads whole vectors,
/// so bits from `count` on may be set.
template <class Test, class T>
HWY_INLINE uint64_t suppressed_among(const Test& test, const BasicBox<T>& box, const T* planes,
                                     int64_t pitch, int count) {
  using D = BlockTag<T>;
  const D d;
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; i += kLanes<D>) {
    const auto others = BoxLanes<D>::load_planar(planes + i, pitch);
    const auto common = intersect(BoxLanes<D>::broadcast(box), others).area();
    bits |= bits_of(d, test.exceeds_lanes(common, Set(d, box_area(box)), others.area())) << i;
  }
  return bits;
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
