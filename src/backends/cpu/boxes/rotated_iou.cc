// The overlaps of rotated boxes, a batch of pairs at a time. A row's box is first compared with the
// bounds of a batch of columns. If many intersect, that whole batch is computed. If only a few do,
// they join a queue of pairs, which is computed when it fills a batch.

#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "backends/shared/boxes/rotated.h"
#include "core/parallel.h"
#include "foveal/backend/rotated.h"

#define HWY_TARGET_INCLUDE "backends/cpu/boxes/rotated_iou.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/boxes/lanes-inl.h"

#ifndef FOVEAL_ROTATED_IOU_BATCH
#define FOVEAL_ROTATED_IOU_BATCH
namespace foveal::cpu {
namespace {

/// Boxes per batch: a vector of float32 on AVX-512.
constexpr int kBatchSize = 16;

/// Planar boxes. The first four planes are their bounds.
template <class T>
struct alignas(kCacheLine) BoxBatch {
  static constexpr int kFields = sizeof(BasicRotatedBox<T>) / sizeof(T);

  HWY_INLINE BasicRotatedBox<T> get(int i) const {
    return {{at[0][i], at[1][i], at[2][i], at[3][i]},
            at[4][i],
            at[5][i],
            at[6][i],
            at[7][i],
            at[8][i],
            at[9][i],
            at[10][i],
            at[11][i]};
  }

  /// Sets `count` boxes from `first` on.
  HWY_INLINE void set(int first, int count, const BasicRotatedBox<T>& box) {
    const auto fields = std::bit_cast<std::array<T, kFields>>(box);
    for (int field = 0; field < kFields; ++field)
      std::fill_n(at[field] + first, count, fields[field]);
  }

  T at[kFields][kBatchSize];
};

}  // namespace
}  // namespace foveal::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// The compiler vectorises these loops, so that the geometry need not be written again. They are
/// two because GCC gives up on a long loop that chooses by `overlap`.
template <class T>
HWY_NOINLINE void overlap_batch(const BoxBatch<T>& HWY_RESTRICT a,
                                const BoxBatch<T>& HWY_RESTRICT b, Overlap overlap,
                                T* HWY_RESTRICT results) {
  for (int i = 0; i < kBatchSize; ++i) results[i] = rotated_intersection(a.get(i), b.get(i));
  for (int i = 0; i < kBatchSize; ++i)
    results[i] = overlap_given(results[i], a.get(i), b.get(i), overlap);
}

/// Pairs that wait for a batch to fill.
template <class T>
class PairQueue {
 public:
  explicit PairQueue(Overlap overlap) : overlap_(overlap) {}

  HWY_NOINLINE void push(const BasicRotatedBox<T>& a, const BasicRotatedBox<T>& b, T* result) {
    a_.set(size_, 1, a);
    b_.set(size_, 1, b);
    targets_[size_++] = result;
    if (size_ == kBatchSize) flush();
  }

  void flush() {
    T results[kBatchSize];
    overlap_batch(a_, b_, overlap_, results);
    for (int i = 0; i < size_; ++i) *targets_[i] = results[i];
    size_ = 0;
  }

 private:
  BoxBatch<T> a_{};
  BoxBatch<T> b_{};
  std::array<T*, kBatchSize> targets_{};
  int size_ = 0;
  Overlap overlap_;
};

/// A bit for each box whose overlap with `box` may not be zero. That includes NaN bounds.
template <class T>
HWY_INLINE uint64_t near_boxes(const BasicBox<T>& box, const BoxBatch<T>& batch) {
  using D = hn::CappedTag<T, kBatchSize>;
  const auto a = BoxLanes<D>::broadcast(box);
  uint64_t apart = 0;
  for (int i = 0; i < kBatchSize; i += kLanes<D>) {
    const auto b = BoxLanes<D>::load_planar(batch.at[0] + i, kBatchSize);
    apart |=
        bits_of(D(), Or(Or(Le(a.x2, b.x1), Le(b.x2, a.x1)), Or(Le(a.y2, b.y1), Le(b.y2, a.y1))))
        << i;
  }
  return ~apart & low_bits(kBatchSize);
}

