// Most rows are dropped, so the time goes into writing zeros. Only a kept cell's class logits are
// read at all, straight from the head's own layout.

#include "backends/cpu/prefetcher.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "backends/shared/yolo/box_anchor.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/yolo/box.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTaskCells = 256;
constexpr int64_t kPlanesAhead = 4;
constexpr int64_t kBytesLikeOneCell = 256;  // What could be streamed in its time, besides classes.

/// A task's cells, and then those of them that are kept. Each step is a loop over all, so that the
/// exponentials fill vectors and nothing waits on a branch.
template <class T>
struct Cells {
  using W = Wide<T>;

  /// Lists `count` cells from `first` on, and keeps those whose confidence passes.
  Cells(const backend::YoloBox& call, const YoloBoxAnchor<T>& anchor, int64_t first,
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
  HWY_INLINE void read(const ConstView x, int64_t plane, W* HWY_RESTRICT to) const {
    for (int64_t k = 0; k < size; ++k) to[k] = convert<W>(load<T>(x, plane + offsets[k]));
  }

  int64_t size;
  int64_t rows[kTaskCells];  // Of the kept cells, among the task's.
  int64_t offsets[kTaskCells];
  // By row:
  int64_t ys[kTaskCells];
  int64_t xs[kTaskCells];
  W confidences[kTaskCells];
};

template <class T>
void write_boxes(const ConstView& x, const YoloBoxAnchor<T>& anchor, const Cells<T>& cells,
                 T* HWY_RESTRICT boxes) {
  Wide<T> fields[4][kTaskCells];
  for (int field = 0; field < 4; ++field) {
    Wide<T>* const values = fields[field];
    const int64_t size = round_up(cells.size, kLanes<Tag<Wide<T>>>);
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
    for (int i = 0; i < 4; ++i) boxes[4 * row + i] = convert<T>(box[i]);
  }
}

/// The logits come plane by plane, which reads each cache line once, and are scored where they
/// land.
template <class T>
void write_scores(const ConstView x, const YoloBoxAnchor<T>& anchor, const Cells<T>& cells,
                  int64_t classes, T* HWY_RESTRICT scores) {
  const Tag<Wide<T>> d;
  const int64_t first_plane = anchor.offset(anchor.kFirstClass, 0, 0);
  // The hardware does not foresee the leap to a later plane.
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

/// Writes the rows of `count` cells from `first` on.
template <class T>
void decode_cells(const backend::YoloBox& call, const YoloBoxAnchor<T>& anchor, int64_t first,
                  int64_t count, T* boxes, T* scores) {
  const int64_t classes = call.scores.shape[2];
  const Cells<T> cells(call, anchor, first, count);
  zero_run(boxes, 4 * count);
  zero_run(scores, count * classes);
  write_boxes(call.x, anchor, cells, boxes);
  write_scores(call.x, anchor, cells, classes, scores);
}

}  // namespace

void yolo_box(const Context& context, const backend::YoloBox& call) {
  Scratch scratch(context);
  const DenseOutput boxes(call.boxes, scratch);
  const DenseOutput scores(call.scores, scratch);
  const int64_t anchors = std::ssize(call.anchors);
  const int64_t cells = call.x.shape[2] * call.x.shape[3];
  const int64_t parts = ceil_div(cells, kTaskCells);
  const int64_t tasks = std::ssize(call.images) * anchors * parts;
  const int workers = workers_for(
      context, tasks,
      call.x.size() * size_of(call.x.dtype) + call.boxes.size() / 4 * kBytesLikeOneCell);
  parallel_for(context, workers, tasks, [&](int64_t task, int /*worker*/) HWY_ATTR {
    const int64_t plane = task / parts;
    const int64_t first = task % parts * kTaskCells;
    const int64_t row = plane * cells + first;
    visit_float(call.x.dtype, [&](auto tag) HWY_ATTR {
      using T = decltype(tag);
      decode_cells(call, YoloBoxAnchor<T>(call, plane / anchors, plane % anchors), first,
                   std::min(kTaskCells, cells - first), address_of<T>(boxes.view()) + 4 * row,
                   address_of<T>(scores.view()) + row * call.scores.shape[2]);
    });
  });
  boxes.commit(context);
  scores.commit(context);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(yolo_box);

template <>
backend::Kernel<backend::YoloBox> kernel() {
  return {FOVEAL_DISPATCH(yolo_box)};
}

}  // namespace foveal::cpu
#endif
