#include "ops/yolo/grids.h"

#include "ops/yolo/preset.h"
#include "ops/yolo/sample.h"
#include "ops/yolo/shapes.h"

namespace foveal::yolo {
namespace {

/// Rows of a [N, R, F] array, from `first` on, as [N, F, H, W].
ConstView cells_from(const ConstView& rows, int64_t first, Size2d size) {
  ConstView cells = rows.sliced(1, first, first + size.height * size.width);
  cells.shape = {rows.shape[0], rows.shape[2], size.height, size.width};
  cells.strides = {rows.strides[0], rows.strides[2],
                   size.height > 1 ? size.width * rows.strides[1] : 0, rows.strides[1]};
  return cells;
}

/// One anchor of a [N, A, H, W, F] array, as [N, F, H, W].
ConstView of_anchor(const ConstView& head, int64_t anchor) {
  ConstView cells = head.sliced(1, anchor, anchor + 1);
  cells.shape = {head.shape[0], head.shape[4], head.shape[2], head.shape[3]};
  cells.strides = {head.strides[0], head.strides[4], head.strides[2], head.strides[3]};
  return cells;
}

ConstView fields(const ConstView& cells, int64_t first, int64_t count) {
  return cells.sliced(1, first, first + count);
}

Grid box_objectness_classes(const ConstView& cells) {
  return {fields(cells, 0, 4), cells.sliced(1, 5, cells.shape[1]), fields(cells, 4, 1), {}};
}

Grid box_classes(const ConstView& cells, int64_t box_fields) {
  return {fields(cells, 0, box_fields), cells.sliced(1, box_fields, cells.shape[1]), {}, {}};
}

Grid& append(Grids& result, const Grid& cells, int64_t stride = 1) {
  Grid& grid = result.grids.emplace_back(cells);
  grid.first_row = result.rows;
  grid.stride = static_cast<float>(stride);
  result.rows += grid.classes.shape[2] * grid.classes.shape[3];
  return grid;
}

Grid box_score_label(const ConstView& cells) {
  return {fields(cells, 0, 4), fields(cells, 4, 1), {}, fields(cells, 5, 1)};
}

/// Whether RT-DETR's rows end in a score and a class, rather than in each class's probability.
/// With two classes both have six columns, and only a fraction in the last tells them apart.
bool has_labels(Call& call, const ConstView& cells, int64_t classes) {
  return cells.shape[1] == 6 && (classes != 2 || holds_integers(call, fields(cells, 5, 1)));
}

Grids read_export(Call& call, Outputs outputs, const Preset& preset, Size2d input) {
  Grids result{.coding = Coding::CenterAndSize};
  const Head head = head_of(outputs, preset);
  const ConstView& rows = rows_of(outputs);
  ConstView cells = as_cells(head == Head::YoloV8 ? rows.permuted({0, 2, 1}) : rows);
  if (const int64_t extras = extra_columns(preset); extras > 0) {
    result.extras = fields(cells, cells.shape[1] - extras, extras);
    cells.shape[1] -= extras;
  }
  if (exports_offsets(preset)) {
    result.coding = Coding::Offsets;
    for (const int64_t stride : preset.strides) {
      append(result,
             box_objectness_classes(cells_from(rows, result.rows, grid_size(input, stride))),
             stride);
    }
  } else if (head == Head::YoloV8) {
    append(result, box_classes(cells, 4));
  } else if (head == Head::PpYoloE) {
    result.coding = Coding::Corners;
    append(result, {cells, as_cells(outputs[1].permuted({0, 2, 1})), {}, {}});
  } else if (head == Head::EndToEnd) {
    result.coding = Coding::Corners;
    append(result, box_score_label(cells));
  } else if (head == Head::RtDetr) {
    append(result, has_labels(call, cells, preset.num_classes) ? box_score_label(cells)
                                                               : box_classes(cells, 4));
  } else {
    append(result, box_objectness_classes(cells));
  }
  if (preset.task == Task::Obb) result.coding = Coding::Rotated;
  return result;
}

/// All images share one list of (class, score, box) rows, which the offsets partition.
Grids read_suppressed(Call& call, const ConstView& rows, const ConstView& counts) {
  Grids result{.coding = Coding::Corners};
  result.row_offsets = call.offsets_of("outputs[0]", RaggedView::from_lengths(rows, counts));
  ConstView cells = rows;
  cells.shape = {counts.shape[0], 6, 1, rows.shape[0]};
  cells.strides = {0, rows.strides[1], 0, rows.strides[0]};
  append(result, {fields(cells, 2, 4), fields(cells, 1, 1), {}, fields(cells, 0, 1)});
  return result;
}

Grids read_heads(Form form, Outputs outputs, const Preset& preset) {
  Grids result{.coding = preset.head == Head::YoloV5  ? Coding::Anchored
                         : preset.head == Head::YoloX ? Coding::Offsets
                         : preset.dfl_bins == 1       ? Coding::Distances
                                                      : Coding::Distributions,
               .logits = preset.logits};
  result.grids.reserve(3 * preset.strides.size());
  for (size_t level = 0; level < preset.strides.size(); ++level) {
    const int64_t stride = preset.strides[level];
    const size_t position = head_position(preset, level);
    const ConstView& head = outputs[position];
    if (form == Form::SeparateHeads) {
      append(result, {outputs[2 * position], outputs[2 * position + 1], {}, {}}, stride);
    } else if (result.coding == Coding::Distributions || result.coding == Coding::Distances) {
      append(result, box_classes(head, 4 * preset.dfl_bins), stride);
    } else if (result.coding == Coding::Offsets) {
      append(result, box_objectness_classes(head), stride);
    } else {
      const int64_t per_anchor = 5 + preset.num_classes;
      for (int64_t a = 0; a < std::ssize(preset.anchors[level]); ++a) {
        const ConstView cells = form == Form::HeadsByAnchor
                                    ? of_anchor(head, a)
                                    : fields(head, a * per_anchor, per_anchor);
        Grid& grid = append(result, box_objectness_classes(cells), stride);
        grid.anchor_width = preset.anchors[level][a].width;
        grid.anchor_height = preset.anchors[level][a].height;
      }
    }
  }
  return result;
}

}  // namespace

ConstView as_cells(const ConstView& rows) { return cells_from(rows, 0, {1, rows.shape[1]}); }

Grids grids_of(Call& call, Outputs outputs, const Preset& preset, Size2d input) {
  const Form form = form_of(outputs, preset);
  Grids result = form == Form::Export       ? read_export(call, outputs, preset, input)
                 : form == Form::Suppressed ? read_suppressed(call, outputs[0], outputs[1])
                                            : read_heads(form, outputs, preset);
  result.input = input;
  result.head = head_of(outputs, preset);
  return result;
}

}  // namespace foveal::yolo
