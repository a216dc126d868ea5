// Squared distances from one point to the boxes of a node, and to a block of points.

#if defined(FOVEAL_POINTS_DISTANCES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_POINTS_DISTANCES_INL_H
#undef FOVEAL_POINTS_DISTANCES_INL_H
#else
#define FOVEAL_POINTS_DISTANCES_INL_H
#endif

#include "backends/cpu/points/loops.h"
#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::points::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

template <class T>
using NodeTag = hn::CappedTag<T, kFanOut>;

/// kCount values as vectors.
template <class D, int kCount>
struct Vectors {
  static constexpr int kSize = kCount / kLanes<D>;
  hn::Vec<D> at[kSize];
};

/// To the boxes of the children from `lane` on.
template <class T>
HWY_INLINE auto box_distances(const Node<T>& node, int lane, const T* point) {
  const NodeTag<T> d;
  const auto along = [&](int axis) HWY_ATTR {
    const auto own = Set(d, point[axis]);
    const auto closest =
        Min(Max(own, Load(d, &node.low[axis][lane])), Load(d, &node.high[axis][lane]));
    return Mul(Sub(closest, own), Sub(closest, own));
  };
  return Add(Add(along(0), along(1)), along(2));
}

/// To the points from `position` on.
template <class T>
HWY_INLINE auto block_distances(const Planes<T>& planes, int64_t columns, int64_t position,
                                const T* point) {
  using D = Tag<T>;
  const D d;
  Vectors<D, kBlock> sums;
  const auto along = [&](int64_t column, int i) HWY_ATTR {
    const auto gap =
        Sub(LoadU(d, planes.column(column) + position + i * kLanes<D>), Set(d, point[column]));
    return Mul(gap, gap);
  };
  for (int i = 0; i < sums.kSize; ++i) sums.at[i] = Add(Add(along(0, i), along(1, i)), along(2, i));
  for (int64_t column = kAxes; column < columns; ++column) {
    for (int i = 0; i < sums.kSize; ++i) sums.at[i] = Add(sums.at[i], along(column, i));
  }
  return sums;
}

}  // namespace foveal::cpu::points::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
