// On x86, gcc interleaves independent chains only when asked. The sigmoid gains a quarter.
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 12
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "backends/kernels.h"
#include "foveal/backend/yolo_decode.h"

#include <bit>

#include "backends/cpu/convert.h"
#include "backends/cpu/prefetcher.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"
#include "core/strides.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/yolo/decode.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Grid, stride and anchors, as runs of rows in which each has a constant stride.
template <class W>
class Geometry {
  using Pair = hn::CappedTag<W, 2>;

 public:
  explicit Geometry(const backend::YoloDecode& call) : offset_(static_cast<W>(call.offset)) {
    const std::array views{call.grid, call.stride, call.anchor_grid};
    const int run_axis = call.x.rank() - 2;
    run_ = run_axis >= 0 ? call.x.shape[run_axis] : 1;
    for (int axis = 0; axis < run_axis; ++axis) shape_.push_back(call.x.shape[axis]);
    for (size_t i = 0; i < views.size(); ++i) {
      operands_[i] = {address_of<W>(views[i]), run_axis >= 0 ? views[i].strides[run_axis] : 0,
                      views[i].strides.back()};
      for (int axis = 0; axis < run_axis; ++axis) strides_[i].push_back(views[i].strides[axis]);
    }
  }

  /// Decodes the first four fields of `count` rows, the first of which is row `first` of all.
  void decode(W* HWY_RESTRICT rows, int64_t fields, int64_t first, int64_t count) const {
    const Pair d;
    const auto two = Set(d, 2);
    const auto offset = Set(d, offset_);
    Odometer<3> run(shape_, strides_, first / run_);
    for (int64_t i = first % run_; count > 0; i = 0, run.advance()) {
      const Operand grid = operands_[0].moved(run.offset(0));
      const Operand stride = operands_[1].moved(run.offset(1));
      const Operand anchor = operands_[2].moved(run.offset(2));
      const int64_t end = std::min(run_, i + count);
      count -= end - i;
      const auto decode_run = [&](auto is_usual_layout) HWY_ATTR {
        for (; i < end; ++i, rows += fields) {
          for (int k = 0; k < 2; k += kLanes<Pair>) {
            const auto centre = Mul(two, LoadU(d, rows + k));
            const auto size = Mul(two, LoadU(d, rows + 2 + k));
            const auto cell = is_usual_layout ? grid.adjacent(i, k) : grid.at(i, k);
            const auto step = is_usual_layout ? stride.repeated(i) : stride.at(i, k);
            const auto scale = is_usual_layout ? anchor.adjacent(i, k) : anchor.at(i, k);
            StoreU(Mul(Add(Sub(centre, offset), cell), step), d, rows + k);
            StoreU(Mul(Mul(size, size), scale), d, rows + 2 + k);
          }
        }
      };
      if (grid.pair_stride == 1 && stride.pair_stride == 0 && anchor.pair_stride == 1) {
        decode_run(std::true_type());
      } else {
        decode_run(std::false_type());
      }
    }
  }

 private:
  struct Operand {
    const W* data;
    int64_t row_stride;
    int64_t pair_stride;

    Operand moved(int64_t offset) const { return {data + offset, row_stride, pair_stride}; }

    HWY_INLINE hn::Vec<Pair> adjacent(int64_t row, int k) const {
      return LoadU(Pair(), data + row * row_stride + k);
    }

    HWY_INLINE hn::Vec<Pair> repeated(int64_t row) const {
      return Set(Pair(), data[row * row_stride]);
    }

    HWY_INLINE hn::Vec<Pair> at(int64_t row, int k) const {
      const W* first = data + row * row_stride + k * pair_stride;
      if constexpr (kLanes<Pair> == 1) {
        return Set(Pair(), *first);
      } else {
        return OddEven(Set(Pair(), first[pair_stride]), Set(Pair(), *first));
      }
    }
  };

  W offset_;
  int64_t run_;
  Dims shape_;
  std::array<Dims, 3> strides_;
  std::array<Operand, 3> operands_;
};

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

/// The bits of max |value|. As integers, magnitudes keep their order and NaN is the largest.
template <class W>
auto largest_magnitude(const W* values, int64_t count) {
  using Bits = hwy::MakeSigned<W>;
  const Tag<W> d;
  const Tag<Bits> di;
  auto largest = Zero(di);
  for (int64_t i = 0; i < count; i += kLanes<Tag<W>>) {
    const auto value = load_up_to(d, values + i, std::min(kLanes<Tag<W>>, count - i));
    largest = Max(largest, BitCast(di, Abs(value)));
  }
  return GetLane(MaxOfLanes(di, largest));
}

template <class W>
double decode_rows(const backend::YoloDecode& call, int64_t begin, int64_t end, int64_t block_rows,
                   W* buffer, bool streaming) {
  const Geometry<W> geometry(call);
  const int64_t fields = call.x.shape.back();
  const DType dtype = call.x.dtype;
  hwy::MakeSigned<W> largest = 0;
  for (int64_t row = begin; row < end; row += block_rows) {
    const int64_t count = std::min(block_rows, end - row) * fields;
    const void* const from = address_of(call.x) + row * fields * size_of(dtype);
    void* const to = address_of(call.out) + row * fields * size_of(dtype);
    W* const block = buffer != nullptr ? buffer : static_cast<W*>(to);
    if (call.logits) {
      visit_stored<W>(dtype, [&]<class T>(T) HWY_ATTR {
        sigmoid_run(static_cast<const T*>(from), block, count);
      });
    } else if (from != block) {
      convert_run(from, dtype, block, dtype_of<W>(), count);
    }
    geometry.decode(block, fields, row, count / fields);
    if (call.max_abs) largest = std::max(largest, largest_magnitude(block, count));
    if (dtype != dtype_of<W>()) convert_run(block, dtype_of<W>(), to, dtype, count);
    if (streaming) copy_run(block, static_cast<W*>(to), count, true);
  }
  finish_streaming(streaming);
  return std::bit_cast<W>(largest);
}

}  // namespace

