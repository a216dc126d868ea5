#include "backends/cpu/points/folds.h"

#define HWY_TARGET_INCLUDE "backends/cpu/points/folds.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"
#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Longer lists are summed pairwise, so that rounding errors grow with the logarithm of the length.
constexpr int64_t kMaxSerialTerms = 64;

/// How many entries ahead a row is prefetched: a rough estimate of the latency of memory.
constexpr int64_t kPrefetchEntries = 16;

/// kVectors vectors of a row's channels, from `column` on. At the row's end they move back, and
/// overlap others. A single vector is a whole row that fits it, and more than two move as one.
template <class Real, int kVectors>
struct Columns {
  using D = Tag<Real>;

  HWY_INLINE Columns(int64_t column, int64_t row_length)
      : channels(row_length),
        last(kVectors == 1 ? 0
                           : std::min(column + (kVectors - 1) * kLanes<D>, channels - kLanes<D>)),
        first(kVectors == 2 ? std::min(column, last) : last - (kVectors - 1) * kLanes<D>) {}

  template <class T>
  HWY_INLINE T* at(T* row, int i) const {
    return kVectors == 2 && i == 1 ? row + last : row + first + i * kLanes<D>;
  }

  HWY_INLINE hn::Vec<D> load(const Real* row, int i) const {
    return kVectors == 1 ? load_first(D(), row, channels) : LoadU(D(), at(row, i));
  }

  HWY_INLINE void store(hn::Vec<D> value, Real* row, int i) const {
    kVectors == 1 ? store_first(value, D(), row, channels) : StoreU(value, D(), at(row, i));
  }

  int64_t channels;
  int64_t last;  ///< The columns at which the last vector and the first start
  int64_t first;
};

/// A Folding's fields with their types, in locals that no store can alias.
template <class Real>
struct Folder {
  using D = Tag<Real>;
  using V = hn::Vec<D>;
  using Bits = hn::RebindToSigned<D>;

  HWY_INLINE explicit Folder(const Folding& job)
      : fold(job.fold),
        table(static_cast<const Real*>(job.table.first)),
        stride(job.table.stride),
        channels(job.table.channels),
        rows(job.lists.rows),
        count(job.lists.count),
        weights(static_cast<const Real*>(job.lists.weights)),
        winners(static_cast<const Real*>(job.winners)) {}

  /// Prefetches these columns of a later entry's row, which the hardware cannot predict.
  template <int kVectors>
  HWY_INLINE void prefetch(int64_t entry, const Columns<Real, kVectors>& columns) const {
    constexpr int64_t kSize = sizeof(Real);
    if (kVectors == 1) return;  // Short rows leave the processor enough loads to overlap.
    const int64_t row = rows[std::min(entry + kPrefetchEntries, count - 1)];
    for (int64_t bytes = 0; bytes < kVectors * kLanes<D> * kSize; bytes += kCacheLine)
      prefetch_ahead(table, (row * stride + columns.first) * kSize + bytes);
  }

