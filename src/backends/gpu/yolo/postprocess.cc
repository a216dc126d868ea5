#include "backends/gpu/executor.h"
#include "foveal/backend/rotated.h"
#include "foveal/backend/yolo_postprocess.h"

namespace foveal::gpu {

#include "backends/gpu/yolo/postprocess.cl"

template <>
void kernel(const Context& context, const backend::Nms& call);
template <>
void kernel(const Context& context, const backend::RotatedNms& call);

namespace {

using backend::YoloPostprocess;
using Grid = YoloPostprocess::Grid;

static_assert(CODING_ROTATED == static_cast<int>(YoloPostprocess::Coding::Rotated));

/// Each image has `per_image` slots. Unused ones have a NaN score, which NMS drops.
struct Candidates {
  int64_t per_image = 0;
  Array<float> boxes{};
  Array<float> scores{};
  Array<i32> labels{};
  Array<i32> rows{};
};

int64_t cells_of(const Grid& grid) { return grid.classes.shape[2] * grid.classes.shape[3]; }

std::vector<Grid> readable_grids(Executor& exec, const YoloPostprocess& call) {
  std::vector<Grid> grids(call.grids.begin(), call.grids.end());
  for (Grid& grid : grids) {
    grid.boxes = exec.input(grid.boxes);
    grid.classes = exec.input(grid.classes);
    grid.objectness = exec.input(grid.objectness.value_or(kAbsent));
    grid.labels = exec.input(grid.labels.value_or(kAbsent));
  }
  return grids;
}

Candidates find_candidates(Executor& exec, const YoloPostprocess& call) {
  const std::vector<Grid> grids = readable_grids(exec, call);
  const int64_t images = call.counts.shape[0];
  const int64_t rows = grids.back().first_row + cells_of(grids.back());
  const int64_t possible = rows * (call.multi_label ? call.subject().shape[1] : 1);
  check_fits_int32(images * possible, "candidates");
  const auto row_offsets = exec.upload(call.row_offsets);
  const auto class_filter = exec.upload(call.class_filter);
  const auto starts = exec.take<i32>(images * rows + 1);
  const auto visit_cells = [&](const Candidates& found) {
    for (const Grid& grid : grids) {
      const Head head{rows,
                      grid.first_row,
                      static_cast<i32>(call.coding),
                      call.logits,
                      call.multi_label,
                      !call.row_offsets.empty(),
                      static_cast<i32>(call.class_filter.size()),
                      call.score_threshold,
                      grid.stride,
                      grid.anchor_width,
                      grid.anchor_height,
                      call.unit_width,
                      call.unit_height};
      exec.launch(kKernel<list_candidates>, Threads{images * cells_of(grid)}, head, grid.boxes,
                  grid.classes, grid.objectness.value_or(kAbsent), grid.labels.value_or(kAbsent),
                  row_offsets, class_filter, found.per_image, starts, found.boxes, found.scores,
                  found.labels, found.rows);
    }
  };
  visit_cells({});
  exec.scan(starts);

  // A call that may wait reads back the number of candidates. Any other allocates for all.
  int64_t per_image = possible;
  if (call.may_wait) {
    const auto max_count = exec.take<i32>(1);
    exec.launch(kKernel<find_max_candidates>, Blocks{1}, starts, images, rows, max_count);
    per_image = exec.read(max_count);
  }
  const int64_t count = images * per_image;
  const Candidates found{per_image, exec.take<float>(4 * count), exec.take<float>(count),
                         exec.take<i32>(count), exec.take<i32>(count)};
  if (per_image > 0) visit_cells(found);
  return found;
}

}  // namespace

template <>
void kernel(const Context& context, const YoloPostprocess& call) {
  const int64_t images = call.counts.shape[0];
  Executor exec(context, call.counts.device);
  const Candidates found = find_candidates(exec, call);

  const int64_t count = images * found.per_image;
  std::vector<int64_t> offsets(images + 1);
  for (int64_t image = 0; image <= images; ++image) offsets[image] = image * found.per_image;
  const int64_t max_kept = std::min(found.per_image, call.capacity);
  const auto keep = exec.take<i64>(images * max_kept);
  const auto keep_offsets = exec.take<i64>(images + 1);
  backend::Nms nms{
      exec.view_of(found.boxes, {count, 4}),
      exec.view_of(found.scores, {count}),
      call.class_agnostic ? std::nullopt : std::optional(exec.view_of(found.labels, {count})),
      offsets,
      BoxFormat::Xyxy,
      call.iou_threshold,
      std::nullopt,
      max_kept,
      exec.view_of(keep, {keep.size}),
      exec.view_of(keep_offsets, {images + 1}),
      call.may_wait};
  const ConstView extras = exec.input(call.extras.value_or(kAbsent));
  const bool is_rotated = call.coding == YoloPostprocess::Coding::Rotated;
  Array<float> rotated{};
  if (is_rotated) {
    rotated = exec.take<float>(5 * count);
    exec.launch(kKernel<list_rotated_boxes>, Threads{count}, found.boxes, found.scores, found.rows,
                found.per_image, extras, rotated);
    nms.boxes = exec.view_of(rotated, {count, 5});
    kernel(context, backend::RotatedNms{nms, true});
  } else {
    kernel(context, nms);
  }

  std::vector<float> numbers;
  for (const auto& [left, top, scale_x, scale_y, width, height] : call.mappings) {
    numbers.insert(numbers.end(), {left, top, scale_x, scale_y, width, height});
  }
  const auto mappings = exec.upload(numbers);
  const bool has_mappings = !numbers.empty();
  const int64_t slots = images * call.capacity;
  const View boxes = exec.output(call.boxes);
  const View rows = exec.output(call.rows);
  exec.launch(kKernel<gather_detections>, Threads{slots}, found.boxes, found.scores, found.labels,
              found.rows, found.per_image, keep, keep_offsets, has_mappings, mappings,
              call.capacity, boxes, exec.output(call.scores), exec.output(call.classes), rows,
              exec.output(call.counts));
  if (is_rotated) {
    exec.launch(kKernel<gather_rotated_boxes>, Threads{slots}, rotated, found.per_image, keep,
                keep_offsets, has_mappings, mappings, call.capacity, boxes,
                exec.output(call.kept_extras));
  } else if (call.extras) {
    exec.launch(kKernel<gather_extras>, Threads{call.kept_extras.size()}, extras, rows,
                call.capacity, call.keypoint_fields, call.unit_width, call.unit_height,
                has_mappings, mappings, exec.output(call.kept_extras));
  }
  exec.finish();
}

}  // namespace foveal::gpu
