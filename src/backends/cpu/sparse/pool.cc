#include "foveal/backend/sparse/pool.h"
#include "backends/kernels.h"

#include <limits>

#include "backends/cpu/sparse/tiles.h"
#include "backends/cpu/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/pool.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/sparse/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTileBytes = 64 << 10;

/// How many pairs ahead rows are fetched. The hardware cannot foresee which come next.
constexpr int64_t kLookAhead = 8;

/// For short rows, from which a whole vector would reach into the next cache line.
template <class Real>
using Short = hn::CappedTag<Real, 4>;

template <class D>
constexpr bool kIsShort = kLanes<D> < kLanes<Tag<hn::TFromD<D>>>;

/// Offsets into a matrix of features: for this pair, and for a later one.
struct Offsets {
  int64_t now;
  int64_t later;
};

/// A vector's worth of the channels of one pair.
template <class D>
struct Lanes {
  D d;
  int64_t tap;
  int64_t source_row;
  Offsets target;
  Offsets source;
  int64_t count;
};

enum class Finish { AsIs, ZeroIfUnfed, Mean };

template <class D, class Real>
void finish_rows(D d, Finish finish, Real* tile, int64_t rows, int64_t width,
                 const int32_t* counts) {
  for (int64_t row = 0; row < rows; ++row, tile += width) {
    if (finish == Finish::ZeroIfUnfed && counts[row] == 0) std::fill_n(tile, width, Real{0});
    if (finish != Finish::Mean) continue;
    const auto divisor = Set(d, static_cast<Real>(std::max(counts[row], 1)));
    for (int64_t c = 0; c < width; c += kLanes<D>) {
      Store(Div(Load(d, tile + c), divisor), d, tile + c);
    }
  }
}

template <class T, class D, class Fold>
void fold_in_vectors(const Context& context, const backend::PairList& list, const View& out,
                     Wide<T> initial, Finish finish, const Fold& fold) {
  using Real = Wide<T>;
  constexpr int64_t kStep = kLanes<D>;
  const int64_t width = round_up(out.shape[1], kStep);
  const int64_t row_bytes = width * sizeof(Real);
  const bool streaming = should_stream(out.size() * sizeof(T));
  Scratch scratch(context);
  Tiling tiling(context, list, out.shape[0], std::clamp<int64_t>(kTileBytes / row_bytes, 1, 1024),
                saturating_product(list.targets.size() + out.shape[0], row_bytes), scratch);
  const int64_t tile_size = tiling.tile_rows() * width;
  const int64_t counts_size = round_up(tiling.tile_rows(), kCacheLine);
  auto* const tiles = scratch.take<Real>(tiling.workers() * tile_size);
  auto* const all_counts = scratch.take<int32_t>(tiling.workers() * counts_size);

  tiling.for_each([&](int64_t first, int64_t rows, TapCursors& cursors, int worker) HWY_ATTR {
    // Copies, which the compiler need not read again after each store.
    const Fold step = fold;
    const int64_t channels = out.shape[1];
    const int64_t stride = width;
    const bool is_counted = finish != Finish::AsIs;
    const D d;
    Real* const tile = tiles + worker * tile_size;
    int32_t* const counts = all_counts + worker * counts_size;
    std::fill_n(counts, rows, 0);
    const auto start = Set(d, initial);
    for (int64_t i = 0; i < rows * stride; i += kStep) Store(start, d, tile + i);

    for (int64_t tap = 0; tap < cursors.taps(); ++tap) {
      const PairRun run = cursors.take(tap, first + rows);
      for (int64_t i = 0; i < run.size; ++i) {
        const int64_t target = run.targets[i];
        const int64_t source = run.sources[i];
        const int64_t later = std::min(i + kLookAhead, run.tap_size - 1);
        const int64_t later_target = run.targets[later];
        const int64_t later_source = run.sources[later];
        if (is_counted) ++counts[target - first];
        Real* const row = tile + (target - first) * stride;
        const auto update = [&](int64_t c, int64_t count) HWY_ATTR {
          const Lanes<D> lanes{d,
                               tap,
                               source,
                               {target * channels + c, later_target * channels + c},
                               {source * channels + c, later_source * channels + c},
                               count};
          Store(step(Load(d, row + c), lanes), d, row + c);
        };
        if constexpr (kIsShort<D>) {
          update(0, channels);
          continue;
        }
        int64_t c = 0;
        for (; c + kStep <= channels; c += kStep) update(c, kStep);
        if (c < channels) update(c, channels - c);
      }
    }
    if (is_counted) finish_rows(d, finish, tile, rows, stride, counts);
    write_rows(tile, width, first, rows, out, streaming);
  });
}

