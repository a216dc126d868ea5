// On x86, gcc interleaves independent chains only when asked. The sigmoid gains a quarter.
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 12
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "backends/kernels.h"
#include "foveal/backend/yolo_decode.h"

#include <bit>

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

// A block stays in the first-level cache, and its streamed stores drain during the next one.
constexpr int64_t kBlockElements = 2048;
constexpr int64_t kBlocksPerTask = 16;
constexpr int64_t kBytesLikeOneRow = 64;  // What could be streamed while its box is decoded.
constexpr int64_t kPrefetchBytes = 2048;

/// A broadcast operand as aligned values of type W, converting only those that it really holds.
template <class W>
ConstView widened(const ConstView& operand, Scratch& scratch) {
  if (operand.dtype == dtype_of<W>() && is_aligned(operand)) return operand;
  ConstView held = operand;
  for (int axis = 0; axis < held.rank(); ++axis) {
    if (held.strides[axis] == 0) held.shape[axis] = 1;
  }
  View result = scratch.take_array(held.shape, dtype_of<W>());
  visit_any(held.dtype, [&]<class From>(From) HWY_ATTR {
    // A line at a time along the longest axis: the last is only a pair.
    const int axis = static_cast<int>(std::max_element(held.shape.begin(), held.shape.end()) -
                                      held.shape.begin());
    Dims lines = held.shape;
    const int64_t length = std::exchange(lines[axis], 1);
    const int64_t from_step = held.strides[axis];
    const int64_t to_step = result.strides[axis];
    Odometer<2> at(lines, {held.strides, result.strides});
    for (int64_t done = 0, size = held.size(); done < size; done += length, at.advance()) {
      W* const to = address_of<W>(result) + at.offset(1);
      const int64_t from = at.offset(0);
      for (int64_t i = 0; i < length; ++i)
        to[i * to_step] = convert<W>(load<From>(held, from + i * from_step));
    }
  });
  for (int axis = 0; axis < held.rank(); ++axis) {
    if (held.strides[axis] == 0) result.strides[axis] = 0;
  }
  result.shape = operand.shape;
  return result;
}

/// Grid, stride and anchors, as runs of rows in which each moves in equal steps.
template <class W>
class Geometry {
  using Pair = hn::CappedTag<W, 2>;

 public:
  Geometry(const backend::YoloDecode& call, Scratch& scratch)
      : offset_(static_cast<W>(call.offset)) {
    const std::array views{widened<W>(call.grid, scratch), widened<W>(call.stride, scratch),
                           widened<W>(call.anchor_grid, scratch)};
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
      const auto decode_run = [&](auto is_usual) HWY_ATTR {
        for (; i < end; ++i, rows += fields) {
          for (int k = 0; k < 2; k += kLanes<Pair>) {
            const auto centre = Mul(two, LoadU(d, rows + k));
            const auto size = Mul(two, LoadU(d, rows + 2 + k));
            const auto cell = is_usual ? grid.adjacent(i, k) : grid.at(i, k);
            const auto step = is_usual ? stride.repeated(i) : stride.at(i, k);
            const auto scale = is_usual ? anchor.adjacent(i, k) : anchor.at(i, k);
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
void sigmoid_run(const T* from, Wide<T>* to, int64_t count) {
  using D = Tag<Wide<T>>;
  constexpr int kChains = 4;  // One chain is too long for the CPU to overlap with the next.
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

template <class T>
void decode(const Context& context, const backend::YoloDecode& call, const T* x, T* out) {
  using W = Wide<T>;
  using Bits = hwy::MakeSigned<W>;
  const int64_t fields = call.x.shape.back();
  const int64_t rows = call.x.size() / fields;
  const int64_t block_rows = round_up(ceil_div(kBlockElements, fields), fields <= 256 ? 16 : 1);
  const int64_t task_rows = block_rows * kBlocksPerTask;
  const int64_t tasks = ceil_div(rows, task_rows);
  const int workers =
      workers_for(context, tasks, 2 * call.x.size() * sizeof(W) + rows * kBytesLikeOneRow);

  Scratch scratch(context);
  const Geometry<W> geometry(call, scratch);
  // Narrow types are rounded once, after all steps.
  const bool streaming = x != out && should_stream(call.x.size() * sizeof(T));
  const bool is_staged = kIsNarrowFloat<T> || streaming;
  const int64_t room = is_staged ? round_up(block_rows * fields, 16) : 0;
  W* blocks = scratch.take<W>(workers * room);
  const std::span<Bits> largest = scratch.take_span<Bits>(tasks);

  parallel_for(context, workers, tasks, [&](int64_t task, int worker) HWY_ATTR {
    Bits task_largest = 0;
    const int64_t end = std::min(rows, (task + 1) * task_rows);
    for (int64_t row = task * task_rows; row < end; row += block_rows) {
      const int64_t count = std::min(block_rows, end - row) * fields;
      const T* from = x + row * fields;
      W* block = blocks + worker * room;
      if constexpr (!kIsNarrowFloat<T>) block = is_staged ? block : out + row * fields;
      if (call.logits) {
        sigmoid_run(from, block, count);
      } else {
        copy_run(from, block, count);
      }
      geometry.decode(block, fields, row, count / fields);
      if (call.max_abs) task_largest = std::max(task_largest, largest_magnitude(block, count));
      if (is_staged) copy_run(block, out + row * fields, count, streaming);
    }
    largest[task] = task_largest;
    finish_streaming(streaming);
  });
  if (call.max_abs) {
    const auto exact = std::bit_cast<W>(*std::max_element(largest.begin(), largest.end()));
    store(*call.max_abs, 0, convert<W>(convert<T>(exact)));
  }
}

}  // namespace

void yolo_decode(const Context& context, const backend::YoloDecode& call) {
  if (call.x.size() == 0) {
    if (call.max_abs) store_float(*call.max_abs, 0, 0.0);
    return;
  }
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  const ConstView x = dense_input(context, call.x, scratch);
  visit_float(x.dtype, [&]<class T>(T) HWY_ATTR {
    decode(context, call, address_of<T>(x), address_of<T>(out.view()));
  });
  out.commit(context);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(yolo_decode);

template <>
backend::Kernel<backend::YoloDecode> kernel() {
  return {FOVEAL_DISPATCH(yolo_decode)};
}

}  // namespace foveal::cpu
#endif
