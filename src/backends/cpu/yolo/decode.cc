// On x86, gcc interleaves independent chains only when asked. The sigmoid gains a quarter.
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 12
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "backends/kernels.h"
#include "foveal/backend/yolo_decode.h"

#include <bit>

#include "backends/cpu/cache.h"
#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"
#include "core/strides.h"

#define HWY_TARGET_INCLUDE "backends/cpu/yolo/decode.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class T>
HWY_NOINLINE void sigmoid_run(const T* from, Wide<T>* to, int64_t count) {
  using D = Tag<Wide<T>>;
  constexpr int64_t kPrefetchBytes = 2048;  // A rough estimate of what hides a cache miss.
  constexpr int kChains = 4;  // Vectors in flight: one sigmoid is too long to overlap the next.
  const D d;
  int64_t at = 0;
  for (; at + kChains * kLanes<D> <= count; at += kChains * kLanes<D>) {
    for (int64_t i = 0; i < kChains * kLanes<D>; i += kCacheLine / sizeof(Wide<T>)) {
      prefetch_ahead(from + at + i, kPrefetchBytes);
      prefetch_ahead(to + at + i, kPrefetchBytes);
    }
    hn::Vec<D> results[kChains];
#pragma GCC unroll 4
    for (int i = 0; i < kChains; ++i)
      results[i] = sigmoid(d, load_lanes(d, from + at + i * kLanes<D>));
#pragma GCC unroll 4
    for (int i = 0; i < kChains; ++i) StoreU(results[i], d, to + at + i * kLanes<D>);
  }
  write_run(d, to + at, count - at, false, [&](int64_t i, int64_t n) HWY_ATTR {
    return sigmoid(d, load_up_to(d, from + at + i, n));
  });
}

/// As integers, magnitudes keep their order and NaN is the largest.
template <class W>
W largest_magnitude_as(const W* values, int64_t count) {
  const Tag<W> d;
  const Tag<hwy::MakeSigned<W>> di;
  auto largest = Zero(di);
  for (int64_t i = 0; i < count; i += kLanes<Tag<W>>) {
    const auto value = load_up_to(d, values + i, std::min(kLanes<Tag<W>>, count - i));
    largest = Max(largest, BitCast(di, Abs(value)));
  }
  return std::bit_cast<W>(GetLane(MaxOfLanes(di, largest)));
}

}  // namespace

/// `to` has the compute type of `dtype`.
void sigmoids(DType dtype, const void* from, void* to, int64_t count) {
  visit_float(dtype, [&]<class T>(T) HWY_ATTR {
    sigmoid_run(static_cast<const T*>(from), static_cast<Wide<T>*>(to), count);
  });
}

double largest_magnitude(DType dtype, const void* values, int64_t count) {
  if (dtype == DType::Float64)
    return largest_magnitude_as(static_cast<const double*>(values), count);
  return largest_magnitude_as(static_cast<const float*>(values), count);
}

