// The gradient of a tap's weights is the sum over its pairs of the outer product of an input and
// an output's gradient. A block of that matrix stays in registers during a run of pairs.

#include "backends/cpu/sparse/conv.h"
#include "backends/cpu/sparse/tiles.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/conv_weights.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/sparse/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Limits on a tile's inputs and gradients together, which every block of every tap reads again:
/// rough estimates of what stays in the L2 cache.
constexpr int64_t kTileBytes = 256 << 10;
constexpr int64_t kMaxTileRows = 1024;
/// More segments allow more threads, but each has sums of its own to clear and to add up. These
/// three constants and kCopiedPairs set the order of the additions, and so the result's bits.
constexpr int64_t kMaxSegments = 64;

/// The rows of a matrix that a run of pairs indexes.
template <class Real>
struct IndexedRows {
  const Real* first;
  int64_t stride;
  const int32_t* indices;

  HWY_INLINE const Real* operator[](int64_t pair) const { return first + indices[pair] * stride; }
};

/// Copies of such rows, one after the other.
template <class Real>
struct CopiedRows {
  const Real* first;
  int64_t stride;

  HWY_INLINE const Real* operator[](int64_t pair) const { return first + pair * stride; }
};

/// Each pointer is at the first column that a block works on.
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
    if constexpr (std::is_same_v<Rows, CopiedRows<Real>>) hwy::Prefetch(row + r * width);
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

/// Where rows are long, a column of them falls in a few sets of the cache, so each block fetches
/// it again. With 32 registers, a block does twice the work for each fetch.
constexpr bool is_worth_copying(int64_t depth, int64_t width) {
  return !kHas32Registers && std::min(depth, width) >= 32;
}

/// An odd number of cache lines, so that a column of the copies spreads over all of the cache.
template <class Real>
constexpr int64_t pitch_of(int64_t length) {
  constexpr int64_t kLine = kCacheLine / sizeof(Real);
  return (ceil_div(length, kLine) | 1) * kLine;
}

template <class Real>
HWY_NOINLINE CopiedRows<Real> copy_rows(const IndexedRows<Real> rows, int64_t first, int64_t count,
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
    add_blocks<Real, CopiedRows<Real>>(
        {copy_rows(whole.x, first, count, whole.depth, buffer),
         copy_rows(whole.grad, first, count, whole.width, grad_buffer), count, whole.sums,
         whole.depth, whole.width});
  }
}

/// Adds `count` rows, `stride` apart, to the `width` sums.
template <class Real>
HWY_NOINLINE void add_rows(const Real* rows, int64_t count, int64_t stride, int64_t width,
                           Real* sums) {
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

template <class Real>
SegmentSums sum_as(const Context& context, const ConstView& grad, const std::optional<ConstView>& x,
                   const backend::PairList& forward, Scratch& scratch) {
  const int64_t outputs = grad.shape[0];
  const int64_t width = padded_width<Real>(grad.shape[1]);
  const int64_t depth = x ? x->shape[1] : 0;
  const int64_t taps = forward.taps();
  // A tile adds to all the sums, so where those are large it is worth outgrowing the cache.
  const int64_t cached_rows = kTileBytes / ((depth + width) * static_cast<int64_t>(sizeof(Real)));
  const bool copies = is_worth_copying(depth, width);
  const int64_t tile_rows =
      copies ? kMaxTileRows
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
  std::vector<TapCursors> all_cursors;
  all_cursors.reserve(workers);
  for (int worker = 0; worker < workers; ++worker) all_cursors.emplace_back(forward, scratch);

  const int64_t buffer_size =
      copies ? kCopiedPairs * (pitch_of<Real>(depth) + pitch_of<Real>(width)) : 0;
  Real* const buffers = scratch.take<Real>(workers * buffer_size);

  parallel_for(
      context, workers, segments * groups, [&](int64_t task, int worker) HWY_ATTR HWY_NOINLINE {
        const int64_t segment = task / groups;
        const int64_t group = task % groups;
        const int64_t begin = outputs * segment / segments;
        const int64_t end = outputs * (segment + 1) / segments;
        Real* const weight = address_of<Real>(sums.weight) + segment * taps * depth * width;
        Real* const bias = address_of<Real>(sums.bias) + segment * width;
        if (group == 0) zero_run(bias, width);
        TapCursors& cursors = all_cursors[worker];
        cursors.seek(begin);
        const Real* const grads = address_of<Real>(grad);
        // An empty segment still has sums to clear.
        for (int64_t first = begin; first < end || first == begin; first += tile_rows) {
          const int64_t rows = std::min(tile_rows, end - first);
          if (group == 0) add_rows(grads + first * width, rows, width, width, bias);
          for (int64_t tap = group; tap < taps && x; tap += groups) {
            if (first == begin) zero_run(weight + tap * depth * width, depth * width);
            const PairRun run = cursors.take(tap, first + rows);
            if (run.size == 0) continue;
            const OuterProduct<Real, IndexedRows<Real>> product{
                {address_of<Real>(*x), x->strides[0], run.sources},
                {grads, width, run.targets},
                run.size,
                weight + tap * depth * width,
                depth,
                width};
            copies ? add_blocks_of_copies(product, buffers + worker * buffer_size)
                   : add_blocks(product);
          }
        }
      });
  return sums;
}

template <class Real>
void add_segments_as(const Context& context, const View& segments, const View& out) {
  const int64_t rows = segments.shape[1];
  const int64_t width = segments.shape[2];
  constexpr int64_t kTaskElements = 2048;  // Their sums stay in the L1 cache.
  const int64_t task_rows = ceil_div(kTaskElements, width);
  const int64_t tasks = ceil_div(rows, task_rows);
  const int workers = workers_for(context, tasks, segments.size() * sizeof(Real));
  parallel_for(context, workers, tasks, [&](int64_t task, int /*worker*/) HWY_ATTR {
    const int64_t first = task * task_rows;
    const int64_t count = std::min(task_rows, rows - first);
    Real* const total = address_of<Real>(segments) + first * width;
    add_rows(total + rows * width, segments.shape[0] - 1, rows * width, count * width, total);
    write_rows(total, width, first, count, out, false);
  });
}

}  // namespace

SegmentSums sum_any_segments(const Context& context, const ConstView& grad,
                             const std::optional<ConstView>& x, const backend::PairList& forward,
                             Scratch& scratch) {
  if (grad.dtype == DType::Float64) return sum_as<double>(context, grad, x, forward, scratch);
  return sum_as<float>(context, grad, x, forward, scratch);
}

void add_any_segments(const Context& context, const View& segments, const View& out) {
  if (segments.dtype == DType::Float64) return add_segments_as<double>(context, segments, out);
  add_segments_as<float>(context, segments, out);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(sum_any_segments);
HWY_EXPORT(add_any_segments);

SegmentSums sum_segments(const Context& context, const ConstView& grad,
                         const std::optional<ConstView>& x, const backend::PairList& forward,
                         Scratch& scratch) {
  return HWY_DYNAMIC_DISPATCH(sum_any_segments)(context, grad, x, forward, scratch);
}

void add_segments(const Context& context, const View& segments, const View& out) {
  HWY_DYNAMIC_DISPATCH(add_any_segments)(context, segments, out);
}

}  // namespace foveal::cpu
#endif
