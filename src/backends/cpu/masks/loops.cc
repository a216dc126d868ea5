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
    const auto origin = static_cast<int32_t>(first_cell);
    for (int32_t i = 0; i < static_cast<int32_t>(padded); ++i) {
      const MaskTaps<Real> taps = axis.taps<Real>(start + i < last ? start + i : last);
      cell[i] = taps.cell - origin;
      near[i] = taps.near;
      far[i] = taps.far;
    }
  }

  hwy::MakeSigned<Real> cell[kMaskTileSide];
  Real near[kMaskTileSide];
  Real far[kMaskTileSide];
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
  for (int64_t x = 0; x < width; x += kLanes<D>) {
    const auto cells = Load(di, across.cell + x);
    const auto first = across.cell[x];
    const auto store = [&](const auto& value) HWY_ATTR {
      Store(blend<kTaps>(Load(d, across.near + x), Load(d, across.far + x), value), d, to + x);
    };
    if (HWY_LIKELY(across.cell[x + kLanes<D> - 1] - first < kLanes<D>)) {
      const auto order = IndicesFromVec(d, Sub(cells, Set(di, first)));
      store([&](int i) HWY_ATTR { return TableLookupLanes(LoadU(d, row + first + i), order); });
    } else {  // The cells are smaller than the pixels.
      store([&](int i) HWY_ATTR { return GatherIndex(d, row + i, cells); });
    }
  }
}

/// Writes the rows [top, bottom) of a tile, which all blend the same stretched `rows`.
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
  const auto run_at = [&](int64_t x, int64_t y) HWY_ATTR __attribute__((always_inline)) {
    uint64_t bits = 0;
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < kRun; lane += kLanes<D>) {
      const auto value = blend<kTaps>(Set(d, down.near[y]), Set(d, down.far[y]),
                                      [&](int i) HWY_ATTR { return Load(d, rows[i] + x + lane); });
      bits |= bits_of(d, Gt(value, Set(d, threshold))) << lane;
    }
    return bits;
  };
  alignas(kCacheLine) uint8_t line[kMaskTileSide];
  const auto put = [&](int64_t x, uint64_t bits) HWY_ATTR {
    const auto is_set = LoadMaskBits(d8, reinterpret_cast<const uint8_t*>(&bits));
    Store(IfThenElseZero(is_set, Set(d8, 1)), d8, line + x);
  };

  int64_t changing[kMaskTileSide / kRun];
  int64_t count = 0;
  for (int64_t x = 0; x < width; x += kRun) {
    const uint64_t bits = run_at(x, top);
    put(x, bits);
    changing[count] = x;
    count += kTaps > 2 || bottom - top < 3 || bits != run_at(x, bottom - 1) ? 1 : 0;
  }
  copy_run(line, pixels + top * stride, width);
  for (int64_t y = top + 1; y < bottom; ++y) {
    for (int64_t i = 0; i < count; ++i) put(changing[i], run_at(changing[i], y));
    copy_run(line, pixels + y * stride, width);
  }
}

template <int kTaps, class Real>
void fill_rows(const Cells<Real>& cells, const backend::MaskWindow tile, Real threshold,
               uint8_t* pixels, int64_t stride) {
  const int64_t padded = round_up(tile.width, kLanes<Tag<Real>>);
  TapTable<Real> across;
  TapTable<Real> down;
  across.fill(cells.patch.x, tile.left, tile.width, padded, cells.patch.columns.first);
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
