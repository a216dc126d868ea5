// Moving the chosen lanes of a vector to its front.

#if defined(FOVEAL_COMPRESS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_COMPRESS_INL_H
#undef FOVEAL_COMPRESS_INL_H
#else
#define FOVEAL_COMPRESS_INL_H
#endif

#include <array>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// For each mask, the indices of its set bits.
template <int kCount>
alignas(kCacheLine) inline constexpr auto kChosenLanes = [] {
  std::array<int32_t, kCount << kCount> lanes{};
  for (int mask = 0; mask < 1 << kCount; ++mask) {
    for (int lane = 0, place = mask * kCount; lane < kCount; ++lane) {
      if ((mask >> lane & 1) != 0) lanes[place++] = lane;
    }
  }
  return lanes;
}();

/// For 32-bit lanes. Those after the chosen ones hold anything.
template <class D>
HWY_INLINE hn::Vec<D> compress(D d, hn::Vec<D> value, hn::Mask<D> chosen) {
  if constexpr (kLanes<D> == 1 || kLanes<D> >= 16) {
    return Compress(value, chosen);
  } else {
    // Highway 1.0.3 has such a table too, but GCC copies that one to the stack on every use.
    const int32_t* const lanes = kChosenLanes<kLanes<D>>.data() + bits_of(d, chosen) * kLanes<D>;
    return TableLookupLanes(value, SetTableIndices(d, lanes));
  }
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
