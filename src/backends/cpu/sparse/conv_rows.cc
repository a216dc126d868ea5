// Gather, multiply and accumulate in one kernel. A block takes a few pairs of one tap, broadcasts
// their inputs straight from memory, holds the products in registers, and adds them to a tile of
// outputs that stays in cache. No product is spent on an empty cell.

#include "backends/cpu/sparse/conv.h"
#include "backends/cpu/sparse/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/conv_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/sparse/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Limits on a tile of outputs: rough estimates of what stays in the L2 cache. Longer tiles make
/// longer runs of pairs, and so reuse each tap's weights more.
constexpr int64_t kTileBytes = 256 << 10;
constexpr int64_t kMaxTileRows = 1024;
/// Larger weights would not stay in cache between their packing and their use. A rough estimate.
constexpr int64_t kMaxCachedWeightBytes = 4 << 20;

/// A range of the columns of one tap's product.
template <class Real>
struct Product {
  const Real* x;
  int64_t x_stride;
  int64_t depth;
  const Real* weights;  ///< At the first column.
  Real* tile;           ///< Likewise.
  int64_t tile_stride;
  int64_t first_row;
  bool is_first = true;  ///< Later columns find the inputs in cache.

  Real* row(int64_t target) const { return tile + (target - first_row) * tile_stride; }
};

/// Multiplies `count` pairs, at most kRows, by kVectors of columns.
template <int kRows, int kVectors, class Real>
HWY_INLINE void multiply_block(const Product<Real>& product, const int32_t* targets,
                               const int32_t* sources, int64_t count) {
  using D = Tag<Real>;
  constexpr int64_t kPanel = panel_width(dtype_of<Real>());
  const D d;
  const int64_t depth = product.depth;
  const Real* inputs[kRows];
  hn::Vec<D> sums[kRows][kVectors];
  FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
    inputs[r] = product.x + sources[r < count ? r : 0] * product.x_stride;
    FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = Zero(d);
  }
  const Real* line = product.weights;
  int64_t k = 0;
  do {
    hn::Vec<D> weights[kVectors];
    FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const int64_t column = v * kLanes<D>;
      weights[v] = Load(d, line + column / kPanel * kPanel * depth + column % kPanel);
    }
    FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
      const auto input = Set(d, inputs[r][k]);
      FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = MulAdd(input, weights[v], sums[r][v]);
      }
    }
    line += kPanel;
  } while (++k < depth);
  FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
    if (r >= count) break;
    Real* const row = product.row(targets[r]);
    FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
      Store(Add(Load(d, row + v * kLanes<D>), sums[r][v]), d, row + v * kLanes<D>);
    }
  }
}

template <int kVectors, class Real>
HWY_NOINLINE void multiply_run(const Product<Real> product, const PairRun run) {
  // Each row needs a general register for its address.
  constexpr int kRows = std::min(kAccumulators / kVectors, 8);
  int64_t i = 0;
  for (; i + kRows <= run.size; i += kRows) {
    if (product.is_first && i + 2 * kRows <= run.tap_size) {
      prefetch_rows<kRows>(product.x, product.x_stride, product.depth, run.sources + i + kRows);
    }
    multiply_block<kRows, kVectors>(product, run.targets + i, run.sources + i, kRows);
  }
  for (; i < run.size; i += kRows / 2) {
    multiply_block<kRows / 2, kVectors>(product, run.targets + i, run.sources + i, run.size - i);
  }
}

/// The depth of one vector of columns whose weights fit the registers.
constexpr int kResidentDepth = kHas32Registers ? 16 : 8;

/// For a single vector of columns, a block does too little to pay for loading its weights. Here
/// they stay in registers, while the pairs stream past.
template <class Real>
HWY_NOINLINE void multiply_by_resident_weights(const Product<Real> product, const PairRun run) {
  using D = Tag<Real>;
  constexpr int kRows = 4;           // Enough independent sums to hide the latency of each.
  constexpr int kAhead = 4 * kRows;  // The prefetch distance in pairs. A rough estimate.
  const D d;
  hn::Vec<D> weights[kResidentDepth];
  FOVEAL_UNROLLED for (int k = 0; k < kResidentDepth; ++k) {
    weights[k] = Load(d, product.weights + k * panel_width(dtype_of<Real>()));
  }
  const auto multiply = [&](int64_t first, auto count) HWY_ATTR {
    constexpr int kCount = decltype(count)::value;
    const Real* inputs[kCount];
    hn::Vec<D> sums[kCount];
    FOVEAL_UNROLLED for (int r = 0; r < kCount; ++r) {
      inputs[r] = product.x + run.sources[first + r] * product.x_stride;
      sums[r] = Mul(Set(d, inputs[r][0]), weights[0]);
    }
    FOVEAL_UNROLLED for (int k = 1; k < kResidentDepth; ++k) {
      FOVEAL_UNROLLED for (int r = 0; r < kCount; ++r) {
        sums[r] = MulAdd(Set(d, inputs[r][k]), weights[k], sums[r]);
      }
    }
    FOVEAL_UNROLLED for (int r = 0; r < kCount; ++r) {
      Real* const row = product.row(run.targets[first + r]);
      Store(Add(Load(d, row), sums[r]), d, row);
    }
  };
  int64_t i = 0;
  for (; i + kRows <= run.size; i += kRows) {
    if (i + kAhead + kRows <= run.tap_size) {
      FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
        hwy::Prefetch(product.x + run.sources[i + kAhead + r] * product.x_stride + kResidentDepth -
                      1);
      }
    }
    multiply(i, std::integral_constant<int, kRows>());
  }
  for (; i < run.size; ++i) multiply(i, std::integral_constant<int, 1>());
}

