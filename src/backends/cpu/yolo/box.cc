// Most rows are dropped, so the time goes into writing zeros. Only a kept cell's class logits are
// read at all, straight from the head's own layout.

#include "backends/cpu/cache.h"
#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "backends/shared/yolo/box_anchor.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/yolo/box.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Applies a sigmoid or else an exponential, in place. `values` has space for whole vectors.
void activate(DType dtype, void* values, int64_t count, bool is_sigmoid) {
  const auto apply = [=]<class W>(W* const first) HWY_ATTR {
    const Tag<W> d;
    std::fill(first + count, first + round_up(count, kLanes<Tag<W>>), 0);
    for (W* at = first; at < first + count; at += kLanes<Tag<W>>)
      StoreU(is_sigmoid ? sigmoid_of_lanes(d, LoadU(d, at)) : exp_of_lanes(d, LoadU(d, at)), d, at);
  };
  dtype == DType::Float64 ? apply(static_cast<double*>(values))
                          : apply(static_cast<float*>(values));
}

void clear_bytes(void* to, int64_t count) { zero_run(static_cast<uint8_t*>(to), count); }

/// Turns the logits in the given rows into scores. `confidences` has the compute type, by row.
void score_rows(DType dtype, std::span<const int64_t> rows, const void* confidences,
                int64_t classes, void* scores) {
  visit_float(dtype, [=]<class T>(T) HWY_ATTR {
    const Tag<Wide<T>> d;
    for (const int64_t row : rows) {
      T* const logits = static_cast<T*>(scores) + row * classes;
      const auto confidence = Set(d, static_cast<const Wide<T>*>(confidences)[row]);
      write_run(d, logits, classes, false, [&](int64_t i, int64_t n) HWY_ATTR {
        return Mul(confidence, sigmoid_of_lanes(d, load_up_to(d, logits + i, n)));
      });
    }
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(activate);
HWY_EXPORT(clear_bytes);
HWY_EXPORT(score_rows);

namespace {

/// Cells per task. A rough estimate: a task's lists take about 13 KiB, and so fit the L1 cache.
constexpr int64_t kTaskCells = 256;
/// The prefetch distance, in class planes. A rough estimate of what hides a cache miss.
constexpr int64_t kPlanesAhead = 4;
/// The cost of a cell besides its classes, in bytes of memory traffic. A rough estimate.
constexpr int64_t kCellCostBytes = 256;

/// A task's cells, and then those of them that are kept. Each step is a loop over all, so that the
/// exponentials fill vectors and nothing waits on a branch.
template <class W>
struct Cells {
  /// Lists `count` cells from `first` on, and keeps those whose confidence passes.
  Cells(const backend::YoloBox& call, const YoloBoxAnchor<W>& anchor, int64_t first,
        int64_t count) {
    const int64_t width = call.x.shape[3];
    for (int64_t i = 0, y = first / width, x = first % width; i < count; x = 0, ++y) {
      for (const int64_t end = std::min(count, i + width - x); i < end; ++i, ++x) {
        ys[i] = y;
        xs[i] = x;
        offsets[i] = y * call.x.strides[2] + x * call.x.strides[3];
      }
    }
    size = count;
    read(call.x, anchor.offset(kObjectnessField, 0, 0), true, confidences);
    for (int64_t i = 0; i < count && call.iou_aware; ++i)
      confidences[i] = anchor.confidence(confidences[i], ys[i], xs[i]);
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      rows[kept] = i;
      kept += anchor.is_dropped(confidences[i]) ? 0 : 1;
    }
    for (int64_t k = 0; k < kept; ++k) offsets[k] = offsets[rows[k]];
    size = kept;
  }

  /// The sigmoid, or else the exponential, of each cell's logit in the plane at offset `plane`.
  [[gnu::noinline, gnu::flatten]] void read(const ConstView& x, int64_t plane, bool is_sigmoid,
                                            W* __restrict to) const {
    visit_stored<W>(x.dtype, [&]<class T>(T) {
      for (int64_t k = 0; k < size; ++k) to[k] = convert<W>(load<T>(x, plane + offsets[k]));
    });
    HWY_DYNAMIC_DISPATCH(activate)(dtype_of<W>(), to, size, is_sigmoid);
  }

  template <class T>
  [[gnu::noinline, gnu::flatten]] void write_boxes(const ConstView& x,
                                                   const YoloBoxAnchor<W>& anchor,
                                                   T* __restrict boxes) const {
    W fields[4][kTaskCells];
    for (int i = 0; i < 4; ++i) read(x, anchor.offset(i, 0, 0), i < 2, fields[i]);
    for (int64_t k = 0; k < size; ++k) {
      const int64_t row = rows[k];
      const auto box =
          anchor.box_of({fields[0][k], fields[1][k], fields[2][k], fields[3][k]}, ys[row], xs[row]);
      for (int i = 0; i < 4; ++i) boxes[4 * row + i] = convert<T>(box[i]);
    }
  }

  /// Copies the logits plane by plane, which reads each cache line once, and scores them in place.
  template <class T>
  [[gnu::noinline]] void write_scores(const ConstView x, int64_t first_plane, int64_t classes,
                                      T* __restrict scores) const {
    // The hardware prefetcher does not follow the jump to a later plane.
    const int64_t ahead = kPlanesAhead * x.strides[1] * int64_t{sizeof(T)};
    for (int64_t label = 0; label < classes && size > 0; ++label) {
      const int64_t plane = first_plane + label * x.strides[1];
      for (int64_t k = 0; k < size; ++k) {
        const int64_t offset = plane + offsets[k];
        prefetch_ahead(address_of(x) + offset * int64_t{sizeof(T)}, ahead);
        scores[rows[k] * classes + label] = load<T>(x, offset);
      }
    }
    HWY_DYNAMIC_DISPATCH(score_rows)(x.dtype, std::span(rows, size), confidences, classes, scores);
  }

  int64_t size;
  int64_t rows[kTaskCells];  // Of the kept cells, among the task's.
  int64_t offsets[kTaskCells];
  // By row:
  int64_t ys[kTaskCells];
  int64_t xs[kTaskCells];
  W confidences[kTaskCells];
};

/// Writes the dense outputs' rows for `count` cells of one image and anchor, from `first` on.
template <class W>
void decode_cells(const backend::YoloBox& call, int64_t plane, int64_t first, int64_t count,
                  const View& boxes, const View& scores) {
  const int64_t anchors = std::ssize(call.anchors);
  const int64_t classes = call.scores.shape[2];
  const int64_t row = plane * call.x.shape[2] * call.x.shape[3] + first;
  const YoloBoxAnchor<W> anchor(call, plane / anchors, plane % anchors);
  const Cells<W> cells(call, anchor, first, count);
  visit_stored<W>(call.x.dtype, [&]<class T>(T) {
    T* const own_boxes = address_of<T>(boxes) + 4 * row;
    T* const own_scores = address_of<T>(scores) + row * classes;
    HWY_DYNAMIC_DISPATCH(clear_bytes)(own_boxes, 4 * count * sizeof(T));
    HWY_DYNAMIC_DISPATCH(clear_bytes)(own_scores, count * classes * sizeof(T));
    cells.write_boxes(call.x, anchor, own_boxes);
    cells.write_scores(call.x, anchor.offset(kFirstClassField, 0, 0), classes, own_scores);
  });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::YoloBox& call) {
  Scratch scratch(context);
  const DenseOutput boxes(call.boxes, scratch);
  const DenseOutput scores(call.scores, scratch);
  const int64_t cells = call.x.shape[2] * call.x.shape[3];
  const int64_t parts = ceil_div(cells, kTaskCells);
  const int64_t tasks = std::ssize(call.images) * std::ssize(call.anchors) * parts;
  const int workers =
      workers_for(context, tasks,
                  call.x.size() * size_of(call.x.dtype) + call.boxes.size() / 4 * kCellCostBytes);
  const auto decode = call.x.dtype == DType::Float64 ? decode_cells<double> : decode_cells<float>;
  parallel_for(context, workers, tasks, [&](int64_t task, int /*worker*/) {
    const int64_t first = task % parts * kTaskCells;
    decode(call, task / parts, first, std::min(kTaskCells, cells - first), boxes.view(),
           scores.view());
  });
  boxes.commit(context);
  scores.commit(context);
}

}  // namespace foveal::cpu
#endif