/// Decodes the rows [begin, end), a block at a time: in `buffer`, or if that is null, in `out`.
/// Returns their largest magnitude, if the call asks for it. `x` and `out` are dense and aligned,
/// and the other operands aligned and of the compute type.
double decode_task(const backend::YoloDecode& call, int64_t begin, int64_t end, int64_t block_rows,
                   void* buffer, bool streaming) {
  if (call.x.dtype == DType::Float64)
    return decode_rows(call, begin, end, block_rows, static_cast<double*>(buffer), streaming);
  return decode_rows(call, begin, end, block_rows, static_cast<float*>(buffer), streaming);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(decode_task);

namespace {

/// Elements per block, 8 KiB of float32: it stays in the L1 cache, and its non-temporal stores
/// drain while the next block is computed.
constexpr int64_t kBlockElements = 2048;
/// A rough estimate, which trades overhead for load balance.
constexpr int64_t kBlocksPerTask = 16;
/// The cost of decoding a row's box, in bytes of memory traffic. A rough estimate.
constexpr int64_t kRowCostBytes = 64;

template <class W, class From>
void convert_line(const std::byte* from, int64_t from_step, W* to, int64_t to_step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, from + i * from_step * int64_t{sizeof value}, sizeof value);
    to[i * to_step] = convert<W>(value);
  }
}

/// A broadcast operand as aligned values of type W, converting each stored value once.
template <class W>
ConstView widened(const ConstView& operand, Scratch& scratch) {
  if (operand.dtype == dtype_of<W>() && is_aligned(operand)) return operand;
  ConstView stored = operand;
  for (int axis = 0; axis < stored.rank(); ++axis) {
    if (stored.strides[axis] == 0) stored.shape[axis] = 1;
  }
  View result = scratch.take_array(stored.shape, dtype_of<W>());
  const auto convert_one =
      visit_any(stored.dtype, []<class From>(From) { return &convert_line<W, From>; });
  // A line at a time along the longest axis: the last is only a pair.
  const auto axis = static_cast<int>(std::ranges::max_element(stored.shape) - stored.shape.begin());
  Dims lines = stored.shape;
  const int64_t length = std::exchange(lines[axis], 1);
  Odometer<2> at(lines, {stored.strides, result.strides});
  for (int64_t done = 0, size = stored.size(); done < size; done += length, at.advance()) {
    convert_one(address_of(stored) + at.offset(0) * size_of(stored.dtype), stored.strides[axis],
                address_of<W>(result) + at.offset(1), result.strides[axis], length);
  }
  for (int i = 0; i < stored.rank(); ++i) {
    if (stored.strides[i] == 0) result.strides[i] = 0;
  }
  result.shape = operand.shape;
  return result;
}

void decode_staged(const Context& context, const backend::YoloDecode& call, Scratch& scratch) {
  const int64_t fields = call.x.shape.back();
  const int64_t rows = call.x.size() / fields;
  // Blocks of 16 rows are whole cache lines. Longer rows than 256 would make them too large.
  const int64_t block_rows = round_up(ceil_div(kBlockElements, fields), fields <= 256 ? 16 : 1);
  const int64_t task_rows = block_rows * kBlocksPerTask;
  const int64_t tasks = ceil_div(rows, task_rows);
  const int64_t wide_size = size_of(call.grid.dtype);
  const int workers =
      workers_for(context, tasks, 2 * call.x.size() * wide_size + rows * kRowCostBytes);

  const bool is_narrow = call.x.dtype != call.grid.dtype;  // It is rounded once, after all steps.
  const bool streaming = !is_narrow && address_of(call.x) != address_of(call.out) &&
                         should_stream(call.x.size() * wide_size);
  const int64_t buffer_bytes = round_up(block_rows * fields * wide_size, kCacheLine);
  std::byte* const buffers =
      is_narrow || streaming ? scratch.take<std::byte>(workers * buffer_bytes) : nullptr;
  // As integers, magnitudes keep their order and NaN is the largest.
  const std::span<int64_t> largest = scratch.take_span<int64_t>(tasks);
  parallel_for(context, workers, tasks, [&](int64_t task, int worker) {
    largest[task] = std::bit_cast<int64_t>(HWY_DYNAMIC_DISPATCH(decode_task)(
        call, task * task_rows, std::min(rows, (task + 1) * task_rows), block_rows,
        buffers != nullptr ? buffers + worker * buffer_bytes : nullptr, streaming));
  });
  if (!call.max_abs) return;
  const auto exact = std::bit_cast<double>(std::ranges::max(largest));
  visit_float(call.x.dtype,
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
  backend::YoloDecode staged = call;
  staged.x = dense_input(context, call.x, scratch);
  staged.out = out.view();
  const auto widen = call.x.dtype == DType::Float64 ? widened<double> : widened<float>;
  for (ConstView* operand : {&staged.grid, &staged.stride, &staged.anchor_grid})
    *operand = widen(*operand, scratch);
  decode_staged(context, staged, scratch);
  out.commit(context);
}

}  // namespace foveal::cpu
#endif
