// What the `cpu` backend needs of an overlap test, beyond shared/nms/overlap.h. Its vector code
// sees only the shapes' upright bounds, with which it rules out most pairs.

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

/// In each lane, how the bounds of a group of shapes could at best overlap those of another shape.
/// No member has a larger `intersection`, nor a larger ratio of intersection to its own area.
template <class D>
struct BestCase {
  hn::Vec<D> intersection;
  hn::Vec<D> area;
  hn::Vec<D> min_area;  ///< No member's own area is less.
};

/// Shapes that are their own bounds, so that vectors can do their exact test too.
template <class Test>
inline constexpr bool kIsUpright = std::is_same_v<ShapeOf<Test>, BasicBox<FloatOf<Test>>>;

/// `may_exceed(better, best_case)` must be true in each lane in which `better` could suppress a
/// member of the group, rounding included. The tighter it is, the more tree nodes are skipped.
///
/// A test of upright boxes also has `exceeds_lanes(intersection, better's area, worse's area)`,
/// which agrees with `exceeds`, and is false if the intersection is negative or an area is NaN.
///
/// Any test may have a `SurvivorList`, a shortcut for few survivors: see suppress-inl.h.
template <class Test>
concept SimdOverlapTest = OverlapTest<Test> &&
    requires(Test test, ShapeOf<Test> shape, BestCase<BlockTag<FloatOf<Test>>> best) {
  test.may_exceed(shape, best);
} &&(!kIsUpright<Test> || requires(Test test, hn::Vec<BlockTag<FloatOf<Test>>> area) {
  test.exceeds_lanes(area, area, area);
});

/// Whether a shape with these bounds can suppress, or be suppressed.
template <class T>
HWY_INLINE bool can_overlap(const BasicBox<T>& box) {
  return box.x2 > box.x1 && box_area(box) > 0 && std::isfinite(box_area(box));
}

template <class D>
HWY_INLINE hn::Mask<D> can_overlap(const BoxLanes<D>& box) {
  return And(And(Gt(box.x2, box.x1), Gt(box.area(), Zero(D()))), IsFinite(box.area()));
}

/// The lanes of `others` that `shape` may suppress; for upright boxes, just those that it does.
/// `bounds` and `area` are the shape's, in every lane. A NaN area overlaps nothing.
template <class Test, class D>
HWY_INLINE hn::Mask<D> screen(const Test& test, const ShapeOf<Test>& shape,
                              const BoxLanes<D>& bounds, hn::Vec<D> area, const BoxLanes<D>& others,
                              hn::Vec<D> other_areas) {
  const Intersection<D> common = intersect(bounds, others);
  if constexpr (kIsUpright<Test>) {
    return test.exceeds_lanes(common.area(), area, other_areas);
  } else {
    const auto intersects =
        AndNot(IsNaN(Add(area, other_areas)), Gt(Min(common.width, common.height), Zero(D())));
    return And(intersects,
               test.may_exceed(shape, BestCase<D>{common.area(), other_areas, Zero(D())}));
  }
}

/// screen() on `count` planar boxes, up to 64, as one bit per box. It reads whole vectors, so bits
/// from `count` on may be set.
template <class Test, class T>
HWY_INLINE uint64_t screen_planes(const Test& test, const ShapeOf<Test>& shape,
                                  const BasicBox<T>& bounds, const T* planes, int64_t pitch,
                                  int count) {
  using D = BlockTag<T>;
  const D d;
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; i += kLanes<D>) {
    const auto others = BoxLanes<D>::load_planar(planes + i, pitch);
    bits |= bits_of(d, screen(test, shape, BoxLanes<D>::broadcast(bounds), Set(d, box_area(bounds)),
                              others, others.area()))
            << i;
  }
  return bits;
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
