// Gather, multiply and accumulate in one kernel. A block takes a few pairs of one tap, broadcasts
// their inputs straight from memory, holds the products in registers, and adds them to a tile of
// outputs that stays in cache. No product is spent on an empty cell.

#include "backends/cpu/sparse/conv.h"
#include "backends/cpu/sparse/tiles.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/conv_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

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

}  // namespace

/// Sets each row of the tile to `start`, and adds each tap's products. weights_of(tap) is packed.
void convolve_tile(const ConstView& x, const void* start, const RowTile tile, TapCursors& cursors,
                   const std::function<const void*(int64_t)>& weights_of) {
  const auto convolve = [&]<class Real>(Real* const rows) HWY_ATTR {
    const Tag<Real> d;
    const auto* const initial = static_cast<const Real*>(start);
    const int64_t width = tile.width;
    for (Real *row = rows, *end = rows + tile.rows * width; row < end; row += width) {
      for (int64_t c = 0; c < width; c += kLanes<Tag<Real>>)
        Store(Load(d, initial + c), d, row + c);
    }
    const int64_t depth = x.shape[1];
    for (int64_t tap = 0; tap < cursors.taps() && depth > 0; ++tap) {
      const PairRun run = cursors.take(tap, tile.first + tile.rows);
      if (run.size == 0) continue;
      const auto* const weights = static_cast<const Real*>(weights_of(tap));
      multiply_tap<Real>(
          {address_of<Real>(x), x.strides[0], depth, weights, rows, width, tile.first}, run);
    }
  };
  if (x.dtype == DType::Float64) return convolve(static_cast<double*>(tile.data));
  convolve(static_cast<float*>(tile.data));
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(convolve_tile);

/// Limits on a tile of outputs: rough estimates of what stays in the L2 cache. Longer tiles make
/// longer runs of pairs, and so reuse each tap's weights more.
constexpr int64_t kTileBytes = 256 << 10;
constexpr int64_t kMaxTileRows = 1024;
/// Larger weights would not stay in cache between their packing and their use. A rough estimate.
constexpr int64_t kMaxCachedWeightBytes = 4 << 20;

namespace {

/// The steps after the bias. `scale` and `shift` are rows, and `residual` is a compute matrix.
template <class Real>
void finish_tile(const RowTile& tile, int64_t channels, const Real* scale, const Real* shift,
                 const std::optional<ConstView>& residual, bool relu) {
  const Real floor = relu ? 0 : -std::numeric_limits<Real>::infinity();
  for (int64_t i = 0; i < tile.rows; ++i) {
    Real* const row = static_cast<Real*>(tile.data) + i * tile.width;
    const Real* const added =
        residual ? address_of<Real>(*residual) + (tile.first + i) * channels : nullptr;
    for (int64_t c = 0; c < channels; ++c) {
      const Real value = row[c] * scale[c] + shift[c] + (added ? added[c] : 0);
      row[c] = value < floor ? floor : value;
    }
  }
}

}  // namespace

void convolve_rows(const Context& context, const ConstView& x, const backend::PairList& list,
                   const TapMatrices& matrices, const sparse::ConvOptions& options,
                   const View& out) {
  const int64_t depth = x.shape[1];
  const int64_t width = padded_channels(x.dtype, out.shape[1]);
  const int64_t element_bytes = size_of(x.dtype);
  // A tile reads all the weights, so where those are large it is worth outgrowing the cache.
  const int64_t tile_rows = std::clamp<int64_t>(
      std::max(kTileBytes / (width * element_bytes), 2 * depth), 1, kMaxTileRows);
  // With few tiles, each packs a tap just before its use, and so finds it in cache.
  Dims shape = matrices.packed_shape();
  const int64_t tap_bytes = shape[1] * shape[2] * shape[3] * element_bytes;
  const bool is_large = shape[0] * tap_bytes > kMaxCachedWeightBytes;
  const bool packs_per_tile =
      matrices.packed == nullptr && out.shape[0] <= (is_large ? 4 : 1) * tile_rows;
  const Tiling tiling(context, out, tile_rows,
                      work_of_products(list.targets.size() + out.shape[0], depth, width),
                      packs_per_tile ? 1 : Tiling::kTasksPerWorker);
  Scratch scratch(context);
  const auto* packed = static_cast<const std::byte*>(matrices.packed);
  std::byte* packing = nullptr;
  if (packed == nullptr) {
    if (packs_per_tile) shape[0] = tiling.workers();
    const View buffer = scratch.take_array(shape, x.dtype);
    if (!packs_per_tile) matrices.pack_all(context, buffer);
    packed = packing = address_of(buffer);
  }
  const auto row_of = [&](const std::optional<ConstView>& given, double otherwise) {
    const View row = scratch.take_array({width}, x.dtype);
    for (int64_t c = 0; c < width; ++c) {
      const bool is_given = given && c < out.shape[1];
      store_float(row, c, is_given ? load_as<double>(*given, offset_of(*given, c)) : otherwise);
    }
    return row;
  };
  const View start = row_of(options.bias, 0);
  const View scale = row_of(options.scale, 1);
  const View shift = row_of(options.shift, 0);
  std::optional<ConstView> residual;
  if (options.residual)
    residual = compute_matrix(context, *options.residual, RowEnd::Exact, scratch);

  const auto fill = [&](const RowTile& tile, TapCursors& cursors, int worker) {
    const auto weights_of = [&](int64_t tap) -> const void* {
      if (!packs_per_tile) return packed + tap * tap_bytes;
      matrices.pack_tap(tap, packing + worker * tap_bytes);
      return packing + worker * tap_bytes;
    };
    HWY_DYNAMIC_DISPATCH(convolve_tile)(x, address_of(start), tile, cursors, std::cref(weights_of));
    if (!options.scale && !options.shift && !residual && !options.relu) return;
    const auto finish = [&]<class Real>(Real) {
      finish_tile(tile, out.shape[1], address_of<Real>(scale), address_of<Real>(shift), residual,
                  options.relu);
    };
    x.dtype == DType::Float64 ? finish(double{}) : finish(float{});
  };
  tiling.for_each(list, width, std::cref(fill));
}

}  // namespace foveal::cpu
#endif
