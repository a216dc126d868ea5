#include "backends/cpu/masks/loops.h"

#include "core/arithmetic.h"

#define HWY_TARGET_INCLUDE "backends/cpu/masks/loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Pixels per store.
constexpr int64_t kRun = kLanes<Tag<uint8_t>>;

template <int kVectors, class Real>
HWY_INLINE void sum_vectors(const Real* rows, int64_t pitch, const Real* weights, int64_t depth,
                            Real* to) {
  using D = Tag<Real>;
  const D d;
  hn::Vec<D> sums[kVectors];
#pragma GCC unroll 8
  for (auto& sum : sums) sum = Zero(d);
  for (int64_t m = 0; m < depth; ++m, rows += pitch) {
    const auto weight = Set(d, weights[m]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      sums[v] = Add(sums[v], Mul(weight, LoadU(d, rows + v * kLanes<D>)));
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) StoreU(sums[v], d, to + v * kLanes<D>);
}

/// Blocks of kVectors, and then one smaller block. Several sums at once hide an addition's latency.
template <class Real, int kVectors = 6>
void sum_rows(const Real* rows, int64_t pitch, const Real* weights, int64_t depth, Real* to,
              int64_t count) {
  constexpr int64_t kBlock = kVectors * kLanes<Tag<Real>>;
  int64_t x = 0;
  for (; count - x > kBlock - kLanes<Tag<Real>>; x += kBlock)
    sum_vectors<kVectors>(rows + x, pitch, weights, depth, to + x);
  if constexpr (kVectors > 1) {
    if (x < count) sum_rows<Real, kVectors - 1>(rows + x, pitch, weights, depth, to + x, count - x);
  }
}

/// The taps along one side of a tile.
template <class Real>
struct alignas(kCacheLine) TapTable {
  /// Cells are counted from `first_cell`. The last pixel's is repeated up to `padded`.
  HWY_NOINLINE void fill(const MaskAxis axis, int64_t first, int64_t count, int64_t padded,
                         int64_t first_cell) {
    const auto start = static_cast<int32_t>(first);
    const auto last = static_cast<int32_t>(first + count - 1);
    const auto base = static_cast<int32_t>(first_cell);
    for (int32_t i = 0; i < static_cast<int32_t>(padded); ++i) {
      const MaskTaps<Real> taps = axis.taps<Real>(start + i < last ? start + i : last);
      cell[i] = taps.cell - base;
      near[i] = taps.near;
      far[i] = taps.far;
    }
  }

  /// Counts each vector's cells from its first, if every vector spans fewer cells than lanes.
  void make_relative(int64_t padded) {
    constexpr int64_t kStep = kLanes<Tag<Real>>;
    const hn::RebindToSigned<Tag<Real>> d;
    is_relative = true;
    for (int64_t x = 0; x < padded; x += kStep)
      is_relative = is_relative && cell[x + kStep - 1] - cell[x] < kStep;
    for (int64_t x = 0; is_relative && x < padded; x += kStep) {
      origin[x / kStep] = cell[x];
      Store(Sub(Load(d, cell + x), Set(d, cell[x])), d, cell + x);
    }
  }

  hwy::MakeSigned<Real> cell[kMaskTileSide];
  Real near[kMaskTileSide];
  Real far[kMaskTileSide];
  int64_t origin[kMaskTileSide / kLanes<Tag<Real>>];  // Of each vector, if relative.
  bool is_relative = false;
};

/// MaskTaps::blend, where value(i) is the i-th cell's.
template <int kTaps, class V, class Value>
HWY_INLINE V blend(V near, V far, const Value& value) {
  const V a = value(0);
  const V b = value(1);
  const V two = Add(a, Mul(near, Sub(b, a)));
  if constexpr (kTaps == 2) return two;
  return Add(two, Mul(far, Sub(value(2), b)));
}

/// Resamples a row of cells into `width` pixels.
template <int kTaps, class Real>
HWY_INLINE void stretch(const Real* row, const TapTable<Real>& across, int64_t width, Real* to) {
  using D = Tag<Real>;
  const D d;
  const hn::RebindToSigned<D> di;
  const auto store = [&](int64_t x, const auto& value) HWY_ATTR {
    Store(blend<kTaps>(Load(d, across.near + x), Load(d, across.far + x), value), d, to + x);
  };
  if (across.is_relative) {
    const int64_t* origin = across.origin;
    for (int64_t x = 0; x < width; x += kLanes<D>) {
      const Real* const cells = row + *origin++;
      const auto order = IndicesFromVec(d, Load(di, across.cell + x));
      store(x, [&](int i) HWY_ATTR { return TableLookupLanes(LoadU(d, cells + i), order); });
    }
  } else {  // The cells are smaller than the pixels.
    for (int64_t x = 0; x < width; x += kLanes<D>)
      store(x, [&](int i) HWY_ATTR { return GatherIndex(d, row + i, Load(di, across.cell + x)); });
  }
}

/// The bytes of a run: 1 where is_set(i), the mask of its i-th vector of Real, is true.
template <class Real, class IsSet>
HWY_INLINE hn::Vec<Tag<uint8_t>> flags_of(const IsSet& is_set) {
  const Tag<uint8_t> d8;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(Real) == 4 && kRun <= 32) {  // Wider vectors have cheap masks.
    // Byte i of each lane comes from vector i. The bytes are then transposed, in two steps.
    alignas(16) static constexpr uint8_t kInBlocks[]{0, 4, 8,  12, 1, 5, 9,  13,
                                                     2, 6, 10, 14, 3, 7, 11, 15};
    alignas(32) static constexpr int32_t kAcrossBlocks[]{0, 4, 1, 5, 2, 6, 3, 7};
    const Tag<int32_t> d32;
    auto bytes = Zero(d32);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i)
      bytes = Or(bytes, IfThenElseZero(RebindMask(d32, is_set(i)), Set(d32, 1 << 8 * i)));
    bytes = BitCast(d32, TableLookupBytes(BitCast(d8, bytes), LoadDup128(d8, kInBlocks)));
    if constexpr (kRun == 32) bytes = TableLookupLanes(bytes, SetTableIndices(d32, kAcrossBlocks));
    return BitCast(d8, bytes);
  }
