// Matrices of features whose rows are padded to whole vectors.

#if defined(FOVEAL_SPARSE_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_SPARSE_ROWS_INL_H
#undef FOVEAL_SPARSE_ROWS_INL_H
#else
#define FOVEAL_SPARSE_ROWS_INL_H
#endif

#include "backends/cpu/simd-inl.h"
#include "core/arithmetic.h"

/// Before a loop over an array of vectors, which stays in registers only if the loop disappears.
#define FOVEAL_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

inline constexpr bool kHas32Registers = HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX3 : HWY_ARCH_ARM_A64;

/// The registers that a block of a matrix product can give to its sums.
inline constexpr int kAccumulators = kHas32Registers ? 24 : 12;

template <class Real>
constexpr int64_t padded_width(int64_t channels) {
  return round_up(channels, kLanes<Tag<Real>>);
}

/// The bytes that could be streamed while so many rows are multiplied by a matrix.
constexpr int64_t work_of_products(int64_t rows, int64_t depth, int64_t width) {
  return saturating_product(rows, (depth / 2 + 4) * width);
}

/// Covers a padded width with blocks, the widest first. Calls block(first column, vectors), with
/// the number of vectors as a type.
template <class Real, class Block>
HWY_INLINE void for_column_blocks(int64_t width, const Block& block) {
  int64_t column = 0;
  const auto cover = [&](auto vectors) HWY_ATTR {
    constexpr int64_t kColumns = decltype(vectors)::value * kLanes<Tag<Real>>;
    for (; column + kColumns <= width; column += kColumns) block(column, vectors);
  };
  if constexpr (kHas32Registers) cover(std::integral_constant<int, 4>());
  cover(std::integral_constant<int, 2>());
  cover(std::integral_constant<int, 1>());
}

/// Starts loading kRows rows of a matrix. The hardware cannot foresee which come next.
template <int kRows, class T>
HWY_INLINE void prefetch_rows(const T* matrix, int64_t stride, int64_t length,
                              const int32_t* rows) {
  for (int64_t c = 0; c < length; c += kCacheLine / sizeof(T)) {
    FOVEAL_UNROLLED for (int i = 0; i < kRows; ++i) hwy::Prefetch(matrix + rows[i] * stride + c);
  }
}

/// Rounds padded rows to the type of the dense `out`, and writes them from its row `first` on.
template <class Real>
HWY_NOINLINE void write_rows(const Real* padded, int64_t width, int64_t first, int64_t rows,
                             const View& out, bool streaming) {
  const int64_t channels = out.shape.back();
  visit_float(out.dtype, [&](auto tag) HWY_ATTR {
    using T = decltype(tag);
    if constexpr (std::is_same_v<Wide<T>, Real>) {
      T* const to = address_of<T>(out) + first * channels;
      if (width == channels) return copy_run(padded, to, rows * channels, streaming);
      // While there is room, a short row is written as a whole vector, which later rows cover.
      const hn::CappedTag<Real, 4> d;
      int64_t row = 0;
      for (; width == kLanes<decltype(d)> && (rows - row) * channels >= width; ++row) {
        store_lanes(LoadU(d, padded + row * width), d, to + row * channels);
      }
      for (; row < rows; ++row) {
        copy_run(padded + row * width, to + row * channels, channels);
      }
    }
  });
  finish_streaming(streaming);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
