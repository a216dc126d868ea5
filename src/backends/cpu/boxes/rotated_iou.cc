// The overlaps of rotated boxes, a batch of pairs at a time. A row's box is first compared with the
// bounds of a tile's columns. Where many of a batch intersect it, that whole batch is computed.
// Where only a few do, they join a queue of pairs, which is computed when it fills a batch.

#include "backends/cpu/boxes/rotated_batch.h"
#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "foveal/backend/rotated.h"

#define HWY_TARGET_INCLUDE "backends/cpu/boxes/rotated_iou.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/boxes/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Zeroes `width` results, for up to 64 batches of planar bounds. Writes for each batch a bit for
/// each box whose overlap with `box` may not be zero, which includes NaN bounds. Returns a bit for
/// each batch that has any.
template <class T>
HWY_INLINE uint64_t find_near(const BasicBox<T>& box, const T* bounds, int width, T* results,
                              uint16_t* near) {
  using D = hn::CappedTag<T, kBatchSize>;
  const auto a = BoxLanes<D>::broadcast(box);
  const int batches = ceil_div(width, kBatchSize);
  const int whole = width / kBatchSize;
  for (int batch = 0; batch < batches; ++batch, bounds += 4 * kBatchSize) {
    uint64_t apart = 0;
    for (int i = 0; i < kBatchSize; i += kLanes<D>) {
      const auto b = BoxLanes<D>::load_planar(bounds + i, kBatchSize);
      apart |=
          bits_of(D(), Or(Or(Le(a.x2, b.x1), Le(b.x2, a.x1)), Or(Le(a.y2, b.y1), Le(b.y2, a.y1))))
          << i;
      if (batch < whole) StoreU(Zero(D()), D(), results + batch * kBatchSize + i);
    }
    near[batch] = static_cast<uint16_t>(~apart);
  }
  if (whole < batches) {
    near[whole] &= low_bits(width % kBatchSize);
    std::fill(results + whole * kBatchSize, results + width, 0);
  }
  const hn::CappedTag<uint16_t, 32> du;
  uint64_t empty = 0;
  for (int i = 0; i < batches; i += kLanes<decltype(du)>)
    empty |= bits_of(du, Eq(LoadU(du, near + i), Zero(du))) << i;
  return ~empty & low_bits(batches);
}

}  // namespace

uint64_t find_near_f32(const Box& box, const float* bounds, int width, float* results,
                       uint16_t* near) {
  return find_near(box, bounds, width, results, near);
}

