// The gradient of a tap's weights is the sum over its pairs of the outer product of an input and
// an output's gradient. A block of that matrix stays in registers during a run of pairs.

#include "backends/cpu/sparse/conv.h"
#include "backends/cpu/sparse/tiles.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/conv_weights.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"
#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// The rows of a matrix that a run of pairs indexes.
template <class Real>
struct IndexedRows {
  const Real* first;
  int64_t stride;
  const int32_t* indices;

  HWY_INLINE const Real* operator[](int64_t pair) const { return first + indices[pair] * stride; }
};

/// Rows is IndexedRows, or EvenRows of copies. Each pointer is at a block's first column.
template <class Real, class Rows>
struct OuterProduct {
  Rows x;
  Rows grad;
  int64_t pairs;
  Real* sums;
  int64_t depth;
  int64_t width;
};

template <int kRows, int kVectors, class Real, class Rows>
HWY_NOINLINE void add_block(const OuterProduct<Real, Rows>& product, int64_t first_row) {
  using D = Tag<Real>;
  const D d;
  const int64_t width = product.width;
  Rows x = product.x;
  x.first += first_row;
  hn::Vec<D> sums[kRows][kVectors];
  Real* row = product.sums + first_row * width;
  FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
    FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = Zero(d);
    if constexpr (std::is_same_v<Rows, EvenRows<Real>>) hwy::Prefetch(row + r * width);
  }
  int64_t i = 0;
  do {
    const Real* const inputs = x[i];
    const Real* const grad = product.grad[i];
    hn::Vec<D> grads[kVectors];
    FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) grads[v] = LoadU(d, grad + v * kLanes<D>);
    FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
      const auto input = Set(d, inputs[r]);
      FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = MulAdd(input, grads[v], sums[r][v]);
      }
    }
    if constexpr (std::is_same_v<Rows, IndexedRows<Real>>) {
      hwy::Prefetch(inputs + kCacheLine / sizeof(Real));  // For a later block, or the next site.
    }
  } while (++i < product.pairs);
  FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r, row += width) {
    FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
      Store(Add(Load(d, row + v * kLanes<D>), sums[r][v]), d, row + v * kLanes<D>);
    }
  }
}

template <class Real, class Rows>
HWY_NOINLINE void add_blocks(const OuterProduct<Real, Rows>& whole) {
  const int64_t depth = whole.depth;
  for_column_blocks<Real>(whole.width, [&](int64_t column, auto vectors) HWY_ATTR {
    constexpr int kVectors = decltype(vectors)::value;
    constexpr int kRows = std::min(kAccumulators / kVectors, 16);
    OuterProduct<Real, Rows> part = whole;
    part.grad.first += column;
    part.sums += column;
    // Use one tall block fewer if blocks of four rows can then cover the rest.
    int64_t tall = depth / kRows;
    if (tall > 0 && (depth - tall * kRows) % 4 != 0 && depth % 4 == 0) --tall;
    int64_t row = 0;
    for (; row < tall * kRows; row += kRows) add_block<kRows, kVectors>(part, row);
    for (; row + 4 <= depth; row += 4) add_block<4, kVectors>(part, row);
    for (; row < depth; ++row) add_block<1, kVectors>(part, row);
  });
}

/// Pairs whose rows are copied at a time. A rough estimate: 24 KiB at 32 float32 channels each.
constexpr int64_t kCopiedPairs = 96;

/// An odd number of cache lines, so that a column of the copies spreads over all of the cache.
template <class Real>
constexpr int64_t pitch_of(int64_t length) {
  constexpr int64_t kLine = kCacheLine / sizeof(Real);
  return (ceil_div(length, kLine) | 1) * kLine;
}

template <class Real>
HWY_NOINLINE EvenRows<Real> copy_rows(const IndexedRows<Real> rows, int64_t first, int64_t count,
                                      int64_t length, Real* buffer) {
  constexpr int64_t kAhead = 8;  // The prefetch distance in rows. A rough estimate.
  const int64_t pitch = pitch_of<Real>(length);
  for (int64_t i = 0; i < count; ++i) {
    if (i + kAhead < count)
      prefetch_rows<1>(rows.first, rows.stride, length, rows.indices + first + i + kAhead);
    copy_run(rows[first + i], buffer + i * pitch, length);
  }
  return {buffer, pitch};
}