  template <bool kOnlyWins, int kVectors>
  HWY_INLINE void serial_sum(int64_t list, int64_t begin, int64_t end,
                             const Columns<Real, kVectors>& columns, V* sums) const {
    const D d;
    FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) sums[i] = Zero(d);
    for (int64_t entry = begin; entry < end; ++entry) {
      prefetch(entry, columns);
      const int64_t row = rows[entry];
      if (row < 0) continue;
      const V weight = Set(d, weights != nullptr ? weights[entry] : 1);
      FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) {
        const V value = columns.load(table + row * stride, i);
        if constexpr (kOnlyWins) {
          const auto winner = BitCast(Bits(), columns.load(winners + row * channels, i));
          const auto wins = Eq(winner, Set(Bits(), static_cast<int32_t>(list)));
          sums[i] = Add(sums[i], IfThenElseZero(RebindMask(d, wins), value));
        } else {
          sums[i] = MulAdd(weight, value, sums[i]);
        }
      }
    }
  }

  /// Takes its arguments by value, so that the caller's stay in registers.
  template <bool kOnlyWins, int kVectors>
  // NOLINTNEXTLINE(misc-no-recursion): at most 24 deep.
  static HWY_NOINLINE void pairwise_sum(const Folder folder, int64_t list, int64_t begin,
                                        int64_t end, const Columns<Real, kVectors> columns,
                                        V* result) {
    V left[kVectors];
    if (end - begin <= kMaxSerialTerms) {
      folder.serial_sum<kOnlyWins>(list, begin, end, columns, left);
      FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) result[i] = left[i];
      return;
    }
    V first[kVectors];
    pairwise_sum<kOnlyWins>(folder, list, begin, (begin + end) / 2, columns, first);
    pairwise_sum<kOnlyWins>(folder, list, (begin + end) / 2, end, columns, result);
    FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) result[i] = Add(first[i], result[i]);
  }

  template <bool kOnlyWins, int kVectors>
  HWY_INLINE void sum(int64_t list, int64_t begin, int64_t end,
                      const Columns<Real, kVectors>& columns, Real* out) const {
    V sums[kVectors];
    if (end - begin <= kMaxSerialTerms) {
      serial_sum<kOnlyWins>(list, begin, end, columns, sums);
    } else {
      V in_memory[kVectors];
      pairwise_sum<kOnlyWins>(*this, list, begin, end, columns, in_memory);
      FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) sums[i] = in_memory[i];
    }
    if (fold == Fold::Mean) {
      const V terms = Set(D(), static_cast<Real>(end - begin));
      FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) sums[i] = Div(sums[i], terms);
    }
    FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) columns.store(sums[i], out, i);
  }

  template <int kVectors>
  HWY_INLINE void maximum(int64_t begin, int64_t end, const Columns<Real, kVectors>& columns,
                          Real* out) const {
    const D d;
    V best[kVectors];
    V winner[kVectors];
    prefetch(begin, columns);
    FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) {
      best[i] = columns.load(table + rows[begin] * stride, i);
      winner[i] = BitCast(d, Set(Bits(), rows[begin]));
    }
    for (int64_t entry = begin + 1; entry < end; ++entry) {
      prefetch(entry, columns);
      const V row = BitCast(d, Set(Bits(), rows[entry]));
      FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) {
        const V value = columns.load(table + rows[entry] * stride, i);
        const auto keeps = Or(Le(value, best[i]), IsNaN(best[i]));
        best[i] = IfThenElse(keeps, best[i], value);
        winner[i] = IfThenElse(keeps, winner[i], row);
      }
    }
    FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) {
      columns.store(fold == Fold::ArgMax ? winner[i] : best[i], out, i);
    }
  }

  /// Folds some columns of one list. kKind is Copy, Sum, Max or SumOfWins.
  template <Fold kKind, int kVectors>
  HWY_INLINE void fold_columns(int64_t list, int64_t begin, int64_t end,
                               const Columns<Real, kVectors>& columns, Real* out) const {
    if (kKind == Fold::Copy ? rows[list] < 0 : begin == end) {
      if (kKind == Fold::Max && fold == Fold::ArgMax) return;
      FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) columns.store(Zero(D()), out, i);
      return;
    }
    if constexpr (kKind == Fold::Copy) {
      prefetch(list, columns);
      const Real* const row = table + rows[list] * stride;
      FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) {
        columns.store(columns.load(row, i), out, i);
      }
    } else if constexpr (kKind == Fold::Max) {
      maximum(begin, end, columns, out);
    } else {
      sum<kKind == Fold::SumOfWins>(list, begin, end, columns, out);
    }
  }

  Fold fold;
  const Real* table;
  int64_t stride;
  int64_t channels;
  const int32_t* rows;
  int64_t count;
  const Real* weights;
  const Real* winners;
};

template <class Real, Fold kKind, int kVectors>
HWY_NOINLINE void fold_lists(const Folding& job, int64_t first, int64_t count, Real* out,
                             int64_t out_stride) {
  constexpr int64_t kWidth = kVectors * kLanes<Tag<Real>>;
  const Folder<Real> folder(job);
  const RowLists lists = job.lists;
  for (int64_t list = first, begin = lists.start(first); list < first + count; ++list) {
    const int64_t end = lists.start(list + 1);
    for (int64_t c = 0; c < (kVectors > 1 ? folder.channels : 1); c += kWidth) {
      const Columns<Real, kVectors> columns(c, folder.channels);
      folder.template fold_columns<kKind>(list, begin, end, columns, out);
    }
    begin = end;
    out += out_stride;
  }
}