/// Each element of the dense `out` starts as `initial`, and becomes fold(itself, lanes) for each of
/// its row's pairs.
template <class T, class Fold>
void fold_pairs(const Context& context, const backend::PairList& list, const View& out,
                Wide<T> initial, Finish finish, const Fold& fold) {
  if (out.shape[1] <= kLanes<Short<Wide<T>>>) {
    return fold_in_vectors<T, Short<Wide<T>>>(context, list, out, initial, finish, fold);
  }
  fold_in_vectors<T, Tag<Wide<T>>>(context, list, out, initial, finish, fold);
}

template <class T, class D>
HWY_INLINE auto read(const T* matrix, Offsets offsets, const Lanes<D>& at) {
  if constexpr (!kIsShort<D>) hwy::Prefetch(matrix + offsets.later);
  return load_up_to(at.d, matrix + offsets.now, at.count);
}

template <class V>
HWY_INLINE auto is_same_value(V a, V b) {
  return Or(Eq(a, b), And(IsNaN(a), IsNaN(b)));
}

template <class T>
void take_maxima(const Context& context, const backend::PairList& forward, const T* x,
                 const View& out) {
  fold_pairs<T>(context, forward, out, -std::numeric_limits<Wide<T>>::infinity(),
                Finish::ZeroIfUnfed, [x](auto most, const auto& at) HWY_ATTR {
                  // Max treats NaN and signed zeros differently on each instruction set.
                  const auto value = read(x, at.source, at);
                  return IfThenElse(Or(Gt(value, most), IsNaN(value)), value, most);
                });
}

template <class T>
void route_to_all_maxima(const Context& context, const backend::PairList& backward, const T* grad,
                         const T* x, const T* y, const View& out) {
  fold_pairs<T>(context, backward, out, 0, Finish::AsIs, [=](auto sum, const auto& at) HWY_ATTR {
    const auto wins = is_same_value(read(x, at.target, at), read(y, at.source, at));
    return Add(sum, IfThenElseZero(wins, read(grad, at.source, at)));
  });
}

/// First finds each output's winning tap, held as a float so that it fits the same lanes.
template <class T>
void route_to_first_maximum(const Context& context, const backend::SparseMaxPoolBackward& call,
                            const T* grad, const T* x, const T* y, const View& out) {
  using Real = Wide<T>;
  Scratch scratch(context);
  const View winning_taps = scratch.take_array(call.y.shape, dtype_of<Real>());
  if (winning_taps.size() > 0) {
    fold_pairs<Real>(context, call.forward, winning_taps, std::numeric_limits<Real>::max(),
                     Finish::AsIs, [=](auto first, const auto& at) HWY_ATTR {
                       const auto tap = Set(at.d, static_cast<Real>(at.tap));
                       const auto wins =
                           is_same_value(read(x, at.source, at), read(y, at.target, at));
                       return IfThenElse(wins, Min(first, tap), first);
                     });
  }
  const Real* const winners = address_of<Real>(winning_taps);
  fold_pairs<T>(context, call.backward, out, 0, Finish::AsIs,
                [=](auto sum, const auto& at) HWY_ATTR {
                  const auto tap = Set(at.d, static_cast<Real>(at.tap));
                  const auto wins = Eq(read(winners, at.source, at), tap);
                  return Add(sum, IfThenElseZero(wins, read(grad, at.source, at)));
                });
}