uint64_t find_near_f64(const BasicBox<double>& box, const double* bounds, int width,
                       double* results, uint16_t* near) {
  return find_near(box, bounds, width, results, near);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(find_near_f32);
HWY_EXPORT(find_near_f64);

namespace {

/// Pairs that wait for a batch to fill.
template <class T>
class PairQueue {
 public:
  explicit PairQueue(const backend::RotatedIou& call)
      : overlap_(call.overlap), is_flat_(call.is_flat) {}

  /// Computes whole batches at once.
  void compute(const BoxBatch<T>& a, std::span<const BoxBatch<T>> b, T* results) const {
    overlap_batch_(a, b, overlap_, is_flat_, results);
  }

  void push(const BasicRotatedBox<T>& a, const BasicRotatedBox<T>& b, T* result) {
    a_.set(size_, a);
    b_.set(size_, b);
    targets_[size_++] = result;
    if (size_ == kBatchSize) flush();
  }

  [[gnu::noinline]] void flush() {
    if (size_ == 0) return;
    T results[kBatchSize];
    compute(a_, {&b_, 1}, results);
    for (int i = 0; i < size_; ++i) *targets_[i] = results[i];
    size_ = 0;
  }

 private:
  BoxBatch<T> a_{};
  BoxBatch<T> b_{};
  std::array<T*, kBatchSize> targets_{};
  OverlapBatch<T> overlap_batch_ = overlap_batch_loop<T>();
  int size_ = 0;
  Overlap overlap_;
  bool is_flat_;
};

/// One worker's part of the result.
template <class T>
struct Tile {
  /// Their bounds take 16 KiB in float32, and so stay in the L1 cache.
  static constexpr int64_t kMaxColumns = 1024;
  static constexpr int64_t kMaxResults = 16 * kMaxColumns;
  static constexpr int64_t kMaxBatches = kMaxColumns / kBatchSize;
  static_assert(kMaxBatches <= 64);
  /// A rough estimate of how many pairs cost as much to queue as a batch does to compute.
  static constexpr int kMinPairsForBatch = 6;

  /// Baseline x86 has no instruction for std::popcount.
  static bool has_many(uint32_t bits) {
    for (int i = 1; i < kMinPairsForBatch; ++i) bits &= bits - 1;
    return bits != 0;
  }

  /// Calls visit(i, box) for `count` boxes from `first` on.
  template <class Visitor>
  static void read_each(const ConstView& boxes, bool is_flat, int64_t first, int64_t count,
                        const Visitor& visit) {
    std::array<BasicRotatedBox<T>, kBatchSize> read;
    for (int64_t i = 0; i < count; i += kBatchSize) {
      const std::span part(read.data(), std::min<int64_t>(kBatchSize, count - i));
      read_rotated_boxes(boxes, is_flat, first + i, nullptr, part);
      for (int64_t k = 0; k < std::ssize(part); ++k) visit(i + k, part[k]);
    }
  }

  void load_columns(const backend::RotatedIou& call, int64_t first, int64_t count) {
    if (std::exchange(first_column, first) == first) return;
    std::fill_n(bounds[(count - 1) / kBatchSize][0], 4 * kBatchSize, 0);
    near = {};
    read_rotated_boxes(call.b, call.is_flat, first, nullptr, std::span(column_boxes, count));
    for (int64_t i = 0; i < count; ++i) {
      columns[i / kBatchSize].set(i % kBatchSize, column_boxes[i]);
      const auto corners = std::bit_cast<std::array<T, 4>>(bounds_of(column_boxes[i]));
      for (int k = 0; k < 4; ++k) bounds[i / kBatchSize][k][i % kBatchSize] = corners[k];
    }
  }

  /// Some of the results come only when the queue is flushed.
  void compute_row(const BasicRotatedBox<T>& box, int64_t width, PairQueue<T>& queue, T* to) {
    const auto find = [&](auto loop) {
      return loop(bounds_of(box), bounds[0][0], static_cast<int>(width), to, near.data());
    };
    uint64_t batches = 0;
    if constexpr (std::is_same_v<T, float>) {
      batches = find(HWY_DYNAMIC_DISPATCH(find_near_f32));
    } else {
      batches = find(HWY_DYNAMIC_DISPATCH(find_near_f64));
    }
    BoxBatch<T> repeated;
    bool is_repeated = false;
    const auto is_crowded = [&](int i) { return i < width / kBatchSize && has_many(near[i]); };
    while (batches != 0) {
      const int first = std::countr_zero(batches);
      T* const batch_to = to + first * kBatchSize;
      batches &= batches - 1;
      if (is_crowded(first)) {
        int end = first + 1;
        for (; is_crowded(end); ++end) batches &= batches - 1;
        if (!std::exchange(is_repeated, true)) repeated.fill(box);
        queue.compute(repeated, {columns + first, columns + end}, batch_to);
        continue;
      }
      for (uint32_t bits = near[first]; bits != 0; bits &= bits - 1) {
        const int lane = std::countr_zero(bits);
        queue.push(box, column_boxes[first * kBatchSize + lane], batch_to + lane);
      }
    }
  }

  /// Fills `height` lines of `to`, each `pitch` after the last.
  void compute(const backend::RotatedIou& call, int64_t top, int64_t left, int64_t height,
               int64_t width, T* to, int64_t pitch) {
    PairQueue<T> queue(call);
    load_columns(call, left, width);
    if (call.is_paired()) {
      read_each(call.a, call.is_flat, left, width, [&](int64_t i, const BasicRotatedBox<T>& box) {
        queue.push(box, column_boxes[i], to + i);
      });
    } else {
      read_each(call.a, call.is_flat, top, height, [&](int64_t y, const BasicRotatedBox<T>& box) {
        compute_row(box, width, queue, to + y * pitch);
      });
    }
    queue.flush();
  }

  BoxBatch<T> columns[kMaxBatches];
  T bounds[kMaxBatches][4][kBatchSize];
  BasicRotatedBox<T> column_boxes[kMaxColumns];  ///< In a batch, one box spans ten cache lines.
  std::array<uint16_t, kMaxBatches> near;        ///< For the current row.
  T results[kMaxResults];                        ///< Where the output has another type.
  int64_t first_column;                          ///< Of those that are loaded, or -1.
};

/// Pairs are one row of a matrix.
template <class T>
void fill_overlaps(const Context& context, const backend::RotatedIou& call, const View& out,
                   Scratch& scratch) {
  // In bytes of memory traffic. Rough estimates for workers_for().
  constexpr int64_t kBoxCostBytes = 200;
  constexpr int64_t kPairCostBytes = 12;
  const int64_t rows = call.is_paired() ? 1 : call.a.shape[0];
  const int64_t columns = call.b.shape[0];
  const int64_t tile_columns = std::min(round_up(columns, kBatchSize), Tile<T>::kMaxColumns);
  const int64_t tile_rows = Tile<T>::kMaxResults / tile_columns;
  const int64_t down = ceil_div(rows, tile_rows);
  const int64_t tasks = down * ceil_div(columns, tile_columns);
  const int workers = workers_for(
      context, tasks, out.size() * kPairCostBytes + (call.a.shape[0] + columns) * kBoxCostBytes);
  const std::span<Tile<T>> tiles = scratch.take_span<Tile<T>>(workers);
  for (Tile<T>& tile : tiles) tile.first_column = -1;
  parallel_for(context, workers, tasks, [&](int64_t task, int worker) {
    // Neighbouring tasks have the same columns, which a worker then loads once.
    Tile<T>& tile = tiles[worker];
    const int64_t top = task % down * tile_rows;
    const int64_t left = task / down * tile_columns;
    const int64_t height = std::min(tile_rows, rows - top);
    const int64_t width = std::min(tile_columns, columns - left);
    const bool is_direct = out.dtype == dtype_of<T>();
    tile.compute(call, top, left, height, width,
                 is_direct ? address_of<T>(out) + top * columns + left : tile.results,
                 is_direct ? columns : width);
    for (int64_t y = 0; !is_direct && y < height; ++y) {
      convert_run(tile.results + y * width, dtype_of<T>(),
                  address_of(out) + ((top + y) * columns + left) * size_of(out.dtype), out.dtype,
                  width);
    }
  });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::RotatedIou& call) {
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  const bool is_float64 = call.arithmetic_type() == DType::Float64;
  (is_float64 ? fill_overlaps<double> : fill_overlaps<float>)(context, call, out.view(), scratch);
  out.commit(context);
}

}  // namespace foveal::cpu
#endif