template <class Real, Fold kKind>
auto loop_for(int64_t channels) {
  constexpr int64_t kVector = kLanes<Tag<Real>>;
  if (channels <= kVector) return fold_lists<Real, kKind, 1>;
  if constexpr (!kIsFallbackTarget && (kKind == Fold::Copy || kKind == Fold::Sum)) {
    if (channels % (8 * kVector) == 0) return fold_lists<Real, kKind, 8>;
  }
  if constexpr (!kIsFallbackTarget) {
    if (channels >= 4 * kVector) return fold_lists<Real, kKind, 4>;
  }
  return fold_lists<Real, kKind, 2>;
}

template <class Real>
auto loop_for(Fold fold, int64_t channels) {
  if (fold == Fold::Copy) return loop_for<Real, Fold::Copy>(channels);
  if (fold == Fold::Sum || fold == Fold::Mean) return loop_for<Real, Fold::Sum>(channels);
  if (fold == Fold::SumOfWins) return loop_for<Real, Fold::SumOfWins>(channels);
  return loop_for<Real, Fold::Max>(channels);
}

template <class Real>
HWY_INLINE Real dot(const Real* a, const Real* b, int64_t count) {
  const Tag<Real> d;
  auto sum = Zero(d);
  int64_t c = 0;
  for (; c + kLanes<decltype(d)> <= count; c += kLanes<decltype(d)>)
    sum = MulAdd(LoadU(d, a + c), LoadU(d, b + c), sum);
  if (c < count)
    sum = MulAdd(load_first(d, a + c, count - c), load_first(d, b + c, count - c), sum);
  return GetLane(SumOfLanes(d, sum));
}

template <class Visitor>
HWY_INLINE void visit_real(DType dtype, const Visitor& visitor) {
  dtype == DType::Float64 ? visitor(double{}) : visitor(float{});
}

}  // namespace

void fold_run(const Folding& job, int64_t first, int64_t count, void* out, int64_t stride) {
  visit_real(job.table.dtype, [&]<class Real>(Real) HWY_ATTR {
    loop_for<Real>(job.fold, job.table.channels)(job, first, count, static_cast<Real*>(out),
                                                 stride);
  });
}

void transpose_tile(const RowTable& tile, int64_t rows, void* out, int64_t stride, bool streaming) {
  // Through a buffer, so that each line of `out` is written at once. Its rows are often a power of
  // two apart, and would evict each other's half-written lines.
  constexpr int64_t kBand = 16;
  visit_real(tile.dtype, [&]<class Real>(Real) HWY_ATTR {
    HWY_ALIGN Real band[kBand * kMaxTransposedRows];
    for (int64_t c = 0; c < tile.channels; c += kBand) {
      const int64_t channels = std::min(kBand, tile.channels - c);
      transpose(EvenRows<Real>{static_cast<const Real*>(tile.first) + c, tile.stride}, rows,
                channels, band, rows);
      copy_rows(band, rows, static_cast<Real*>(out) + c * stride, stride, channels, rows,
                streaming);
    }
  });
  finish_streaming(streaming);
}

void dot_run(const RowTable& table, const RowLists& lists, const RowTable& grad, int64_t first,
             int64_t count, void* out) {
  visit_real(table.dtype, [&]<class Real>(Real) HWY_ATTR {
    const auto* const values = static_cast<const Real*>(table.first);
    const auto* const grads = static_cast<const Real*>(grad.first);
    for (int64_t i = 0, list = first / lists.width; i < count; ++i) {
      if (first + i == (list + 1) * lists.width) ++list;
      const int64_t row = lists.rows[first + i];
      static_cast<Real*>(out)[i] =
          row < 0 ? 0
                  : dot(values + row * table.stride, grads + list * grad.stride, table.channels);
    }
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(fold_run);
HWY_EXPORT(transpose_tile);
HWY_EXPORT(dot_run);

void fold_rows(const Folding& job, int64_t first, int64_t count, void* out, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(fold_run)(job, first, count, out, stride);
}

void store_transposed(const RowTable& tile, int64_t rows, void* out, int64_t stride,
                      bool streaming) {
  HWY_DYNAMIC_DISPATCH(transpose_tile)(tile, rows, out, stride, streaming);
}

void dot_rows(const RowTable& table, const RowLists& lists, const RowTable& grad, int64_t first,
              int64_t count, void* out) {
  HWY_DYNAMIC_DISPATCH(dot_run)(table, lists, grad, first, count, out);
}

}  // namespace foveal::cpu
#endif
