#include "backends/cpu/sparse/pool.h"

#include <limits>

#include "backends/cpu/sparse/rows.h"
#include "backends/cpu/sparse/tiles.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "foveal/backend/sparse/pool.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/pool.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// The prefetch distance, in pairs. A rough estimate of what hides a cache miss.
constexpr int64_t kPairsAhead = 8;

template <class Real>
using Short = hn::CappedTag<Real, kShortRow>;

template <class D>
constexpr bool kIsShort = kLanes<D> < kLanes<Tag<hn::TFromD<D>>>;

constexpr bool counts_pairs(Fold fold) { return fold == Fold::Maximum || fold == Fold::Mean; }

/// Offsets into a matrix: for this pair, and for the one to prefetch.
struct Offsets {
  int64_t now;
  int64_t ahead;
};

/// Up to a vector of the channels of one pair. The inputs are of type T.
template <class T, class D>
struct PairLanes {
  template <class Stored = T>
  HWY_INLINE hn::Vec<D> read(const void* matrix, Offsets offsets) const {
    const auto* const elements = static_cast<const Stored*>(matrix);
    if constexpr (!kIsShort<D>) hwy::Prefetch(elements + offsets.ahead);
    return load_up_to(D(), elements + offsets.now, count);
  }

  int64_t tap;
  int64_t source_row;
  Offsets target;
  Offsets source;
  int64_t count;
};

template <class V>
HWY_INLINE auto is_same_value(V a, V b) {
  return Or(Eq(a, b), And(IsNaN(a), IsNaN(b)));
}

/// Updates an output with one pair. Taps are held as floats, so that they fit the same lanes.
template <Fold kFold, class T, class D>
HWY_INLINE hn::Vec<D> step(hn::Vec<D> old, const FoldInputs& in, const PairLanes<T, D>& pair) {
  using Real = Wide<T>;
  const D d;
  if constexpr (kFold == Fold::Maximum) {
    // Max treats NaN and signed zeros differently on each instruction set.
    const auto value = pair.read(in.x, pair.source);
    return IfThenElse(Or(Gt(value, old), IsNaN(value)), value, old);
  } else if constexpr (kFold == Fold::Mean) {
    return Add(old, pair.read(in.x, pair.source));
  } else if constexpr (kFold == Fold::GradientOfAllMaxima) {
    const auto wins = is_same_value(pair.read(in.x, pair.target), pair.read(in.y, pair.source));
    return Add(old, IfThenElseZero(wins, pair.read(in.grad, pair.source)));
  } else if constexpr (kFold == Fold::FirstWinningTap) {
    const auto wins = is_same_value(pair.read(in.x, pair.source), pair.read(in.y, pair.target));
    return IfThenElse(wins, Min(old, Set(d, static_cast<Real>(pair.tap))), old);
  } else if constexpr (kFold == Fold::GradientOfWinningTap) {
    const auto winners = pair.template read<Real>(in.extra, pair.source);
    // The rows of a duplicate site share a tap.
    const auto wins =
        And(Eq(winners, Set(d, static_cast<Real>(pair.tap))),
            is_same_value(pair.read(in.x, pair.target), pair.read(in.y, pair.source)));
    return Add(old, IfThenElseZero(wins, pair.read(in.grad, pair.source)));
  } else {
    const auto weight = Set(d, static_cast<const Real*>(in.extra)[pair.source_row]);
    return MulAdd(pair.read(in.grad, pair.source), weight, old);
  }
}

