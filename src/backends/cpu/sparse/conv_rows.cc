// Gather, multiply and accumulate in one kernel. A block takes a few pairs of one tap, broadcasts
// their inputs from where they lie, holds the products in registers, and adds them to a tile of
// outputs that stays in cache. No product is spent on an empty cell.

#include "backends/cpu/sparse/conv.h"
#include "backends/cpu/sparse/tiles.h"
#include "backends/cpu/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/conv_rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/sparse/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Longer tiles make longer runs of pairs, and so use each tap's weights more often.
constexpr int64_t kTileBytes = 256 << 10;
constexpr int64_t kMostTileRows = 1024;
/// Weights beyond this would not stay in cache between their packing and their use.
constexpr int64_t kMostCachedWeightBytes = 4 << 20;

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
constexpr int kHeldDepth = kHas32Registers ? 16 : 8;

/// For a single vector of columns, a block does too little to pay for loading its weights. Here
/// they stay in registers, and the pairs go by.
template <class Real>
HWY_NOINLINE void multiply_by_held_weights(const Product<Real> product, const PairRun run) {
  using D = Tag<Real>;
  constexpr int kRows = 4;  // Enough independent sums to hide the latency of each.
  constexpr int kAhead = 4 * kRows;
  const D d;
  hn::Vec<D> weights[kHeldDepth];
  FOVEAL_UNROLLED for (int k = 0; k < kHeldDepth; ++k) {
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
    FOVEAL_UNROLLED for (int k = 1; k < kHeldDepth; ++k) {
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
        hwy::Prefetch(product.x + run.sources[i + kAhead + r] * product.x_stride + kHeldDepth - 1);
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
    for (; kVectors == 1 && part.depth >= kHeldDepth; part.depth -= kHeldDepth) {
      multiply_by_held_weights(part, run);
      part.x += kHeldDepth;
      part.weights += kHeldDepth * kPanel;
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
      std::clamp<int64_t>(std::max(kTileBytes / row_bytes, 2 * depth), 1, kMostTileRows);
  // With few tiles, each packs a tap as it comes to it, and so finds that in cache.
  Dims shape = matrices.packed_shape();
  const int64_t tap_size = shape[1] * shape[2] * shape[3];
  const bool is_large = shape[0] * tap_size * int64_t{sizeof(Real)} > kMostCachedWeightBytes;
  const bool packs_late =
      matrices.packed == nullptr && out.shape[0] <= (is_large ? 4 : 1) * tile_rows;
  Tiling tiling(context, list, out.shape[0], tile_rows,
                work_of_products(list.targets.size() + out.shape[0], depth, width), scratch,
                packs_late ? 1 : Tiling::kTasksPerWorker);
  const auto* packed = static_cast<const Real*>(matrices.packed);
  Real* packing = nullptr;
  if (packed == nullptr) {
    if (packs_late) shape[0] = tiling.workers();
    const View room = scratch.take_array(shape, dtype_of<Real>());
    if (!packs_late) matrices.pack_all(context, room);
    packed = packing = address_of<Real>(room);
  }
  const int64_t tile_size = tiling.tile_rows() * width;
  auto* const tiles = scratch.take<Real>(tiling.workers() * tile_size);
  auto* const start = scratch.take<Real>(width);
  for (int64_t c = 0; c < width; ++c) {
    start[c] = bias && c < out.shape[1] ? load_as<Real>(*bias, offset_of(*bias, c)) : 0;
  }

  tiling.for_each([&](int64_t first, int64_t rows, TapCursors& cursors, int worker) HWY_ATTR {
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
      Real* const own = packs_late ? packing + worker * tap_size : nullptr;
      if (packs_late) matrices.pack_tap(tap, own);
      const Real* const weights = packs_late ? own : packed + tap * tap_size;
      multiply_tap<Real>({address_of<Real>(x), x.strides[0], depth, weights, tile, width, first},
                         run);
    }
    write_rows(tile, width, first, rows, out, streaming);
  });
}

template <class T>
void widen_rows(const Context& context, const ConstView& dense, const View& wide) {
  const int64_t rows = dense.shape[0];
  const int64_t channels = dense.shape[1];
  const int64_t stride = wide.shape[1];
  const int64_t task_rows = ceil_div(16384, stride);
  const int64_t tasks = ceil_div(rows, task_rows);
  const int workers = workers_for(context, tasks, 2 * wide.size() * sizeof(Wide<T>));
  parallel_for(context, workers, tasks, [&](int64_t task, int /*worker*/) HWY_ATTR {
    const int64_t count = std::min(task_rows, rows - task * task_rows);
    const T* const from = address_of<T>(dense) + task * task_rows * channels;
    Wide<T>* const to = address_of<Wide<T>>(wide) + task * task_rows * stride;
    if (stride == channels) return copy_run(from, to, count * channels);
    zero_run(to, count * stride);
    for (int64_t row = 0; row < count; ++row) {
      copy_run(from + row * channels, to + row * stride, channels);
    }
  });
}

}  // namespace

ConstView to_compute_matrix(const Context& context, const ConstView& matrix, RowEnd row_end,
                            Scratch& scratch) {
  const int64_t rows = matrix.shape[0];
  const int64_t channels = matrix.shape[1];
  return visit_float(matrix.dtype, [&](auto tag) HWY_ATTR -> ConstView {
    using T = decltype(tag);
    const int64_t stride = row_end == RowEnd::Exact ? channels : padded_width<Wide<T>>(channels);
    if (stride == channels && !kIsNarrowFloat<T>) {
      return view(address_of<T>(dense_input(context, matrix, scratch)), matrix.shape);
    }
    const View wide = scratch.take_array({rows, stride}, dtype_of<Wide<T>>());
    Scratch staging(context);
    if (wide.size() > 0) widen_rows<T>(context, dense_input(context, matrix, staging), wide);
    return wide.sliced(1, 0, channels);
  });
}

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

HWY_EXPORT(to_compute_matrix);
HWY_EXPORT(convolve_any);

ConstView compute_matrix(const Context& context, const ConstView& matrix, RowEnd row_end,
                         Scratch& scratch) {
  return HWY_DYNAMIC_DISPATCH(to_compute_matrix)(context, matrix, row_end, scratch);
}

void convolve_rows(const Context& context, const ConstView& x, const backend::PairList& list,
                   const TapMatrices& matrices, const std::optional<ConstView>& bias,
                   const View& out) {
  HWY_DYNAMIC_DISPATCH(convolve_any)(context, x, list, matrices, bias, out);
}

}  // namespace foveal::cpu
#endif
