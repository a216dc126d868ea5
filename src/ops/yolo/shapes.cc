#include "ops/yolo/shapes.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/yolo/preset.h"

namespace foveal::yolo {
namespace {

/// Cells at strides 8, 16 and 32 for each cell at stride 32.
constexpr int64_t kCellsPerCoarseCell = 16 + 4 + 1;

/// The row count of a complete export: one row per cell, or one per cell and anchor.
int64_t count_rows(const Preset& preset, Size2d input, bool by_anchor) {
  int64_t rows = 0;
  for (size_t level = 0; level < preset.strides.size(); ++level) {
    const Size2d grid = grid_size(input, preset.strides[level]);
    rows += grid.height * grid.width * (by_anchor ? std::ssize(preset.anchors[level]) : 1);
  }
  return rows;
}

/// A YOLOX export, or a transposed YOLOv8's, has columns like YOLOv5's, whose row count is free. It
/// is recognised only by having exactly one row per cell, at this input size or another common one.
bool is_anchor_free_read_as_v5(Outputs outputs, const Preset& preset, Size2d input) {
  if (preset.head != Head::YoloV5 || preset.strides.empty() || rows_of(outputs).rank() != 3)
    return false;
  constexpr int64_t kSmallestUsualSide = 256;
  constexpr int64_t kV5RowsPerCoarseCell = 3 * kCellsPerCoarseCell;  // Three anchors.
  const int64_t rows = rows_of(outputs).shape[1];
  if (rows == count_rows(preset, input, true)) return false;
  return rows == count_rows(preset, input, false) ||
         (rows % kV5RowsPerCoarseCell != 0 && square_side_with(rows) >= kSmallestUsualSide);
}

std::vector<Dims> head_shapes(Form form, const Preset& preset, Size2d input, int64_t images) {
  const int64_t classes = preset.num_classes;
  std::vector<Dims> shapes(preset.strides.size() * (form == Form::SeparateHeads ? 2 : 1));
  for (size_t level = 0; level < preset.strides.size(); ++level) {
    const auto [height, width] = grid_size(input, preset.strides[level]);
    const size_t position = head_position(preset, level);
    const int64_t anchors = preset.head == Head::YoloV5 ? std::ssize(preset.anchors[level]) : 1;
    if (form == Form::SeparateHeads) {
      shapes[2 * position] = {images, 4 * preset.dfl_bins, height, width};
      shapes[2 * position + 1] = {images, classes, height, width};
    } else if (form == Form::HeadsByAnchor) {
      shapes[position] = {images, anchors, height, width, 5 + classes};
    } else if (preset.head == Head::YoloV5 || preset.head == Head::YoloX) {
      shapes[position] = {images, anchors * (5 + classes), height, width};
    } else {
      shapes[position] = {images, 4 * preset.dfl_bins + classes, height, width};
    }
  }
  return shapes;
}

/// Prototypes are the finest grid, enlarged twice.
Dims prototype_shape(const Preset& preset, Size2d input, int64_t images) {
  if (preset.strides.empty()) return {images, preset.num_masks, kAnySize, kAnySize};
  const auto [height, width] = grid_size(input, std::ranges::min(preset.strides));
  return {images, preset.num_masks, 2 * height, 2 * width};
}

std::vector<Dims> export_shapes(Outputs outputs, const Preset& preset, Size2d input, int64_t images,
                                int64_t rows) {
  const Dims& given = outputs[0].shape;
  const int64_t columns = preset.num_classes + extra_columns(preset);
  switch (head_of(outputs, preset)) {
    case Head::YoloV5:
      return {{images, rows, 5 + columns}};
    case Head::YoloV8:
      return {{images, 4 + columns, rows}};
    case Head::YoloX:
      return {
          {images, exports_offsets(preset) ? count_rows(preset, input, false) : rows, 5 + columns}};
    case Head::PpYoloE:
      if (rows == kAnySize && given.size() == 3) rows = given[1];
      return {{images, rows, 4}, {images, columns, rows}};
    case Head::RtDetr:
      return {{images, kAnySize, given.size() == 3 && given[2] == 4 + columns ? given[2] : 6}};
    default:
      return {{images, kAnySize, 6 + extra_columns(preset)}};
  }
}

}  // namespace

void check_output(Call& call, Outputs outputs, size_t index, DTypeSet dtypes) {
  const std::string name = item_name("outputs", index);
  if (types_of_output(outputs, index).contains(DType::Float32)) {
    call.check_input(name, outputs[index], dtypes);
  } else {
    call.check_small_input(name, outputs[index], dtypes);
    call.protect(name, outputs[index]);
  }
}

bool has_prototypes(Outputs outputs) {
  return outputs.size() == 2 && std::min(outputs[0].rank(), outputs[1].rank()) == 3 &&
         std::max(outputs[0].rank(), outputs[1].rank()) == 4;
}

Head head_of(Outputs outputs, const Preset& preset) {
  if (preset.head != Head::YoloV10) return preset.head;
  const Dims& shape = rows_of(outputs).shape;
  return shape.size() == 3 && shape[2] == 6 + extra_columns(preset) ? Head::EndToEnd : Head::YoloV8;
}

int64_t square_side_with(int64_t cells) {
  const auto coarsest =
      static_cast<int64_t>(std::sqrt(static_cast<double>(cells) / kCellsPerCoarseCell));
  return kCellsPerCoarseCell * coarsest * coarsest == cells ? 32 * coarsest : 0;
}

Form form_of(Outputs outputs, const Preset& preset) {
  if (preset.task != Task::Detect) return Form::Export;
  const int rank = rows_of(outputs).rank();
  if (rank == 2 && preset.head == Head::PpYoloE) return Form::Suppressed;
  if (rank < 4 || is_end_to_end(preset.head) || preset.strides.empty()) return Form::Export;
  if (preset.head == Head::YoloV5) return rank == 4 ? Form::Heads : Form::HeadsByAnchor;
  const bool joined = preset.head == Head::YoloX || outputs.size() == preset.strides.size();
  return joined ? Form::Heads : Form::SeparateHeads;
}

std::vector<Dims> expected_shapes(Outputs outputs, const Preset& preset, Size2d input,
                                  int64_t rows) {
  const Form form = form_of(outputs, preset);
  const int64_t images = outputs[0].rank() >= 3 ? outputs[0].shape[0] : 1;
  if (form == Form::Suppressed) return {{kAnySize, 6}, {kAnySize}};
  if (form != Form::Export) return head_shapes(form, preset, input, images);
  std::vector<Dims> shapes = export_shapes(outputs, preset, input, images, rows);
  if (preset.task == Task::Segment) {
    const bool are_first = &rows_of(outputs) != outputs.data();
    shapes.insert(are_first ? shapes.begin() : shapes.end(),
                  prototype_shape(preset, input, images));
  }
  return shapes;
}

bool fits(Outputs outputs, const Preset& preset, Size2d input, int64_t rows) {
  // Older YOLOv5 exports list their raw heads after the decoded array.
  const auto is_head = [](const ConstView& output) { return output.rank() == 5; };
  if (preset.head == Head::YoloV5 && outputs[0].rank() == 3 &&
      std::all_of(outputs.begin() + 1, outputs.end(), is_head)) {
    outputs = outputs.first(1);
  }
  const std::vector<Dims> shapes = expected_shapes(outputs, preset, input, rows);
  return std::equal(outputs.begin(), outputs.end(), shapes.begin(), shapes.end(), has_shape) &&
         !is_anchor_free_read_as_v5(outputs, preset, input);
}

int64_t whole_rows(const Preset& preset, Size2d input) {
  if (preset.strides.empty()) return kAnySize;
  return count_rows(preset, input, preset.head == Head::YoloV5);
}

size_t head_position(const Preset& preset, size_t level) {
  return std::count_if(preset.strides.begin(), preset.strides.end(),
                       [&](int64_t stride) { return stride < preset.strides[level]; });
}

}  // namespace foveal::yolo
