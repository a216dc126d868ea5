// Gather, multiply and accumulate in one kernel. A block takes a few pairs of one tap, broadcasts
// their inputs straight from memory, holds the products in registers, and adds them to a tile of
// outputs that stays in cache. No product is spent on an empty cell.

#include "backends/cpu/sparse/conv.h"
#include "backends/cpu/sparse/conv_epilogue.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/conv_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// A range of the columns of one tap's product.
template <class Real>
struct Product {
  Rows<const Real> x;
  int64_t depth;
  const Real* weights;  ///< At the first column.
  Rows<Real> tile;      ///< Likewise.
  int64_t columns;
};

/// Where a column starts in packed weights.
template <class Real>
constexpr int64_t packed_offset(uint64_t column, int64_t depth) {
  constexpr uint64_t kPanel = panel_width(dtype_of<Real>());
  return (column - column % kPanel) * depth + column % kPanel;
}

/// Multiplies `count` pairs, at most kRows, by kVectors of columns at a time. Their inputs stay in
/// the L1 cache meanwhile. Each block prefetches a line of the rows `ahead`, `spacing` further on.
template <int kRows, int kVectors, class Real>
HWY_INLINE void multiply_band(const Product<Real>& product, const int32_t* targets,
                              const int32_t* sources, int64_t count, const int32_t* ahead,
                              int64_t spacing) {
  using D = Tag<Real>;
  const D d;
  const int64_t depth = product.depth;
  const Real* inputs[kRows];
  FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) inputs[r] = product.x[sources[r < count ? r : 0]];
  Rows<const Real> later = product.x;
  int64_t column = 0;
  do {
    hn::Vec<D> sums[kRows][kVectors];
    FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
      if (ahead != nullptr) hwy::Prefetch(later[ahead[r]]);
      FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = Zero(d);
    }
    later = later.from(spacing);
    const Real* line = product.weights + packed_offset<Real>(column, depth);
    int64_t k = 0;
    do {
      hn::Vec<D> weights[kVectors];
      FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        weights[v] = Load(d, line + packed_offset<Real>(v * kLanes<D>, depth));
      }
      FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
        const auto input = Set(d, inputs[r][k]);
        FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = MulAdd(input, weights[v], sums[r][v]);
        }
      }
      line += panel_width(dtype_of<Real>());
    } while (++k < depth);
    const Rows<Real> tile = product.tile.from(column);
    FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
      if (r >= count) break;
      Real* const row = tile[targets[r]];
      FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        Store(Add(Load(d, row + v * kLanes<D>), sums[r][v]), d, row + v * kLanes<D>);
      }
    }
  } while ((column += kVectors * kLanes<D>) < product.columns);
}

template <int kVectors, class Real>
HWY_NOINLINE void multiply_run(const Product<Real> product, const PairRun run) {
  // Each row needs a general register for its address.
  constexpr int kRows = std::min(kAccumulators / kVectors, 8);
  // The prefetch distance in pairs, which are quicker the shorter they are. A rough estimate.
  const int64_t distance = std::clamp<int64_t>(384 / product.depth, kRows, 4 * kRows);
  const int64_t spacing = product.depth * kVectors * kLanes<Tag<Real>> / product.columns;
  int64_t i = 0;
  for (; i + kRows <= run.size; i += kRows) {
    const int32_t* const ahead = run.sources + std::min(i + distance, run.tap_size - kRows);
    multiply_band<kRows, kVectors>(product, run.targets + i, run.sources + i, kRows, ahead,
                                   spacing);
  }
  for (; i < run.size; i += kRows / 2) {
    multiply_band<kRows / 2, kVectors>(product, run.targets + i, run.sources + i, run.size - i,
                                       nullptr, 0);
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
      inputs[r] = product.x[run.sources[first + r]];
      sums[r] = Mul(Set(d, inputs[r][0]), weights[0]);
    }
    FOVEAL_UNROLLED for (int k = 1; k < kResidentDepth; ++k) {
      FOVEAL_UNROLLED for (int r = 0; r < kCount; ++r) {
        sums[r] = MulAdd(Set(d, inputs[r][k]), weights[k], sums[r]);
      }
    }
    FOVEAL_UNROLLED for (int r = 0; r < kCount; ++r) {
      Real* const row = product.tile[run.targets[first + r]];
      Store(Add(Load(d, row), sums[r]), d, row);
    }
  };
  int64_t i = 0;
  for (; i + kRows <= run.size; i += kRows) {
    if (i + kAhead + kRows <= run.tap_size) {
      FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
        hwy::Prefetch(product.x[run.sources[i + kAhead + r]] + kResidentDepth - 1);
      }
    }
    multiply(i, std::integral_constant<int, kRows>());
  }
  for (; i < run.size; ++i) multiply(i, std::integral_constant<int, 1>());
}