/// Only this loop is compiled for each fold and stored type.
template <Fold kFold, class T, class D>
void fold_run(const FoldInputs& given_inputs, const RowTile& given_tile, int32_t* pair_counts,
              int64_t tap, const PairRun& given_run) {
  const D d;
  // Copies, which the stores below cannot alias. As arguments they would go through the stack.
  const FoldInputs inputs = given_inputs;
  const RowTile tile = given_tile;
  const PairRun run = given_run;
  const int64_t channels = inputs.channels;
  for (int64_t i = 0; i < run.size; ++i) {
    const int64_t target = run.targets[i];
    const int64_t source = run.sources[i];
    const int64_t ahead = std::min(i + kPairsAhead, run.tap_size - 1);
    const int64_t target_ahead = run.targets[ahead];
    const int64_t source_ahead = run.sources[ahead];
    if constexpr (counts_pairs(kFold)) ++pair_counts[target - tile.first];
    auto* const row = static_cast<Wide<T>*>(tile.data) + (target - tile.first) * tile.width;
    const auto update = [&](int64_t c, int64_t count) HWY_ATTR {
      const PairLanes<T, D> pair{tap,
                                 source,
                                 {target * channels + c, target_ahead * channels + c},
                                 {source * channels + c, source_ahead * channels + c},
                                 count};
      Store(step<kFold>(Load(d, row + c), inputs, pair), d, row + c);
    };
    if constexpr (kIsShort<D>) {
      update(0, channels);
    } else {
      int64_t c = 0;
      for (; c + kLanes<D> <= channels; c += kLanes<D>) update(c, kLanes<D>);
      if (c < channels) update(c, channels - c);
    }
  }
}

using FoldRun = void (*)(const FoldInputs&, const RowTile&, int32_t*, int64_t, const PairRun&);

/// In the order of Fold.
template <class T, class D>
constexpr std::array<FoldRun, 6> kFoldRuns{fold_run<Fold::Maximum, T, D>,
                                           fold_run<Fold::Mean, T, D>,
                                           fold_run<Fold::GradientOfAllMaxima, T, D>,
                                           fold_run<Fold::FirstWinningTap, T, D>,
                                           fold_run<Fold::GradientOfWinningTap, T, D>,
                                           fold_run<Fold::WeightedGradient, T, D>};

template <class Real>
void fold_as(Fold fold, FoldRun fold_pairs, const FoldInputs& inputs, const RowTile tile,
             int32_t* pair_counts, TapCursors& cursors) {
  constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
  const Tag<Real> d;
  const auto initial = Set(d, fold == Fold::Maximum           ? -kInfinity
                              : fold == Fold::FirstWinningTap ? kInfinity
                                                              : 0);
  auto* row = static_cast<Real*>(tile.data);
  for (int64_t i = 0; i < tile.rows * tile.width; i += kLanes<Tag<Real>>)
    Store(initial, d, row + i);
  std::fill_n(pair_counts, tile.rows, 0);
  for (int64_t tap = 0; tap < cursors.taps(); ++tap) {
    const PairRun run = cursors.take(tap, tile.first + tile.rows);
    if (run.size > 0) fold_pairs(inputs, tile, pair_counts, tap, run);
  }
  for (int64_t i = 0; counts_pairs(fold) && i < tile.rows; ++i, row += tile.width) {
    const int32_t count = pair_counts[i];
    if (count == 0) std::fill_n(row, tile.width, Real{0});
    if (fold != Fold::Mean || count < 2) continue;
    const Short<Real> ds;
    for (int64_t c = 0; c < tile.width; c += kLanes<Short<Real>>)
      Store(Div(Load(ds, row + c), Set(ds, static_cast<Real>(count))), ds, row + c);
  }
}

}  // namespace

