// Most rows are dropped, so the time goes into writing zeros. Only a kept cell's class logits are
// read at all, straight from the head's own layout.

#include "backends/cpu/convert.h"
#include "backends/cpu/prefetcher.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "backends/shared/yolo/box_anchor.h"
#include "core/parallel.h"

#ifndef FOVEAL_YOLO_BOX_ONCE
#define FOVEAL_YOLO_BOX_ONCE
namespace foveal::cpu {
/// Cells per task. A rough estimate: a task's lists take about 13 KiB, and so fit the L1 cache.
constexpr int64_t kTaskCells = 256;
}  // namespace foveal::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/yolo/box.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// The prefetch distance, in class planes. A rough estimate of what hides a cache miss.
constexpr int64_t kPlanesAhead = 4;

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
    read(call.x, anchor.offset(anchor.kObjectness, 0, 0), confidences);
    for (int64_t i = 0; i < count; ++i) confidences[i] = portable_sigmoid(confidences[i]);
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

  /// Each cell's logit in the plane that starts at `plane`.
  HWY_NOINLINE HWY_FLATTEN void read(const ConstView& x, int64_t plane, W* HWY_RESTRICT to) const {
    visit_stored<W>(x.dtype, [&]<class T>(T) HWY_ATTR {
      for (int64_t k = 0; k < size; ++k) to[k] = convert<W>(load<T>(x, plane + offsets[k]));
    });
  }

  /// Stores each cell's four `fields` in its row of `boxes`.
  HWY_NOINLINE HWY_FLATTEN void write(const W (&fields)[4][kTaskCells], DType dtype,
                                      void* HWY_RESTRICT boxes) const {
    visit_stored<W>(dtype, [&]<class T>(T) HWY_ATTR {
      for (int64_t k = 0; k < size; ++k) {
        for (int i = 0; i < 4; ++i)
          static_cast<T*>(boxes)[4 * rows[k] + i] = convert<T>(fields[i][k]);
      }
    });
  }

  int64_t size;
  int64_t rows[kTaskCells];  // Of the kept cells, among the task's.
  int64_t offsets[kTaskCells];
  // By row:
  int64_t ys[kTaskCells];
  int64_t xs[kTaskCells];
  W confidences[kTaskCells];
};

/// `boxes` has the type of `x`.
template <class W>
HWY_INLINE void write_boxes(const ConstView& x, const YoloBoxAnchor<W>& anchor,
                            const Cells<W>& cells, void* boxes) {
  W fields[4][kTaskCells];
#pragma GCC unroll 1
  for (int field = 0; field < 4; ++field) {
    W* const values = fields[field];
    const int64_t size = round_up(cells.size, kLanes<Tag<W>>);
    std::fill(values + cells.size, values + size, 0);
    cells.read(x, anchor.offset(field, 0, 0), values);
    if (field < 2) {
      for (int64_t k = 0; k < size; ++k) values[k] = portable_sigmoid(values[k]);
    } else {
      for (int64_t k = 0; k < size; ++k) values[k] = portable_exp(values[k]);
    }
  }
  for (int64_t k = 0; k < cells.size; ++k) {
    const int64_t row = cells.rows[k];
    const auto box = anchor.box_of({fields[0][k], fields[1][k], fields[2][k], fields[3][k]},
                                   cells.ys[row], cells.xs[row]);
    for (int i = 0; i < 4; ++i) fields[i][k] = box[i];
  }
  cells.write(fields, x.dtype, boxes);
}

/// Copies the logits plane by plane, which reads each cache line once, and scores them in place.
template <class T>
HWY_NOINLINE void write_scores(const ConstView x, int64_t first_plane, const Cells<Wide<T>>& cells,
                               int64_t classes, T* HWY_RESTRICT scores) {
  const Tag<Wide<T>> d;
  // The hardware prefetcher does not follow the jump to a later plane.
  const int64_t ahead = kPlanesAhead * x.strides[1] * int64_t{sizeof(T)};
  for (int64_t label = 0; label < classes && cells.size > 0; ++label) {
    const int64_t plane = first_plane + label * x.strides[1];
    for (int64_t k = 0; k < cells.size; ++k) {
      const int64_t offset = plane + cells.offsets[k];
      prefetch_ahead(address_of(x) + offset * int64_t{sizeof(T)}, ahead);
      scores[cells.rows[k] * classes + label] = load<T>(x, offset);
    }
  }
  for (const int64_t row : std::span(cells.rows, cells.size)) {
    T* const logits = scores + row * classes;
    const auto confidence = Set(d, cells.confidences[row]);
    write_run(d, logits, classes, false, [&](int64_t i, int64_t n) HWY_ATTR {
      return Mul(confidence, sigmoid_of_lanes(d, load_up_to(d, logits + i, n)));
    });
  }
}

/// Writes the dense outputs' rows for `count` cells of one image and anchor, from `first` on.
template <class W>
HWY_NOINLINE void decode_cells(const backend::YoloBox& call, int64_t plane, int64_t first,
                               int64_t count, const View& boxes, const View& scores) {
  const int64_t anchors = std::ssize(call.anchors);
  const int64_t classes = call.scores.shape[2];
  const int64_t row = plane * call.x.shape[2] * call.x.shape[3] + first;
  const int64_t element_bytes = size_of(call.x.dtype);
  uint8_t* const own_boxes = address_of<uint8_t>(boxes) + 4 * row * element_bytes;
  uint8_t* const own_scores = address_of<uint8_t>(scores) + row * classes * element_bytes;
  const YoloBoxAnchor<W> anchor(call, plane / anchors, plane % anchors);
  const Cells<W> cells(call, anchor, first, count);
  zero_run(own_boxes, 4 * count * element_bytes);
  zero_run(own_scores, count * classes * element_bytes);
  write_boxes(call.x, anchor, cells, own_boxes);
  visit_stored<W>(call.x.dtype, [&]<class T>(T) HWY_ATTR {
    write_scores(call.x, anchor.offset(anchor.kFirstClass, 0, 0), cells, classes,
                 reinterpret_cast<T*>(own_scores));
  });
}

}  // namespace

void decode_task(const backend::YoloBox& call, int64_t plane, int64_t first, int64_t count,
                 const View& boxes, const View& scores) {
  const auto decode = call.x.dtype == DType::Float64 ? decode_cells<double> : decode_cells<float>;
  decode(call, plane, first, count, boxes, scores);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(decode_task);

namespace {

/// The cost of a cell besides its classes, in bytes of memory traffic. A rough estimate.
constexpr int64_t kCellCostBytes = 256;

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
  parallel_for(context, workers, tasks, [&](int64_t task, int /*worker*/) {
    const int64_t first = task % parts * kTaskCells;
    HWY_DYNAMIC_DISPATCH(decode_task)
    (call, task / parts, first, std::min(kTaskCells, cells - first), boxes.view(), scores.view());
  });
  boxes.commit(context);
  scores.commit(context);
}

}  // namespace foveal::cpu
#endif
