#include "backends/cpu/points/folds.h"

#include <span>

#include "core/arithmetic.h"

#define HWY_TARGET_INCLUDE "backends/cpu/points/folds.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"
#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Zeroes the rows of the run of empty lists from `first` on, and returns its length.
template <class Real>
HWY_NOINLINE int64_t zero_empty_rows(const int32_t* starts, int64_t first, int64_t end,
                                     int64_t channels, Real* out, int64_t stride) {
  int64_t list = starts != nullptr ? first + 1 : end;
  while (list + 4 <= end && starts[list + 4] == starts[first]) list += 4;
  while (list < end && starts[list + 1] == starts[first]) ++list;
  const int64_t count = list - first;
  if (stride == channels) {
    std::fill_n(out, count * channels, 0);
  } else {
    for (int64_t i = 0; i < count; ++i) std::fill_n(out + i * stride, channels, 0);
  }
  return count;
}

/// Folds lists in blocks of kVectors vectors of channels. No vector is partial: the last block
/// moves back over the one before it, and in a row shorter than a block, the last vector does.
/// The job's fields are copied, so that no store can alias them.
template <class D, int kVectors>
class Folder {
  using Real = hn::TFromD<D>;
  using V = hn::Vec<D>;
  using Bits = hn::RebindToSigned<D>;

 public:
  HWY_INLINE explicit Folder(const Folding& job)
      : fold_(job.fold),
        lists_(job.lists),
        table_(static_cast<const Real*>(job.table.first)),
        winners_(static_cast<const Real*>(job.winners.first)),
        winners_stride_(job.winners.stride),
        first_list_(job.first_list),
        stride_(job.table.stride),
        channels_(job.table.channels),
        last_vector_(std::min(kWidth, channels_) - kLanes<D>),
        last_block_(std::max<int64_t>(channels_ - kWidth, 0)) {}