template <class Real>
void add_blocks_of_copies(const OuterProduct<Real, IndexedRows<Real>>& whole, Real* buffer) {
  const int64_t step = ceil_div(whole.pairs, ceil_div(whole.pairs, kCopiedPairs));
  Real* const grad_buffer = buffer + step * pitch_of<Real>(whole.depth);
  for (int64_t first = 0; first < whole.pairs; first += step) {
    const int64_t count = std::min(step, whole.pairs - first);
    add_blocks<Real, EvenRows<Real>>({copy_rows(whole.x, first, count, whole.depth, buffer),
                                      copy_rows(whole.grad, first, count, whole.width, grad_buffer),
                                      count, whole.sums, whole.depth, whole.width});
  }
}

template <class Real>
void add_rows_as(const Real* rows, int64_t count, int64_t stride, int64_t width, Real* sums) {
  using D = Tag<Real>;
  constexpr int64_t kRowsAtOnce = 16;  // Summed in a register. It affects the result's bits.
  const D d;
  for (int64_t first = 0; first < count; first += kRowsAtOnce) {
    const int64_t end = std::min(first + kRowsAtOnce, count);
    for (int64_t c = 0; c < width; c += kLanes<D>) {
      auto sum = Zero(d);
      for (int64_t row = first; row < end; ++row) sum = Add(sum, LoadU(d, rows + row * stride + c));
      Store(Add(Load(d, sums + c), sum), d, sums + c);
    }
  }
}

}  // namespace

/// The bytes that add_outer_products() needs for copies of rows, or 0 if it reads them in place.
/// Where rows are long, a column of them falls in a few sets of the cache, so each block fetches
/// it again. With 32 registers, a block does twice the work for each fetch.
int64_t copy_buffer_bytes(DType dtype, int64_t depth, int64_t width) {
  if (kHas32Registers || std::min(depth, width) < 32) return 0;
  const auto pitch = dtype == DType::Float64 ? pitch_of<double> : pitch_of<float>;
  return kCopiedPairs * (pitch(depth) + pitch(width)) * size_of(dtype);
}

/// Adds a run's outer products to the matrix `sums`. `buffer` is for copies of rows, or null.
void add_outer_products(const ConstView& x, const ConstView& grad, const PairRun& run, void* sums,
                        void* buffer) {
  const auto add = [&]<class Real>(Real* to) HWY_ATTR {
    const int64_t width = grad.strides[0];
    const IndexedRows<Real> inputs{address_of<Real>(x), x.strides[0], run.sources};
    const IndexedRows<Real> grads{address_of<Real>(grad), width, run.targets};
    const OuterProduct<Real, IndexedRows<Real>> product{inputs, grads,      run.size,
                                                        to,     x.shape[1], width};
    if (kHas32Registers || buffer == nullptr) return add_blocks(product);
    add_blocks_of_copies(product, static_cast<Real*>(buffer));
  };
  x.dtype == DType::Float64 ? add(static_cast<double*>(sums)) : add(static_cast<float*>(sums));
}