template <class Real>
void multiply_tap(const Product<Real>& whole, const PairRun& run) {
  constexpr int64_t kPanel = panel_width(dtype_of<Real>());
  for_column_blocks<Real>(whole.tile_stride, [&](int64_t column, auto vectors) HWY_ATTR {
    Product<Real> part = whole;
    part.weights += column / kPanel * kPanel * whole.depth + column % kPanel;
    part.tile += column;
    part.is_first = column == 0;
    constexpr int kVectors = decltype(vectors)::value;
    for (; kVectors == 1 && part.depth >= kResidentDepth; part.depth -= kResidentDepth) {
      multiply_by_resident_weights(part, run);
      part.x += kResidentDepth;
      part.weights += kResidentDepth * kPanel;
    }
    if (part.depth > 0) multiply_run<kVectors>(part, run);
  });
}

template <class Real>
void convolve(const Context& context, const ConstView& x, const backend::PairList& list,
              const TapMatrices& matrices, const std::optional<ConstView>& bias, const View& out) {
  const Tag<Real> d;
  const int64_t depth = x.shape[1];
  const int64_t width = padded_width<Real>(out.shape[1]);
  const int64_t row_bytes = width * sizeof(Real);
  const bool streaming = should_stream(out.size() * size_of(out.dtype));
  Scratch scratch(context);
  // A tile reads all the weights, so where those are large it is worth outgrowing the cache.
  const int64_t tile_rows =
      std::clamp<int64_t>(std::max(kTileBytes / row_bytes, 2 * depth), 1, kMaxTileRows);
  // With few tiles, each packs a tap just before its use, and so finds it in cache.
  Dims shape = matrices.packed_shape();
  const int64_t tap_size = shape[1] * shape[2] * shape[3];
  const bool is_large = shape[0] * tap_size * int64_t{sizeof(Real)} > kMaxCachedWeightBytes;
  const bool packs_per_tile =
      matrices.packed == nullptr && out.shape[0] <= (is_large ? 4 : 1) * tile_rows;
  Tiling tiling(context, list, out.shape[0], tile_rows,
                work_of_products(list.targets.size() + out.shape[0], depth, width), scratch,
                packs_per_tile ? 1 : Tiling::kTasksPerWorker);
  const auto* packed = static_cast<const Real*>(matrices.packed);
  Real* packing = nullptr;
  if (packed == nullptr) {
    if (packs_per_tile) shape[0] = tiling.workers();
    const View buffer = scratch.take_array(shape, dtype_of<Real>());
    if (!packs_per_tile) matrices.pack_all(context, buffer);
    packed = packing = address_of<Real>(buffer);
  }
  const int64_t tile_size = tiling.tile_rows() * width;
  auto* const tiles = scratch.take<Real>(tiling.workers() * tile_size);
  auto* const start = scratch.take<Real>(width);
  for (int64_t c = 0; c < width; ++c) {
    start[c] = bias && c < out.shape[1] ? load_as<Real>(*bias, offset_of(*bias, c)) : 0;
  }

  const auto convolve_tile = [&](int64_t first, int64_t rows, TapCursors& cursors,
                                 int worker) HWY_ATTR {
    Real* const tile = tiles + worker * tile_size;
    const int64_t stride = width;
    const Real* const initial = start;
    for (Real* row = tile; row < tile + rows * stride; row += stride) {
      for (int64_t c = 0; c < stride; c += kLanes<Tag<Real>>)
        Store(Load(d, initial + c), d, row + c);
    }
    for (int64_t tap = 0; tap < cursors.taps() && depth > 0; ++tap) {
      const PairRun run = cursors.take(tap, first + rows);
      if (run.size == 0) continue;
      Real* const own = packs_per_tile ? packing + worker * tap_size : nullptr;
      if (packs_per_tile) matrices.pack_tap(tap, own);
      const Real* const weights = packs_per_tile ? own : packed + tap * tap_size;
      multiply_tap<Real>({address_of<Real>(x), x.strides[0], depth, weights, tile, width, first},
                         run);
    }
    write_rows(tile, width, first, rows, out, streaming);
  };
  tiling.for_each(std::cref(convolve_tile));
}

}  // namespace

void convolve_any(const Context& context, const ConstView& x, const backend::PairList& list,
                  const TapMatrices& matrices, const std::optional<ConstView>& bias,
                  const View& out) {
  if (x.dtype == DType::Float64) return convolve<double>(context, x, list, matrices, bias, out);
  convolve<float>(context, x, list, matrices, bias, out);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(convolve_any);

void convolve_rows(const Context& context, const ConstView& x, const backend::PairList& list,
                   const TapMatrices& matrices, const std::optional<ConstView>& bias,
                   const View& out) {
  HWY_DYNAMIC_DISPATCH(convolve_any)(context, x, list, matrices, bias, out);
}

}  // namespace foveal::cpu
#endif