template <class T>
void take_means(const Context& context, const backend::PairList& forward, const T* x,
                const View& out) {
  fold_pairs<T>(context, forward, out, 0, Finish::Mean, [x](auto sum, const auto& at) HWY_ATTR {
    return Add(sum, read(x, at.source, at));
  });
}

template <class T>
void share_evenly(const Context& context, const backend::SparseAvgPoolBackward& call, const T* grad,
                  const View& out) {
  using Real = Wide<T>;
  Scratch scratch(context);
  const std::span<Real> shares = scratch.take_span<Real>(call.grad.shape[0]);
  std::fill(shares.begin(), shares.end(), Real{0});
  for (const int32_t output : call.forward.targets.elements<int32_t>()) ++shares[output];
  for (Real& share : shares) share = 1 / std::max(share, Real{1});
  fold_pairs<T>(context, call.backward, out, 0, Finish::AsIs,
                [=](auto sum, const auto& at) HWY_ATTR {
                  const auto share = Set(at.d, shares[at.source_row]);
                  return MulAdd(read(grad, at.source, at), share, sum);
                });
}

/// Calls kernel(elements of `input`, dense view of `output`).
template <class Kernel>
void with_dense_arrays(const Context& context, const ConstView& input, const View& output,
                       const Kernel& kernel) {
  Scratch scratch(context);
  const ConstView dense = dense_input(context, input, scratch);
  const DenseOutput out(output, scratch);
  visit_float(dense.dtype,
              [&](auto tag) HWY_ATTR { kernel(address_of<decltype(tag)>(dense), out.view()); });
  out.commit(context);
}

}  // namespace

void sparse_max_pool(const Context& context, const backend::SparseMaxPool& call) {
  with_dense_arrays(context, call.x, call.out, [&](const auto* x, const View& out) HWY_ATTR {
    take_maxima(context, call.forward, x, out);
  });
}

void sparse_max_pool_backward(const Context& context, const backend::SparseMaxPoolBackward& call) {
  Scratch scratch(context);
  const ConstView x = dense_input(context, call.x, scratch);
  const ConstView y = dense_input(context, call.y, scratch);
  with_dense_arrays(context, call.grad, call.out, [&](const auto* grad, const View& out) HWY_ATTR {
    using T = std::remove_cvref_t<decltype(*grad)>;
    if (call.ties == sparse::Ties::All) {
      route_to_all_maxima(context, call.backward, grad, address_of<T>(x), address_of<T>(y), out);
    } else {
      route_to_first_maximum(context, call, grad, address_of<T>(x), address_of<T>(y), out);
    }
  });
}

void sparse_avg_pool(const Context& context, const backend::SparseAvgPool& call) {
  with_dense_arrays(context, call.x, call.out, [&](const auto* x, const View& out) HWY_ATTR {
    take_means(context, call.forward, x, out);
  });
}

void sparse_avg_pool_backward(const Context& context, const backend::SparseAvgPoolBackward& call) {
  with_dense_arrays(context, call.grad, call.out, [&](const auto* grad, const View& out) HWY_ATTR {
    share_evenly(context, call, grad, out);
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(sparse_max_pool);
HWY_EXPORT(sparse_max_pool_backward);
HWY_EXPORT(sparse_avg_pool);
HWY_EXPORT(sparse_avg_pool_backward);

template <>
backend::Kernel<backend::SparseMaxPool> kernel() {
  return {FOVEAL_DISPATCH(sparse_max_pool)};
}

template <>
backend::Kernel<backend::SparseMaxPoolBackward> kernel() {
  return {FOVEAL_DISPATCH(sparse_max_pool_backward)};
}

template <>
backend::Kernel<backend::SparseAvgPool> kernel() {
  return {FOVEAL_DISPATCH(sparse_avg_pool)};
}

template <>
backend::Kernel<backend::SparseAvgPoolBackward> kernel() {
  return {FOVEAL_DISPATCH(sparse_avg_pool_backward)};
}

}  // namespace foveal::cpu
#endif