/// One worker's part of the result.
template <class T>
struct Tile {
  /// Their bounds take 16 KiB in float32, and so stay in the L1 cache.
  static constexpr int64_t kMaxColumns = 1024;
  static constexpr int64_t kMaxResults = 16 * kMaxColumns;
  /// A rough estimate of how many pairs cost as much to queue as a batch does to compute.
  static constexpr int kMinPairsForBatch = 5;

  void load_columns(const backend::RotatedIou& call, int64_t first, int64_t count) {
    if (std::exchange(first_column, first) == first) return;
    // Spare lanes repeat the last box.
    for (int64_t i = 0; i < count; ++i) {
      columns[i / kBatchSize].set(i % kBatchSize, i + 1 < count ? 1 : kBatchSize - i % kBatchSize,
                                  read_rotated_box<T>(call.b, first + i, call.is_flat));
    }
  }

  /// Fills `rows` lines of `results`, each of whole batches.
  void compute_matrix(const backend::RotatedIou& call, int64_t first_row, int64_t rows,
                      int64_t batches) {
    PairQueue<T> queue(call.overlap);
    BoxBatch<T> repeated;
    T* to = results;
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      const auto box = read_rotated_box<T>(call.a, row, call.is_flat);
      repeated.set(0, kBatchSize, box);
      for (const BoxBatch<T>& batch : std::span(columns, batches)) {
        uint64_t near = near_boxes(box.bounds, batch);
        if (near != 0 && std::popcount(near) >= kMinPairsForBatch) {
          overlap_batch(repeated, batch, call.overlap, to);
        } else {
          std::fill_n(to, kBatchSize, 0);
          for (; near != 0; near &= near - 1)
            queue.push(box, batch.get(std::countr_zero(near)), to + std::countr_zero(near));
        }
        to += kBatchSize;
      }
    }
    queue.flush();
  }

  void compute_pairs(const backend::RotatedIou& call, int64_t first, int64_t count) {
    PairQueue<T> queue(call.overlap);
    for (int64_t i = 0; i < count; ++i) {
      queue.push(read_rotated_box<T>(call.a, first + i, call.is_flat),
                 read_rotated_box<T>(call.b, first + i, call.is_flat), results + i);
    }
    queue.flush();
  }

  BoxBatch<T> columns[kMaxColumns / kBatchSize];
  T results[kMaxResults];
  int64_t first_column;  ///< Of those that are loaded, or -1.
};

/// Pairs are one row of a matrix.
template <class T>
void fill_overlaps(const Context& context, const backend::RotatedIou& call, const View& out,
                   Scratch& scratch) {
  // In bytes of memory traffic. Rough estimates for workers_for().
  constexpr int64_t kBoxCostBytes = 400;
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
  parallel_for(context, workers, tasks, [&](int64_t task, int worker) HWY_ATTR HWY_NOINLINE {
    // Neighbouring tasks have the same columns, which a worker then loads once.
    Tile<T>& tile = tiles[worker];
    const int64_t top = task % down * tile_rows;
    const int64_t left = task / down * tile_columns;
    const int64_t height = std::min(tile_rows, rows - top);
    const int64_t width = std::min(tile_columns, columns - left);
    if (call.is_paired()) {
      tile.compute_pairs(call, left, width);
    } else {
      tile.load_columns(call, left, width);
      tile.compute_matrix(call, top, height, ceil_div(width, kBatchSize));
    }
    for (int64_t y = 0; y < height; ++y) {
      convert_run(tile.results + y * round_up(width, kBatchSize), dtype_of<T>(),
                  address_of(out) + ((top + y) * columns + left) * size_of(out.dtype), out.dtype,
                  width);
    }
  });
}

}  // namespace

void rotated_iou(const Context& context, const backend::RotatedIou& call) {
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  const bool is_float64 = call.arithmetic_type() == DType::Float64;
  (is_float64 ? fill_overlaps<double> : fill_overlaps<float>)(context, call, out.view(), scratch);
  out.commit(context);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(rotated_iou);

template <>
void kernel(const Context& context, const backend::RotatedIou& call) {
  HWY_DYNAMIC_DISPATCH(rotated_iou)(context, call);
}

}  // namespace foveal::cpu
#endif
