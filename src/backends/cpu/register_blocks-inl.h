// Register blocks for products of matrices whose rows are padded to whole vectors.

#if defined(FOVEAL_REGISTER_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_REGISTER_BLOCKS_INL_H
#undef FOVEAL_REGISTER_BLOCKS_INL_H
#else
#define FOVEAL_REGISTER_BLOCKS_INL_H
#endif

#include "backends/cpu/simd-inl.h"

/// Before a loop over an array of vectors, which stays in registers only if it is unrolled.
#define FOVEAL_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

inline constexpr bool kHas32Registers = HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX3 : HWY_ARCH_ARM_A64;

/// Vector registers for the sums of a block of a matrix product: three quarters of all.
inline constexpr int kAccumulators = kHas32Registers ? 24 : 12;

/// Covers whole vectors of columns with blocks, the widest first. For each width of block, it calls
/// range(first column, end, vectors), with the number of vectors as a type.
template <class Real, class Range>
HWY_INLINE void for_column_ranges(int64_t first, int64_t end, const Range& range) {
  const auto cover = [&](auto vectors) HWY_ATTR {
    const int64_t stop = end - (end - first) % (decltype(vectors)::value * kLanes<Tag<Real>>);
    if (first < stop) range(first, stop, vectors);
    first = stop;
  };
  if constexpr (kHas32Registers) cover(std::integral_constant<int, 4>());
  cover(std::integral_constant<int, 2>());
  cover(std::integral_constant<int, 1>());
}

/// Prefetches kRows rows of a matrix, whose order the hardware prefetcher cannot predict.
template <int kRows, class T>
HWY_INLINE void prefetch_rows(const T* matrix, int64_t stride, int64_t length,
                              const int32_t* rows) {
  for (int64_t c = 0; c < length; c += kCacheLine / sizeof(T)) {
    FOVEAL_UNROLLED for (int i = 0; i < kRows; ++i) hwy::Prefetch(matrix + rows[i] * stride + c);
  }
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