  /// kKind is Copy, Sum, Max or SumOfWins. Returns the list at which it stopped.
  template <Fold kKind>
  HWY_INLINE int64_t run(int64_t list, int64_t end_list, Real* out, int64_t out_stride) const {
    const int64_t distance = std::clamp<int64_t>(kPrefetchElements / channels_, 2, 16);
    const int32_t* const later_rows =
        lists_.rows + std::min(distance, lists_.count - lists_.start(end_list));
    if constexpr (kKind == Fold::Copy && kVectors == 1) {
      _Pragma("GCC unroll 4") for (; list < end_list; ++list, out += out_stride) {
        const int64_t row = lists_.rows[list];
        *out = HWY_LIKELY(row >= 0) ? table_[row * stride_] : 0;
      }
    }
    for (int64_t begin = lists_.start(list); list < end_list; ++list, out += out_stride) {
      const int64_t end = kKind == Fold::Copy ? begin + 1 : lists_.end(list, begin);
      if (kKind != Fold::Copy && kKind != Fold::Max && end - begin > kMaxSerialTerms) break;
      if (kKind != Fold::Copy && begin == end) {
        const int64_t empty =
            zero_empty_rows(lists_.starts, list, end_list, channels_, out, out_stride);
        list += empty - 1;
        out += (empty - 1) * out_stride;
        continue;
      }
      for (int64_t column = 0;; column = std::min(column + kWidth, last_block_)) {
        V block[kVectors];
        if constexpr (kKind == Fold::Copy) {
          copy(begin, column, later_rows, block);
        } else if constexpr (kKind == Fold::Max) {
          maximum(begin, end, column, later_rows, block);
        } else {
          sum_in_parts<kKind == Fold::SumOfWins>(first_list_ + list, begin, end, column, later_rows,
                                                 block);
        }
        FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) {
          StoreU(block[i], D(), at(out + column, i));
        }
        if (kIsOneBlock || column == last_block_) break;
      }
      begin = end;
    }
    return list;
  }

 private:
  static constexpr int64_t kWidth = kVectors * kLanes<D>;
  static constexpr bool kIsOneBlock = kVectors == 1 || !std::is_same_v<D, Tag<Real>>;
  /// How far ahead rows are prefetched, within 2 to 16 of them: a quarter of the L1 cache.
  static constexpr int64_t kPrefetchElements = 8192 / sizeof(Real);

  template <class T>
  HWY_INLINE T* at(T* block, int i) const {
    return block + (kVectors > 1 && i == kVectors - 1 ? last_vector_ : i * kLanes<D>);
  }

  /// The hardware cannot predict a row, but it fetches lines in pairs. Rows shorter than a line
  /// leave it enough loads to overlap.
  HWY_INLINE void prefetch(int64_t row, int64_t column) const {
    constexpr int64_t kSize = sizeof(Real);
    if (kWidth * kSize < kCacheLine) return;
    const int64_t offset = (row * stride_ + column) * kSize;
    for (int64_t bytes = 0; bytes < kWidth * kSize; bytes += 2 * kCacheLine)
      prefetch_ahead(table_, offset + bytes);
    prefetch_ahead(table_, offset + kWidth * kSize - 1);
  }

  HWY_INLINE void copy(int64_t entry, int64_t column, const int32_t* later_rows, V* block) const {
    prefetch(later_rows[entry], column);
    const int64_t row = lists_.rows[entry];
    if (HWY_UNLIKELY(row < 0)) return clear(block);
    FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) {
      block[i] = LoadU(D(), at(table_ + column + row * stride_, i));
    }
  }

  template <bool kOnlyWins>
  HWY_INLINE void sum(int64_t list, int64_t begin, int64_t end, int64_t column,
                      const int32_t* later_rows, V* sums) const {
    const D d;
    const auto* const weights = static_cast<const Real*>(lists_.weights);
    clear(sums);
    for (int64_t entry = begin; entry < end; ++entry) {
      prefetch(later_rows[entry], column);
      const int64_t row = lists_.rows[entry];
      if (HWY_UNLIKELY(row < 0)) continue;
      const V weight = weights != nullptr ? Set(d, weights[entry]) : Set(d, 1);
      FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) {
        const V value = LoadU(d, at(table_ + column + row * stride_, i));
        if constexpr (kOnlyWins) {
          const V winner = LoadU(d, at(winners_ + column + row * winners_stride_, i));
          const auto wins = Eq(BitCast(Bits(), winner), Set(Bits(), static_cast<int32_t>(list)));
          sums[i] = Add(sums[i], IfThenElseZero(RebindMask(d, wins), value));
        } else {
          sums[i] = MulAdd(weight, value, sums[i]);
        }
      }
    }
  }

  template <bool kOnlyWins>
  HWY_INLINE void sum_in_parts(int64_t list, int64_t begin, int64_t end, int64_t column,
                               const int32_t* later_rows, V* sums) const {
    sum<kOnlyWins>(list, begin, std::min(begin + kPartTerms, end), column, later_rows, sums);
    for (int64_t first = begin + kPartTerms; HWY_UNLIKELY(first < end); first += kPartTerms) {
      V part[kVectors];
      sum<kOnlyWins>(list, first, std::min(first + kPartTerms, end), column, later_rows, part);
      FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) sums[i] = Add(sums[i], part[i]);
    }
    if (kOnlyWins || fold_ != Fold::Mean) return;
    const V terms = Set(D(), static_cast<Real>(end - begin));
    FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) sums[i] = Div(sums[i], terms);
  }

  HWY_INLINE void maximum(int64_t begin, int64_t end, int64_t column, const int32_t* later_rows,
                          V* best) const {
    const D d;
    V winner[kVectors];
    copy(begin, column, later_rows, best);
    FOVEAL_UNROLLED for (V& each : winner) each = BitCast(d, Set(Bits(), lists_.rows[begin]));
    for (int64_t entry = begin + 1; entry < end; ++entry) {
      prefetch(later_rows[entry], column);
      const int64_t row = lists_.rows[entry];
      FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) {
        const V value = LoadU(d, at(table_ + column + row * stride_, i));
        const auto keeps = Or(Le(value, best[i]), IsNaN(best[i]));
        best[i] = IfThenElse(keeps, best[i], value);
        winner[i] = IfThenElse(keeps, winner[i], BitCast(d, Set(Bits(), lists_.rows[entry])));
      }
    }
    if (fold_ != Fold::ArgMax) return;
    FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) best[i] = winner[i];
  }

  static HWY_INLINE void clear(V* block) {
    FOVEAL_UNROLLED for (int i = 0; i < kVectors; ++i) block[i] = Zero(D());
  }

  const Fold fold_;
  const RowLists lists_;
  const Real* const table_;
  const Real* const winners_;
  const int64_t winners_stride_;
  const int64_t first_list_;
  const int64_t stride_;
  const int64_t channels_;
  const int64_t last_vector_;  // Its column within a block
  const int64_t last_block_;
};

template <Fold kKind, class D, int kVectors>
int64_t fold_lists(const Folding& job, int64_t first, int64_t end, void* out, int64_t stride) {
  return Folder<D, kVectors>(job).template run<kKind>(first, end, static_cast<hn::TFromD<D>*>(out),
                                                      stride);
}