/// Adds `count` rows, `stride` elements apart, to the `width` sums.
void add_rows(DType dtype, const void* rows, int64_t count, int64_t stride, int64_t width,
              void* sums) {
  if (dtype == DType::Float64)
    return add_rows_as(static_cast<const double*>(rows), count, stride, width,
                       static_cast<double*>(sums));
  add_rows_as(static_cast<const float*>(rows), count, stride, width, static_cast<float*>(sums));
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(copy_buffer_bytes);
HWY_EXPORT(add_outer_products);
HWY_EXPORT(add_rows);

namespace {

/// Limits on a tile's inputs and gradients together, which every block of every tap reads again:
/// rough estimates of what stays in the L2 cache.
constexpr int64_t kTileBytes = 256 << 10;
constexpr int64_t kMaxTileRows = 1024;
/// More segments allow more threads, but each has sums of its own to clear and to add up. These
/// three constants and kCopiedPairs set the order of the additions, and so the result's bits.
constexpr int64_t kMaxSegments = 64;

auto* address_at(const auto& view, auto... index) {
  return address_of(view) + offset_of(view, index...) * size_of(view.dtype);
}

}  // namespace

SegmentSums sum_segments(const Context& context, const ConstView& grad,
                         const std::optional<ConstView>& x, const backend::PairList& forward,
                         Scratch& scratch) {
  const int64_t outputs = grad.shape[0];
  const int64_t width = padded_channels(grad.dtype, grad.shape[1]);
  const int64_t depth = x ? x->shape[1] : 0;
  const int64_t taps = forward.taps();
  // A tile adds to all the sums, so where those are large it is worth outgrowing the cache.
  const int64_t cached_rows = kTileBytes / ((depth + width) * size_of(grad.dtype));
  const int64_t buffer_bytes = HWY_DYNAMIC_DISPATCH(copy_buffer_bytes)(grad.dtype, depth, width);
  const int64_t tile_rows =
      buffer_bytes > 0 ? kMaxTileRows
                       : std::clamp<int64_t>(std::max(cached_rows, 2 * std::min(depth, width)), 16,
                                             kMaxTileRows);
  // The sums take at most a sixteenth of the features' memory, or else that of one weight.
  const int64_t tiles = ceil_div(outputs, tile_rows);
  const int64_t affordable = outputs * (depth + width) / (16 * (taps * depth + 1) * width);
  const int64_t segments = std::clamp<int64_t>(std::min(tiles, affordable), 1, kMaxSegments);
  const SegmentSums sums{scratch.take_array({segments, taps * depth, width}, grad.dtype),
                         scratch.take_array({segments, 1, width}, grad.dtype)};

  // Taps are independent, so splitting them by the number of workers does not change the bits.
  const int workers =
      workers_for(context, segments * taps, work_of_products(forward.targets.size(), depth, width));
  const int64_t groups = workers == 1 ? 1 : std::min(taps, ceil_div(4 * workers, segments));
  TapCursors* const cursors = cursors_for(workers, forward, scratch);
  auto* const buffers = scratch.take<std::byte>(workers * buffer_bytes);
  const int64_t row_bytes = width * size_of(grad.dtype);

  parallel_for(context, workers, segments * groups, [&](int64_t task, int worker) {
    const int64_t segment = task / groups;
    const int64_t group = task % groups;
    const int64_t begin = outputs * segment / segments;
    const int64_t end = outputs * (segment + 1) / segments;
    std::byte* const buffer = buffer_bytes > 0 ? buffers + worker * buffer_bytes : nullptr;
    std::byte* const bias = address_at(sums.bias, segment);
    if (group == 0) std::fill_n(bias, row_bytes, std::byte{0});
    cursors[worker].seek(begin);
    // An empty segment still has sums to clear.
    for (int64_t first = begin; first < end || first == begin; first += tile_rows) {
      const int64_t rows = std::min(tile_rows, end - first);
      if (group == 0) {
        HWY_DYNAMIC_DISPATCH(add_rows)
        (grad.dtype, address_at(grad, first), rows, width, width, bias);
      }
      for (int64_t tap = group; tap < taps && x; tap += groups) {
        std::byte* const weight = address_at(sums.weight, segment, tap * depth);
        if (first == begin) std::fill_n(weight, depth * row_bytes, std::byte{0});
        const PairRun run = cursors[worker].take(tap, first + rows);
        if (run.size > 0) HWY_DYNAMIC_DISPATCH(add_outer_products)(*x, grad, run, weight, buffer);
      }
    }
  });
  return sums;
}

void add_segments(const Context& context, const View& segments, const View& out) {
  constexpr int64_t kTaskElements = 2048;  // Their sums stay in the L1 cache.
  const int64_t rows = segments.shape[1];
  const int64_t width = segments.shape[2];
  const int64_t task_rows = ceil_div(kTaskElements, width);
  const int64_t cost = segments.size() * size_of(segments.dtype);
  parallel_for_ranges(context, rows, task_rows, cost, [&](int64_t first, int64_t count) {
    std::byte* const total = address_at(segments, 0, first);
    HWY_DYNAMIC_DISPATCH(add_rows)
    (segments.dtype, address_at(segments, 1, first), segments.shape[0] - 1, rows * width,
     count * width, total);
    write_rows(total, width, first, count, out, false);
  });
}

}  // namespace foveal::cpu
#endif
