#include "backends/kernels.h"
#include "foveal/backend/yolo_postprocess.h"

#include <algorithm>

#include "backends/gpu/nms/nms.h"
#include "backends/gpu/primitives.h"
#include "foveal/backend/copy.h"

namespace foveal::gpu {
namespace {

#include "backends/gpu/kernels/yolo_postprocess.h"

using backend::YoloPostprocess;
using Grid = YoloPostprocess::Grid;

/// `room` places for each image. Those that are not used have a NaN score, which NMS drops.
struct Candidates {
  int64_t room = 0;
  Array<float> boxes{};
  Array<float> scores{};
  Array<i32> labels{};
  Array<i32> rows{};
};

int64_t cells_of(const Grid& grid) { return grid.classes.shape[2] * grid.classes.shape[3]; }

std::vector<Grid> readable_grids(Job& job, const YoloPostprocess& call) {
  std::vector<Grid> grids(call.grids.begin(), call.grids.end());
  for (Grid& grid : grids) {
    grid.boxes = job.input(grid.boxes);
    grid.classes = job.input(grid.classes);
    grid.objectness = job.input(grid.objectness.value_or(kAbsent));
    grid.labels = job.input(grid.labels.value_or(kAbsent));
  }
  return grids;
}

Candidates find_candidates(const Context& context, Job& job, const YoloPostprocess& call) {
  const std::vector<Grid> grids = readable_grids(job, call);
  const int64_t images = call.counts.shape[0];
  const int64_t rows = grids.back().first_row + cells_of(grids.back());
  const int64_t possible = rows * (call.multi_label ? call.subject().shape[1] : 1);
  check_countable(images * possible, "candidates");
  const auto row_offsets = job.table(call.row_offsets);
  const auto places = job.take<i32>(images * rows + 1);
  const auto visit_cells = [&](const Candidates& found) {
    for (const Grid& grid : grids) {
      const Head head{rows,
                      grid.first_row,
                      static_cast<i32>(call.coding),
                      call.logits,
                      call.multi_label,
                      !call.row_offsets.empty(),
                      call.score_threshold,
                      grid.stride,
                      grid.anchor_width,
                      grid.anchor_height,
                      call.unit_width,
                      call.unit_height};
      job.launch("list_candidates", images * cells_of(grid), head, grid.boxes, grid.classes,
                 grid.objectness.value_or(kAbsent), grid.labels.value_or(kAbsent), row_offsets,
                 found.room, places, found.boxes, found.scores, found.labels, found.rows);
    }
  };
  visit_cells({});
  scan(job, places);

  // A call that may wait learns how few candidates there are. Any other makes room for all.
  int64_t room = possible;
  if (context.check_values) {
    const auto most = job.take_filled<i32>(1, 0);
    job.launch("find_most_candidates", images, places, images, rows, most);
    room = job.read(most);
  }
  const int64_t count = images * room;
  const Candidates found{room, job.take_filled<float>(4 * count, 0),
                         job.take_filled<float>(count, ~0U), job.take_filled<i32>(count, 0),
                         job.take<i32>(count)};
  if (room > 0) visit_cells(found);
  return found;
}

void postprocess(const Context& context, const YoloPostprocess& call) {
  const Device device = call.counts.device;
  const int64_t images = call.counts.shape[0];
  Job job(context, device);
  const Candidates found = find_candidates(context, job, call);

  const int64_t count = images * found.room;
  std::vector<int64_t> offsets(images + 1);
  for (int64_t image = 0; image <= images; ++image) offsets[image] = image * found.room;
  const auto view_of = [&]<class T>(Array<T> array, const Dims& shape) {
    return ConstView{array.buffer, 0, dtype_of<T>(), shape, strides_of(shape), device};
  };
  const View keep = job.take_view({images * std::min(found.room, call.capacity)}, DType::Int64);
  const View keep_offsets = job.take_view({images + 1}, DType::Int64);
  suppress(job, {view_of(found.boxes, {count, 4}), view_of(found.scores, {count}),
                 call.class_agnostic ? std::nullopt : std::optional(view_of(found.labels, {count})),
                 offsets, BoxFormat::Xyxy, call.iou_threshold, std::nullopt,
                 std::min(found.room, call.capacity), keep, keep_offsets, context.check_values});

  job.launch("gather_detections", images * call.capacity, found.boxes, found.scores, found.labels,
             found.rows, found.room, Array<i64>{keep.buffer, keep.size()},
             Array<i64>{keep_offsets.buffer, images + 1}, !call.mappings.empty(),
             job.table(call.mappings), call.capacity, job.output(call.boxes),
             job.output(call.scores), job.output(call.classes), job.output(call.rows),
             job.output(call.counts));
  job.finish();
}

void copy(const Context& context, const backend::Copy& call) {
  Job(context, call.source.device).copy(call.source, call.target);
}

}  // namespace

template <>
backend::Kernel<YoloPostprocess> kernel() {
  return {postprocess};
}

template <>
backend::Kernel<backend::Copy> kernel() {
  return {copy, kAllTypes};
}

}  // namespace foveal::gpu