/// `pair_counts` is work space, one per row.
void fold_tile(Fold fold, const FoldInputs& inputs, const RowTile& tile, int32_t* pair_counts,
               TapCursors& cursors) {
  const FoldRun run = visit_float(inputs.dtype, [&]<class T>(T) HWY_ATTR {
    const auto& runs =
        inputs.channels <= kShortRow ? kFoldRuns<T, Short<Wide<T>>> : kFoldRuns<T, Tag<Wide<T>>>;
    return runs[static_cast<int>(fold)];
  });
  const auto apply = inputs.dtype == DType::Float64 ? fold_as<double> : fold_as<float>;
  apply(fold, run, inputs, tile, pair_counts, cursors);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(fold_tile);

namespace {

/// Limits on a tile of outputs. Rough estimates, which leave most of the L2 cache to the inputs.
constexpr int64_t kTileBytes = 64 << 10;
constexpr int64_t kMaxTileRows = 1024;

void fold_pairs(const Context& context, Fold fold, const backend::PairList& list,
                const FoldInputs& inputs, const View& output) {
  Scratch scratch(context);
  const DenseOutput out(output, scratch);
  int64_t width = padded_channels(inputs.dtype, inputs.channels);
  if (inputs.channels <= kShortRow) width = std::min(width, kShortRow);
  const int64_t row_bytes = width * size_of(compute_type(inputs.dtype));
  const Tiling tiling(context, out.view(),
                      std::clamp<int64_t>(kTileBytes / row_bytes, 1, kMaxTileRows),
                      saturating_product(list.targets.size() + output.shape[0], row_bytes));
  const int64_t counts_size = round_up(tiling.tile_rows(), kCacheLine);
  auto* const counts = scratch.take<int32_t>(tiling.workers() * counts_size);
  const auto fill = [&](const RowTile& tile, TapCursors& cursors, int worker) {
    HWY_DYNAMIC_DISPATCH(fold_tile)(fold, inputs, tile, counts + worker * counts_size, cursors);
  };
  tiling.for_each(list, width, std::cref(fill));
  out.commit(context);
}

const void* dense_data(const Context& context, const ConstView& matrix, Scratch& scratch) {
  return address_of(dense_input(context, matrix, scratch));
}

template <Fold kFold, class Pool>
void pool(const Context& context, const Pool& call) {
  Scratch scratch(context);
  const FoldInputs inputs{call.x.dtype, call.x.shape[1], dense_data(context, call.x, scratch)};
  fold_pairs(context, kFold, call.forward, inputs, call.out);
}

/// 1 over the number of pairs of each output.
template <class Real>
const void* mean_weights(const backend::PairList& forward, int64_t outputs, Scratch& scratch) {
  const std::span<Real> weights = scratch.take_span<Real>(outputs);
  std::fill(weights.begin(), weights.end(), Real{0});
  for (const int32_t output : forward.targets.elements<int32_t>()) ++weights[output];
  for (Real& weight : weights) weight = 1 / std::max(weight, Real{1});
  return weights.data();
}

}  // namespace

template <>
void kernel(const Context& context, const backend::SparseMaxPool& call) {
  pool<Fold::Maximum>(context, call);
}

template <>
void kernel(const Context& context, const backend::SparseMaxPoolBackward& call) {
  Scratch scratch(context);
  FoldInputs inputs{call.x.dtype, call.x.shape[1], dense_data(context, call.x, scratch),
                    dense_data(context, call.y, scratch), dense_data(context, call.grad, scratch)};
  if (call.ties == sparse::Ties::All)
    return fold_pairs(context, Fold::GradientOfAllMaxima, call.backward, inputs, call.out);
  const View taps = scratch.take_array(call.y.shape, compute_type(inputs.dtype));
  if (taps.size() > 0) fold_pairs(context, Fold::FirstWinningTap, call.forward, inputs, taps);
  inputs.extra = address_of(taps);
  fold_pairs(context, Fold::GradientOfWinningTap, call.backward, inputs, call.out);
}

template <>
void kernel(const Context& context, const backend::SparseAvgPool& call) {
  pool<Fold::Mean>(context, call);
}

template <>
void kernel(const Context& context, const backend::SparseAvgPoolBackward& call) {
  Scratch scratch(context);
  FoldInputs inputs{call.grad.dtype, call.grad.shape[1]};
  inputs.grad = dense_data(context, call.grad, scratch);
  const auto weights = inputs.dtype == DType::Float64 ? mean_weights<double> : mean_weights<float>;
  inputs.extra = weights(call.forward, call.grad.shape[0], scratch);
  fold_pairs(context, Fold::WeightedGradient, call.backward, inputs, call.out);
}

}  // namespace foveal::cpu
#endif
