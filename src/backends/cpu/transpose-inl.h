// Transposes through tiles held in registers.

#if defined(FOVEAL_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_TRANSPOSE_INL_H
#undef FOVEAL_TRANSPOSE_INL_H
#else
#define FOVEAL_TRANSPOSE_INL_H
#endif

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// A column of a tile. More than 16 rows would not fit in registers.
template <class T>
using TileTag = hn::CappedTag<std::conditional_t<kIsNarrowFloat<T>, float, T>, 16>;

/// Shuffles are cheap only within 16-byte blocks. So where a vector has several, a tile is half as
/// wide as it is high, and loading two rows into one vector does a round of the work.
template <class D>
using TileRowTag = std::conditional_t<(kLanes<D> * sizeof(hn::TFromD<D>) > 16), hn::Half<D>, D>;

template <class D>
inline constexpr int kTileWidth = kLanes<TileRowTag<D>>;

/// Transposes one tile: row(i) loads row i, and `columns` receives the tile's columns.
template <class D, class Row>
HWY_INLINE void load_columns([[maybe_unused]] D d, const Row& row, hn::Vec<D>* columns) {
#if HWY_TARGET == HWY_SCALAR
  columns[0] = row(0);
#else
  constexpr int kWidth = kTileWidth<D>;
  constexpr int kBlock = 16 / sizeof(hn::TFromD<D>);
  constexpr int kGroups = kWidth / kBlock;
  static_assert(kGroups == 1 || kGroups == 2);
  hn::Vec<D> groups[kGroups][kBlock];
#pragma GCC unroll 16
  for (int i = 0; i < kBlock; ++i) {
    if constexpr (kWidth == kLanes<D>) {
      groups[0][i] = row(i);
    } else if constexpr (kGroups == 1) {
      groups[0][i] = Combine(d, row(kBlock + i), row(i));
    } else {
      const auto upper = Combine(d, row(kBlock + i), row(i));
      const auto lower = Combine(d, row(3 * kBlock + i), row(2 * kBlock + i));
      groups[0][i] = ConcatEven(d, lower, upper);
      groups[1][i] = ConcatOdd(d, lower, upper);
    }
  }
#pragma GCC unroll 2
  for (int group = 0; group < kGroups; ++group) {
    hn::Vec<D>* const square = groups[group];
    // Each round rotates the bits of (vector, lane of a block) by one.
#pragma GCC unroll 4
    for (int round = 1; round < kBlock; round *= 2) {
      hn::Vec<D> next[kBlock];
#pragma GCC unroll 8
      for (int i = 0; i < kBlock / 2; ++i) {
        next[2 * i] = InterleaveLower(d, square[i], square[i + kBlock / 2]);
        next[2 * i + 1] = InterleaveUpper(d, square[i], square[i + kBlock / 2]);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kBlock; ++i) square[i] = next[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < kBlock; ++i) columns[i * kGroups + group] = square[i];
  }
#endif
}

/// Rows at a constant stride.
template <class T>
struct EvenRows {
  const T* first;
  int64_t stride;

  HWY_INLINE const T* operator[](int64_t row) const { return first + row * stride; }

  /// The submatrix that starts at (row, column). The stride is hidden from the compiler, which
  /// would otherwise hoist its 16 multiples out of the loop and spill them.
  HWY_INLINE EvenRows submatrix(int64_t row, int64_t column) const {
    int64_t hidden = stride;
    asm volatile("" : "+r"(hidden));
    return {first + row * stride + column, hidden};
  }
};

struct NoPrefetch {
  void operator()() const {}
};

/// transpose() of at most a tile's height. The last tile overlaps the one before it.
template <bool kFullHeight, bool kFullWidth, class Rows, class To, class Prefetch>
HWY_INLINE void transpose_band(const Rows from, int64_t top, int64_t height, int64_t columns,
                               To* HWY_RESTRICT to, int64_t to_stride, Prefetch& prefetch) {
  using D = TileTag<To>;
  constexpr int kWidth = kTileWidth<D>;
  const D d;
  const TileRowTag<D> d_row;
  for (int64_t column = 0; column < columns; column += kWidth) {
    const int64_t left = kFullWidth ? std::min(column, columns - kWidth) : 0;
    prefetch();
    hn::Vec<D> tile[kWidth];
    const Rows rows = from.submatrix(top, left);
    const auto row = [&](int i) HWY_ATTR {
      // Missing rows repeat the last one.
      const auto* source = rows[kFullHeight ? i : std::min<int64_t>(i, height - 1)];
      return kFullWidth ? load_lanes(d_row, source) : load_first(d_row, source, columns);
    };
    load_columns(d, row, tile);
    To* target = to + left * to_stride + top;
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i, target += to_stride) {
      if (!kFullWidth && i >= columns) break;
      kFullHeight ? store_lanes(tile[i], d, target) : store_first(tile[i], d, target, height);
    }
  }
}

/// to[c * to_stride + r] = from[r][c], converting between narrow floats and float if the types
/// differ. It finishes a tile's worth of source rows before it starts the next, and calls
/// prefetch() for each tile. `columns` may be a std::integral_constant, which unrolls the bands.
template <class Rows, class To, class Prefetch = NoPrefetch, class Count = int64_t>
HWY_NOINLINE void transpose(const Rows from, int64_t rows, Count columns, To* HWY_RESTRICT to,
                            int64_t to_stride, Prefetch&& prefetch = {}) {
  constexpr int64_t kHeight = kLanes<TileTag<To>>;
  constexpr int64_t kWidth = kTileWidth<TileTag<To>>;
  int64_t top = 0;
  if constexpr (kHeight == 1) {
    // The scalar target has no tiles.
  } else if (rows >= kHeight) {
    // The last band overlaps too. Up to an eighth of a band is left to the scalar loop below.
    for (; 8 * (rows - top) > kHeight; top += kHeight) {
      const int64_t first = std::min(top, rows - kHeight);
      columns >= kWidth
          ? transpose_band<true, true>(from, first, kHeight, columns, to, to_stride, prefetch)
          : transpose_band<true, false>(from, first, kHeight, columns, to, to_stride, prefetch);
    }
  } else if (8 * rows > kHeight && columns >= kWidth) {
    return transpose_band<false, true>(from, 0, rows, columns, to, to_stride, prefetch);
  }
  for (; top < rows; ++top) {
    const auto* source = from[top];
    for (int64_t c = 0; c < columns; ++c) to[c * to_stride + top] = convert<To>(source[c]);
  }
}

/// to[i] = from[i * step]
template <class T>
HWY_INLINE void copy_spaced(const T* from, int64_t step, T* to, int64_t count) {
  if (step == 1) return copy_run(from, to, count);
#if HWY_TARGET != HWY_SCALAR
  if (step == 2) {
    using D = TileTag<T>;
    const D d;
    // The last vector has no odd element after it, which may be past the array's end.
    int64_t i = 0;
    for (; i + kLanes<D> < count; i += kLanes<D>)
      StoreU(ConcatEven(d, LoadU(d, from + 2 * i + kLanes<D>), LoadU(d, from + 2 * i)), d, to + i);
    const int64_t span = 2 * (count - i) - 1;
    if (span < 0) return;
    const auto first = load_first(d, from + 2 * i, std::min(span, kLanes<D>));
    const auto second =
        span > kLanes<D> ? load_first(d, from + 2 * i + kLanes<D>, span - kLanes<D>) : first;
    return store_first(ConcatEven(d, second, first), d, to + i, count - i);
  }
#endif
  for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