#endif
  uint64_t bits = 0;
#pragma GCC unroll 8
  for (int i = 0; i < kRun / kLanes<Tag<Real>>; ++i)
    bits |= bits_of(Tag<Real>(), is_set(i)) << i * kLanes<Tag<Real>>;
  return IfThenElseZero(LoadMaskBits(d8, reinterpret_cast<const uint8_t*>(&bits)), Set(d8, 1));
}

/// Writes the rows [top, bottom) of a tile, which all blend the same stretched `rows`. It goes down
/// one run of pixels at a time, whose cells stay in registers.
///
/// A blend of two is monotonic in its weight, even as rounded. So a run that is the same in the
/// first and the last row is the same between them, and only runs on the mask's outline are redone.
template <int kTaps, class Real>
HWY_INLINE void fill_band(const std::array<Real*, kTaps> rows, const TapTable<Real>& down,
                          int64_t top, int64_t bottom, Real threshold, int64_t width,
                          uint8_t* pixels, int64_t stride) {
  using D = Tag<Real>;
  const D d;
  const Tag<uint8_t> d8;
  // Returns the function from a row to the run's pixels in it.
  const auto run_at = [&](int64_t x) HWY_ATTR __attribute__((always_inline)) {
    hn::Vec<D> cells[kRun / kLanes<D>][kTaps];
#pragma GCC unroll 8
    for (int i = 0; i < kRun / kLanes<D>; ++i) {
      for (int tap = 0; tap < kTaps; ++tap) cells[i][tap] = LoadU(d, rows[tap] + x + i * kLanes<D>);
    }
    return [ =, &down ](int64_t y) HWY_ATTR __attribute__((always_inline)) {
      return flags_of<Real>([&](int i) HWY_ATTR {
        const auto cell = [&](int tap) HWY_ATTR { return cells[i][tap]; };
        return Gt(blend<kTaps>(Set(d, down.near[y]), Set(d, down.far[y]), cell), Set(d, threshold));
      });
    };
  };
  if (width < kRun) {
    const auto run = run_at(0);
    for (int64_t y = top; y < bottom; ++y) store_first(run(y), d8, pixels + y * stride, width);
    return;
  }
  // In lower bands, trying the first and last row saves too little.
  constexpr int64_t kMinTriedRows = 5;
  const bool tries_ends = kTaps == 2 && bottom - top >= kMinTriedRows;
  int64_t changing[kMaskTileSide / kRun];
  int64_t count = 0;
  for (int64_t left = 0; left < width; left += kRun) {
    const int64_t x = changing[count] = std::min(left, width - kRun);  // The last run overlaps.
    if (!tries_ends) {
      ++count;
      continue;
    }
    const auto run = run_at(x);
    const auto first = run(top);
    const auto last = run(bottom - 1);
    count += AllTrue(d8, Eq(first, last)) ? 0 : 1;
    for (int64_t y = top; y < bottom - 1; ++y) StoreU(first, d8, pixels + y * stride + x);
    StoreU(last, d8, pixels + (bottom - 1) * stride + x);
  }
  const int64_t done = tries_ends ? 1 : 0;
  for (const int64_t x : std::span(changing, count)) {
    const auto run = run_at(x);
    for (int64_t y = top + done; y < bottom - done; ++y)
      StoreU(run(y), d8, pixels + y * stride + x);
  }
}

