// Compress: moves the lanes that a mask selects to the front of a vector.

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

/// For each mask, the indices of its set bits, and then of the others.
template <class Index, int kCount>
alignas(kCacheLine) inline constexpr auto kPartitions = [] {
  std::array<Index, kCount << kCount> lanes{};
  for (int mask = 0, next = 0; mask < 1 << kCount; ++mask) {
    for (const int bit : {1, 0}) {
      for (int lane = 0; lane < kCount; ++lane) {
        if ((mask >> lane & 1) == bit) lanes[next++] = lane;
      }
    }
  }
  return lanes;
}();

/// Indices for TableLookupLanes: the lanes set in `chosen`, then the others. Up to eight lanes.
template <class D>
HWY_INLINE auto partition_order(D d, uint64_t chosen) {
  // Highway 1.0.3 has such a table too, but GCC copies that one to the stack on every use.
  const auto& table = kPartitions<hwy::MakeSigned<hn::TFromD<D>>, kLanes<D>>;
  return SetTableIndices(d, table.data() + chosen * kLanes<D>);
}

/// For 32-bit lanes. The lanes after the selected ones are unspecified.
template <class D>
HWY_INLINE hn::Vec<D> compress(D d, hn::Vec<D> value, hn::Mask<D> chosen) {
  if constexpr (kLanes<D> == 1 || kLanes<D> >= 16) {
    return Compress(value, chosen);
  } else {
    return TableLookupLanes(value, partition_order(d, bits_of(d, chosen)));
  }
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