/// Copies 32-bit words with non-temporal stores.
void stream_words(const void* from, void* to, int64_t count) {
  copy_run(static_cast<const uint32_t*>(from), static_cast<uint32_t*>(to), count, true);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(sigmoids);
HWY_EXPORT(largest_magnitude);
HWY_EXPORT(stream_words);

namespace {

/// Elements per block, 8 KiB of float32: it stays in the L1 cache, and its non-temporal stores
/// drain while the next block is computed.
constexpr int64_t kBlockElements = 2048;
/// A rough estimate, which trades overhead for load balance.
constexpr int64_t kBlocksPerTask = 16;
/// The cost of decoding a row's box, in bytes of memory traffic. A rough estimate.
constexpr int64_t kRowCostBytes = 64;

/// A broadcast operand as aligned values of type W, converting each stored value once.
template <class W>
ConstView widened(const Context& context, const ConstView& operand, Scratch& scratch) {
  if (operand.dtype == dtype_of<W>() && is_aligned(operand)) return operand;
  ConstView stored = operand;
  for (int axis = 0; axis < stored.rank(); ++axis) {
    if (stored.strides[axis] == 0) stored.shape[axis] = 1;
  }
  const ConstView dense = dense_input(context, stored, scratch);
  const int64_t count = dense.size();
  View result = scratch.take_array(stored.shape, dtype_of<W>());
  visit_any(dense.dtype, [&]<class From>(From) {
    const From* const from = address_of<From>(dense);
    std::transform(from, from + count, address_of<W>(result), convert<W, From>);
  });
  for (int axis = 0; axis < stored.rank(); ++axis) {
    if (stored.strides[axis] == 0) result.strides[axis] = 0;
  }
  result.shape = operand.shape;
  return result;
}

/// Grid, stride and anchors, as runs of rows in which each has a constant stride.
template <class W>
class Geometry {
  /// x and y, which no wider vector would speed up.
  using Pair [[gnu::vector_size(2 * sizeof(W))]] = W;

 public:
  Geometry(const Context& context, const backend::YoloDecode& call, Scratch& scratch)
      : offset_(static_cast<W>(call.offset)) {
    const int run_axis = call.x.rank() - 2;
    run_ = run_axis >= 0 ? call.x.shape[run_axis] : 1;
    for (int axis = 0; axis < run_axis; ++axis) shape_.push_back(call.x.shape[axis]);
    const std::array given{&call.grid, &call.stride, &call.anchor_grid};
    for (size_t i = 0; i < given.size(); ++i) {
      const ConstView wide = widened<W>(context, *given[i], scratch);
      operands_[i] = {address_of<W>(wide), run_axis >= 0 ? wide.strides[run_axis] : 0,
                      wide.strides.back()};
      for (int axis = 0; axis < run_axis; ++axis) strides_[i].push_back(wide.strides[axis]);
    }
  }

  /// Decodes the first four fields of `count` rows, the first of which is row `first` of all.
  [[gnu::noinline]] void decode(W* __restrict rows, int64_t fields, int64_t first,
                                int64_t count) const {
    const W offset = offset_;
    Odometer<3> run(shape_, strides_, first / run_);
    for (int64_t i = first % run_; count > 0; i = 0, run.advance()) {
      const Operand grid = operands_[0].moved(run.offset(0));
      const Operand stride = operands_[1].moved(run.offset(1));
      const Operand anchor = operands_[2].moved(run.offset(2));
      const int64_t end = std::min(run_, i + count);
      count -= end - i;
      const auto decode_row = [&](Pair cell, auto step, Pair scale) {
        const Pair centre = (2 * pair_at(rows) - offset + cell) * step;
        const Pair twice = 2 * pair_at(rows + 2);
        const Pair size = twice * twice * scale;
        std::memcpy(rows, &centre, sizeof centre);
        std::memcpy(rows + 2, &size, sizeof size);
        rows += fields;
      };
      // In the usual layout, each operand takes one load.
      if (grid.pair_stride == 1 && stride.pair_stride == 0 && anchor.pair_stride == 1) {
        for (; i < end; ++i)
          decode_row(pair_at(grid.row(i)), *stride.row(i), pair_at(anchor.row(i)));
      } else {
        for (; i < end; ++i) decode_row(grid.pair(i), stride.pair(i), anchor.pair(i));
      }
    }
  }

 private:
  struct Operand {
    const W* data;
    int64_t row_stride;
    int64_t pair_stride;

    Operand moved(int64_t offset) const { return {data + offset, row_stride, pair_stride}; }
    const W* row(int64_t i) const { return data + i * row_stride; }
    Pair pair(int64_t i) const { return Pair{row(i)[0], row(i)[pair_stride]}; }
  };

  static Pair pair_at(const W* values) {
    Pair pair;
    std::memcpy(&pair, values, sizeof pair);
    return pair;
  }

  W offset_;
  int64_t run_;
  Dims shape_;
  std::array<Dims, 3> strides_;
  std::array<Operand, 3> operands_;
};

/// `x` and `out` are dense and aligned.
template <class W>
void decode(const Context& context, const backend::YoloDecode& call, const ConstView& x,
            const View& out) {
  constexpr DType kWide = dtype_of<W>();
  const int64_t fields = x.shape.back();
  const int64_t rows = x.size() / fields;
  // Blocks of 16 rows are whole cache lines. Longer rows than 256 would make them too large.
  const int64_t block_rows = round_up(ceil_div(kBlockElements, fields), fields <= 256 ? 16 : 1);
  const int64_t task_rows = block_rows * kBlocksPerTask;
  const int64_t tasks = ceil_div(rows, task_rows);
  const int64_t wide_bytes = rows * fields * sizeof(W);
  const int workers = workers_for(context, tasks, 2 * wide_bytes + rows * kRowCostBytes);

  Scratch scratch(context);
  const Geometry<W> geometry(context, call, scratch);
  const bool is_narrow = x.dtype != kWide;  // It is rounded once, after all steps.
  const bool streaming =
      !is_narrow && address_of(x) != address_of(out) && should_stream(wide_bytes);
  const int64_t buffer_size = is_narrow || streaming ? round_up(block_rows * fields, 16) : 0;
  W* const buffers = scratch.take<W>(workers * buffer_size);
  const std::span<int64_t> largest = scratch.take_span<int64_t>(tasks);  // The bits of doubles.
  parallel_for(context, workers, tasks, [&](int64_t task, int worker) {
    int64_t task_largest = 0;
    const int64_t end = std::min(rows, (task + 1) * task_rows);
    for (int64_t row = task * task_rows; row < end; row += block_rows) {
      const int64_t count = std::min(block_rows, end - row) * fields;
      const void* const from = address_of(x) + row * fields * size_of(x.dtype);
      void* const to = address_of(out) + row * fields * size_of(x.dtype);
      W* const block = buffer_size > 0 ? buffers + worker * buffer_size : static_cast<W*>(to);
      if (call.logits) {
        HWY_DYNAMIC_DISPATCH(sigmoids)(x.dtype, from, block, count);
      } else if (from != block) {
        convert_run(from, x.dtype, block, kWide, count);
      }
      geometry.decode(block, fields, row, count / fields);
      if (call.max_abs) {
        const double magnitude = HWY_DYNAMIC_DISPATCH(largest_magnitude)(kWide, block, count);
        task_largest = std::max(task_largest, std::bit_cast<int64_t>(magnitude));
      }
      if (is_narrow) convert_run(block, kWide, to, x.dtype, count);
      if (streaming) HWY_DYNAMIC_DISPATCH(stream_words)(block, to, count * sizeof(W) / 4);
    }
    largest[task] = task_largest;
    finish_streaming(streaming);
  });
  if (!call.max_abs) return;
  const auto exact = std::bit_cast<double>(std::ranges::max(largest));
  visit_float(x.dtype,
              [&]<class T>(T) { store(*call.max_abs, 0, convert<Wide<T>>(convert<T>(exact))); });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::YoloDecode& call) {
  if (call.x.size() == 0) {
    if (call.max_abs) store_float(*call.max_abs, 0, 0.0);
    return;
  }
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  const ConstView x = dense_input(context, call.x, scratch);
  (x.dtype == DType::Float64 ? decode<double> : decode<float>)(context, call, x, out.view());
  out.commit(context);
}

}  // namespace foveal::cpu
#endif
