// The one arithmetic step of RoIAlign, in both passes of both directions: a weighted sum of rows.

#if defined(FOVEAL_TAPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_TAPS_INL_H
#undef FOVEAL_TAPS_INL_H
#else
#define FOVEAL_TAPS_INL_H
#endif

#include "backends/cpu/roi/plan.h"
#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Kernels work on blocks of so many channels. A few channels get shallow blocks.
inline constexpr int64_t kShallow = 4;
inline constexpr int64_t kUsualDepth = 16;

template <class Weight, int64_t kDepth>
using BlendTag = hn::CappedTag<Weight, std::min(kDepth, kUsualDepth)>;

/// What lies between a box's two passes is cut to this size, to stay in the first-level cache.
inline constexpr int64_t kPassBytes = 20 << 10;

/// A few taps, with their rows and weights in registers.
template <class D, class T, int kCount>
struct FixedBlend {
  HWY_INLINE hn::Vec<D> operator()(int64_t offset, int64_t lanes = kLanes<D>) const {
    auto sum = Mul(weights[0], load_up_to(D(), rows[0] + offset, lanes));
#pragma GCC unroll 4
    for (int i = 1; i < kCount; ++i) {
      sum = MulAdd(weights[i], load_up_to(D(), rows[i] + offset, lanes), sum);
    }
    return sum;
  }

  hn::Vec<D> weights[kCount];
  const T* rows[kCount];
};

template <int kCount, class D, class T, class RowOf>
HWY_INLINE FixedBlend<D, T, kCount> fixed_blend(const Tap<Wide<T>>* taps, const RowOf& row_of) {
  FixedBlend<D, T, kCount> blend;
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) {
    blend.weights[i] = Set(D(), taps[i].weight);
    blend.rows[i] = row_of(taps[i].index);
  }
  return blend;
}

/// Calls walk(blend), where blend(offset[, lanes]) is the vector at `offset` of the sum over the
/// taps of weight * row_of(index). The branch on the number of taps is thus outside walk's loop.
template <class T, class D, class RowOf, class Walk>
HWY_INLINE void with_taps(D /*d*/, std::span<const Tap<Wide<T>>> taps, const RowOf& row_of,
                          const Walk& walk) {
  switch (taps.size()) {
    case 1:
      return walk(fixed_blend<1, D, T>(taps.data(), row_of));
    case 2:
      return walk(fixed_blend<2, D, T>(taps.data(), row_of));
    case 3:
      return walk(fixed_blend<3, D, T>(taps.data(), row_of));
    case 4:
      return walk(fixed_blend<4, D, T>(taps.data(), row_of));
    default:
      return walk([&](int64_t offset, int64_t lanes = kLanes<D>) HWY_ATTR {
        auto sum = Zero(D());
        for (const auto& tap : taps) {
          sum =
              MulAdd(Set(D(), tap.weight), load_up_to(D(), row_of(tap.index) + offset, lanes), sum);
        }
        return sum;
      });
  }
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