template <class Real, Fold kKind>
FoldLoop loop_for(int64_t channels) {
  using D = Tag<Real>;
  const int64_t vectors = ceil_div(channels, kLanes<D>);
  // Only the usual types and folds repay the time to compile every width.
  if constexpr (!kIsFallbackTarget && sizeof(Real) == 4 &&
                (kKind == Fold::Copy || kKind == Fold::Sum)) {
    if (vectors % 8 == 0 || vectors > 20) return fold_lists<kKind, D, 8>;
    if (vectors == 3 || vectors == 5 || vectors == 6) return fold_lists<kKind, D, 3>;
  }
  if constexpr (!kIsFallbackTarget) {
    if (vectors >= 4) return fold_lists<kKind, D, 4>;
  }
  if (channels == 1) return fold_lists<kKind, hn::CappedTag<Real, 1>, 1>;
  if (channels >= kLanes<D>) return fold_lists<kKind, D, 2>;
  if (channels >= 8) return fold_lists<kKind, hn::CappedTag<Real, 8>, 2>;
  if (channels >= 4) return fold_lists<kKind, hn::CappedTag<Real, 4>, 2>;
  return fold_lists<kKind, hn::CappedTag<Real, 2>, 2>;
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

FoldLoop fold_loop_of_target(Fold fold, DType dtype, int64_t channels) {
  FoldLoop loop = nullptr;
  visit_real(dtype, [&]<class Real>(Real) HWY_ATTR {
    loop = loop_for<Real, Fold::Sum>(channels);
    if (fold == Fold::Copy) loop = loop_for<Real, Fold::Copy>(channels);
    if (fold == Fold::SumOfWins) loop = loop_for<Real, Fold::SumOfWins>(channels);
    if (fold == Fold::Max || fold == Fold::ArgMax) loop = loop_for<Real, Fold::Max>(channels);
  });
  return loop;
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

HWY_EXPORT(fold_loop_of_target);
HWY_EXPORT(transpose_tile);
HWY_EXPORT(dot_run);

namespace {

FoldLoop loop_of(const Folding& job) {
  return HWY_DYNAMIC_DISPATCH(fold_loop_of_target)(job.fold, job.table.dtype, job.table.channels);
}

/// The channels of a long list that are summed at a time, on the stack.
constexpr int64_t kPairwiseChannels = 128;

template <class Real>
// NOLINTNEXTLINE(misc-no-recursion): at most 21 deep.
void sum_pairwise(FoldLoop loop, const Folding& job, int64_t begin, int64_t end, Real* out) {
  if (end - begin <= kMaxSerialTerms) {
    const std::array starts{static_cast<int32_t>(begin), static_cast<int32_t>(end)};
    Folding part = job;
    part.lists.starts = starts.data();
    loop(part, 0, 1, out, 0);
    return;
  }
  std::array<Real, kPairwiseChannels> second;
  sum_pairwise(loop, job, begin, (begin + end) / 2, out);
  sum_pairwise(loop, job, (begin + end) / 2, end, second.data());
  for (int64_t c = 0; c < job.table.channels; ++c) out[c] += second[c];
}

template <class Real>
void fold_long_list(FoldLoop loop, const Folding& job, int64_t list, Real* out) {
  const int64_t begin = job.lists.start(list);
  const int64_t end = job.lists.start(list + 1);
  for (int64_t c = 0; c < job.table.channels; c += kPairwiseChannels) {
    const int64_t channels = std::min(kPairwiseChannels, job.table.channels - c);
    const Folding part{job.fold == Fold::Mean ? Fold::Sum : job.fold,
                       job.table.columns(c, channels), job.lists, job.winners.columns(c, channels),
                       list};
    sum_pairwise(channels == job.table.channels ? loop : loop_of(part), part, begin, end, out + c);
  }
  if (job.fold != Fold::Mean) return;
  for (Real& sum : std::span(out, job.table.channels)) sum /= static_cast<Real>(end - begin);
}

}  // namespace

void fold_rows(const Folding& job, int64_t first, int64_t count, void* out, int64_t stride) {
  const FoldLoop loop = loop_of(job);
  const bool sums = job.fold == Fold::Sum || job.fold == Fold::Mean || job.fold == Fold::SumOfWins;
  const auto row_of = [&](int64_t list) -> void* {
    return static_cast<std::byte*>(out) + (list - first) * stride * size_of(job.table.dtype);
  };
  for (int64_t list = first, end = first + count; list < end; ++list) {
    if (!sums || job.lists.start(list + 1) - job.lists.start(list) <= kMaxSerialTerms)
      list = loop(job, list, end, row_of(list), stride);
    if (list == end) return;
    job.table.dtype == DType::Float64
        ? fold_long_list(loop, job, list, static_cast<double*>(row_of(list)))
        : fold_long_list(loop, job, list, static_cast<float*>(row_of(list)));
  }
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
