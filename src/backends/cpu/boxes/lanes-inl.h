// The box arithmetic of src/math on vectors, with one box per lane and the same rounding.

#if defined(FOVEAL_BOX_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_BOX_LANES_INL_H
#undef FOVEAL_BOX_LANES_INL_H
#else
#define FOVEAL_BOX_LANES_INL_H
#endif

#include <array>

#include "backends/cpu/simd-inl.h"
#include "math/box.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// One axis of a vector of boxes in any format: fields 0 and 2, or 1 and 3.
template <class D>
struct Axis {
  hn::Vec<D> first;
  hn::Vec<D> second;
};

template <class D>
HWY_INLINE std::array<Axis<D>, 2> load_axes(D d, const hn::TFromD<D>* boxes) {
  std::array<Axis<D>, 2> axes;
  LoadInterleaved4(d, boxes, axes[0].first, axes[1].first, axes[0].second, axes[1].second);
  return axes;
}

template <class D>
HWY_INLINE Axis<D> converted(D d, BoxFormat from, BoxFormat to, Axis<D> box) {
  using enum BoxFormat;
  const auto [a, b] = box;
  const auto half = Set(d, 0.5);
  if (from == to) return box;
  if (from == Xyxy) return {to == Xywh ? a : Mul(Add(a, b), half), Sub(b, a)};
  if (from == Xywh) {
    return to == Xyxy ? Axis<D>{a, Add(a, b)} : Axis<D>{Add(a, Mul(b, half)), b};
  }
  return {Sub(a, Mul(b, half)), to == Xyxy ? Add(a, Mul(b, half)) : b};
}

/// The corners of a vector of boxes. "Planar" boxes are an array of x1, then arrays of y1, x2 and
/// y2, each `pitch` elements after the one before.
template <class D>
struct BoxLanes {
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;

  static HWY_INLINE BoxLanes broadcast(const BasicBox<T>& box) {
    return {Set(D(), box.x1), Set(D(), box.y1), Set(D(), box.x2), Set(D(), box.y2)};
  }

  static HWY_INLINE BoxLanes load_interleaved(const T* boxes, BoxFormat format) {
    const auto axes = load_axes(D(), boxes);
    const Axis<D> x = converted(D(), format, BoxFormat::Xyxy, axes[0]);
    const Axis<D> y = converted(D(), format, BoxFormat::Xyxy, axes[1]);
    return {x.first, y.first, x.second, y.second};
  }

  static HWY_INLINE BoxLanes load_planar(const T* planes, int64_t pitch) {
    return {LoadU(D(), planes), LoadU(D(), planes + pitch), LoadU(D(), planes + 2 * pitch),
            LoadU(D(), planes + 3 * pitch)};
  }

  HWY_INLINE void store_planar(T* planes, int64_t pitch) const {
    StoreU(x1, D(), planes);
    StoreU(y1, D(), planes + pitch);
    StoreU(x2, D(), planes + 2 * pitch);
    StoreU(y2, D(), planes + 3 * pitch);
  }

  HWY_INLINE V area() const { return Mul(Sub(x2, x1), Sub(y2, y1)); }

  HWY_INLINE hn::Mask<D> is_finite() const {
    return And(And(IsFinite(x1), IsFinite(x2)), And(IsFinite(y1), IsFinite(y2)));
  }

  V x1;
  V y1;
  V x2;
  V y2;
};

template <class T>
HWY_INLINE BasicBox<T> load_planar_box(const T* planes, int64_t pitch) {
  return {planes[0], planes[pitch], planes[2 * pitch], planes[3 * pitch]};
}

/// Only the width is clamped at zero, which saves an instruction: where the boxes are apart, the
/// area is zero or negative, and so is an IoU computed from it.
template <class D>
struct Intersection {
  HWY_INLINE hn::Vec<D> area() const { return Mul(width, height); }

  hn::Vec<D> width;
  hn::Vec<D> height;
};

template <class D>
HWY_INLINE Intersection<D> intersect(const BoxLanes<D>& a, const BoxLanes<D>& b) {
  return {Max(Sub(Min(a.x2, b.x2), Max(a.x1, b.x1)), Zero(D())),
          Sub(Min(a.y2, b.y2), Max(a.y1, b.y1))};
}

template <class V>
HWY_INLINE V iou_of_areas(V intersection, V area_a, V area_b) {
  return Div(intersection, Sub(Add(area_a, area_b), intersection));
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
