#include "backends/cpu/sparse/pool.h"

#include "backends/cpu/cache.h"
#include "backends/cpu/sparse/conv_packing.h"
#include "backends/cpu/sparse/rows.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "foveal/backend/sparse/pool.h"

namespace foveal::cpu {
namespace {

/// Limits on a tile of outputs. Rough estimates, which leave most of the L2 cache to the inputs.
constexpr int64_t kTileBytes = 64 << 10;
constexpr int64_t kMaxTileRows = 1024;

void fold_pairs(const Context& context, Fold fold, const backend::PairList& list,
                const FoldInputs& inputs, const View& output) {
  Scratch scratch(context);
  const DenseOutput out(output, scratch);
  const int64_t rows = output.shape[0];
  int64_t width = padded_channels(inputs.dtype, inputs.channels);
  if (inputs.channels <= kShortRow) width = std::min(width, kShortRow);
  const int64_t row_bytes = width * size_of(compute_type(inputs.dtype));
  const bool streaming = should_stream(output.size() * size_of(output.dtype));
  Tiling tiling(context, list, rows, std::clamp<int64_t>(kTileBytes / row_bytes, 1, kMaxTileRows),
                saturating_product(list.targets.size() + rows, row_bytes), scratch);
  const int64_t tile_bytes = round_up(tiling.tile_rows() * row_bytes, kCacheLine);
  const int64_t counts_size = round_up(tiling.tile_rows(), kCacheLine);
  auto* const tiles = scratch.take<std::byte>(tiling.workers() * tile_bytes);
  auto* const counts = scratch.take<int32_t>(tiling.workers() * counts_size);
  const auto run_tile = [&](int64_t first, int64_t count, TapCursors& cursors, int worker) {
    const FoldTile tile{tiles + worker * tile_bytes, counts + worker * counts_size, first, count,
                        width};
    fold_tile(fold, inputs, tile, cursors);
    write_rows(tile.data, width, first, count, out.view(), streaming);
  };
  tiling.for_each(std::cref(run_tile));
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