template <class Real>
void multiply_columns(const Product<Real>& whole, const PairRun& run) {
  for_column_ranges<Real>(0, whole.columns, [&](int64_t first, int64_t end, auto vectors) HWY_ATTR {
    constexpr int kVectors = decltype(vectors)::value;
    Product<Real> part{whole.x, whole.depth,
                       whole.weights + packed_offset<Real>(first, whole.depth),
                       whole.tile.from(first), end - first};
    for (; kVectors == 1 && part.depth >= kResidentDepth; part.depth -= kResidentDepth) {
      multiply_by_resident_weights(part, run);
      part.x = part.x.from(kResidentDepth);
      part.weights += kResidentDepth * panel_width(dtype_of<Real>());
    }
    if (part.depth > 0) multiply_run<kVectors>(part, run);
  });
}

}  // namespace

/// How many columns a run is multiplied by at a time. Every band of pairs reads their weights
/// again, which the L2 cache delivers fast enough for blocks of two vectors, but not of four.
int64_t columns_per_pass(DType dtype, int64_t depth) {
  constexpr int64_t kBytes = kHas32Registers ? 32 << 10 : 128 << 10;
  constexpr int64_t kPanels = 4;  // The widest block.
  return std::max<int64_t>(kBytes / (kPanels * kCacheLine * std::max<int64_t>(depth, 1)), 1) *
         kPanels * panel_width(dtype);
}