template <int kTaps, class Real>
void fill_rows(const Cells<Real>& cells, const backend::MaskWindow tile, Real threshold,
               uint8_t* pixels, int64_t stride) {
  const int64_t padded = round_up(tile.width, kLanes<Tag<Real>>);
  TapTable<Real> across;
  TapTable<Real> down;
  across.fill(cells.patch.x, tile.left, tile.width, padded, cells.patch.columns.first);
  across.make_relative(padded);
  // Whole vectors, so that the compiler's scalar loop is not needed.
  down.fill(cells.patch.y, tile.top, tile.height, round_up(tile.height, kLanes<Tag<float>>), 0);

  alignas(kCacheLine) Real stretched[kTaps][kMaskTileSide];
  std::array<Real*, kTaps> rows;
  for (int i = 0; i < kTaps; ++i) {
    rows[i] = stretched[i];
    std::fill_n(rows[i] + round_up(tile.width, kRun) - kRun, kRun, 0);
  }
  int64_t next_row = cells.patch.rows.first;
  for (int64_t top = 0, bottom = 0; top < tile.height; top = bottom) {
    const int64_t cell = down.cell[top];
    while (bottom < tile.height && down.cell[bottom] == cell) ++bottom;
    for (next_row = std::max(next_row, cell); next_row < cell + kTaps; ++next_row) {
      for (int i = 1; i < kTaps; ++i) std::swap(rows[i - 1], rows[i]);
      stretch<kTaps>(cells.row(next_row), across, padded, rows.back());
    }
    fill_band<kTaps>(rows, down, top, bottom, threshold, tile.width, pixels + tile.offset, stride);
  }
}

template <class Real>
void fill_tile(const Cells<Real>& cells, const backend::MaskWindow& tile, Real threshold,
               uint8_t* pixels, int64_t stride) {
  if (cells.patch.taps == 2) return fill_rows<2>(cells, tile, threshold, pixels, stride);
  fill_rows<3>(cells, tile, threshold, pixels, stride);
}

template <class Real>
MaskLoops<Real> loops() {
  return {copy_rows<Real, Real>, sum_rows<Real>, fill_tile<Real>};
}

}  // namespace

MaskLoops<float> mask_loops_f32() { return loops<float>(); }
MaskLoops<double> mask_loops_f64() { return loops<double>(); }

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(mask_loops_f32);
HWY_EXPORT(mask_loops_f64);

template <>
MaskLoops<float> mask_loops() {
  return HWY_DYNAMIC_DISPATCH(mask_loops_f32)();
}

template <>
MaskLoops<double> mask_loops() {
  return HWY_DYNAMIC_DISPATCH(mask_loops_f64)();
}

}  // namespace foveal::cpu
#endif