/// Adds a run's products to the tile's columns from `first` to `end`, whose panels are `weights`.
void add_products(const ConstView& x, const PairRun& run, const void* weights, const RowTile& tile,
                  int64_t first, int64_t end) {
  const auto add = [&]<class Real>(Real* rows) HWY_ATTR {
    multiply_columns<Real>({Rows<const Real>::at(address_of<Real>(x), x.strides[0]), x.shape[1],
                            static_cast<const Real*>(weights),
                            Rows<Real>::at(rows + first, tile.width, tile.first), end - first},
                           run);
  };
  if (x.dtype == DType::Float64) return add(static_cast<double*>(tile.data));
  add(static_cast<float*>(tile.data));
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(columns_per_pass);
HWY_EXPORT(add_products);

/// Limits on a tile of outputs: rough estimates of what stays in the L2 cache. Longer tiles make
/// longer runs of pairs, and so reuse each tap's weights more.
constexpr int64_t kTileBytes = 256 << 10;
constexpr int64_t kMaxTileRows = 1024;
/// Larger weights would not stay in cache between their packing and their use. A rough estimate.
constexpr int64_t kMaxCachedWeightBytes = 4 << 20;

void convolve_rows(const Context& context, const ConstView& x, const backend::PairList& list,
                   const TapMatrices& matrices, const sparse::ConvOptions& options,
                   const View& out) {
  const int64_t depth = x.shape[1];
  const int64_t width = padded_channels(x.dtype, out.shape[1]);
  const int64_t element_bytes = size_of(x.dtype);
  const int64_t column_bytes = depth * element_bytes;
  const int64_t step = std::min(HWY_DYNAMIC_DISPATCH(columns_per_pass)(x.dtype, depth),
                                round_up(width, panel_width(x.dtype)));
  // A tile reads all the weights, so where those are large it is worth outgrowing the cache.
  const int64_t tile_rows = std::clamp<int64_t>(
      std::max(kTileBytes / (width * element_bytes), 2 * depth), 1, kMaxTileRows);
  // With few tiles, each packs weights just before their use, and so finds them in cache.
  const Dims shape = matrices.packed_shape();
  const int64_t tap_bytes = shape[1] * shape[3] * column_bytes;
  const bool is_large = shape[0] * tap_bytes > kMaxCachedWeightBytes;
  const bool has_few_tiles = out.shape[0] <= (is_large ? 4 : 1) * tile_rows;
  const bool packs_per_tile = has_few_tiles && !matrices.packed;
  // Workers then share out columns if there are enough, or else each would read all the weights.
  const int64_t pairs = list.targets.size();
  const int64_t work = work_of_products(pairs + out.shape[0], depth, width);
  const Tiling by_rows(context, out, tile_rows, work, packs_per_tile ? 1 : Tiling::kTasksPerWorker);
  const int64_t passes = ceil_div(width, step);
  const int column_workers = has_few_tiles ? workers_for(context, passes, work) : 1;
  const bool shares_columns = column_workers >= std::max(by_rows.workers(), 2);
  const Tiling tiling = shares_columns ? Tiling(context, out, tile_rows, 0) : by_rows;

  Scratch scratch(context);
  const Epilogue epilogue(context, options, out, scratch);
  const int workers = shares_columns ? column_workers : tiling.workers();
  TapCursors* const column_cursors = cursors_for(shares_columns ? workers : 0, list, scratch);
  auto* const buffers = scratch.take<std::byte>(packs_per_tile ? workers * step * column_bytes : 0);
  std::optional<ConstView> packed = matrices.packed;
  if (!packed && !packs_per_tile) {
    const View all = scratch.take_array(shape, x.dtype);
    matrices.pack_all(context, all);
    packed = all;
  }
  const std::optional<Nonzeros> nonzeros =
      packed && !shares_columns ? Nonzeros::find(context, x, list, *packed, width, scratch)
                                : std::nullopt;

  const auto weights_of = [&](int64_t tap, int64_t first, int worker) -> const std::byte* {
    if (packed) return address_of(*packed) + tap * tap_bytes + first * column_bytes;
    std::byte* const buffer = buffers + worker * step * column_bytes;
    matrices.pack(tap, first, first + step, buffer);
    return buffer;
  };
  const auto add_taps = [&](const RowTile& tile, int64_t begin, int64_t end, TapCursors& cursors,
                            int worker) {
    for (int64_t tap = 0; tap < cursors.taps() && depth > 0; ++tap) {
      const PairRun run = cursors.take(tap, tile.first + tile.rows);
      if (nonzeros) {
        nonzeros->add_products(run, weights_of(tap, 0, worker), tile);
        continue;
      }
      for (int64_t first = begin; first < end && run.size > 0; first += step) {
        HWY_DYNAMIC_DISPATCH(add_products)
        (x, run, weights_of(tap, first, worker), tile, first, std::min(first + step, width));
      }
    }
  };
  const auto fill = [&](const RowTile& tile, TapCursors& cursors, int worker) {
    epilogue.start(tile);
    if (shares_columns) {
      parallel_for(context, workers, passes, [&](int64_t pass, int helper) {
        column_cursors[helper].seek(tile.first);
        add_taps(tile, pass * step, (pass + 1) * step, column_cursors[helper], helper);
      });
    } else {
      add_taps(tile, 0, width, cursors, worker);
    }
    epilogue.finish(tile);
  };
  tiling.for_each(list, width, std::cref(fill));
}

}  // namespace foveal::cpu
#endif
