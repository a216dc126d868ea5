#include "ops/detection/yolo_shapes.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/detection/yolo_preset.h"

namespace foveal::yolo {
namespace {

using Outputs = std::span<const ConstView>;

/// The rows of a whole export: every cell, with or without a row for each anchor.
int64_t count_rows(const Preset& preset, Size2d input, bool by_anchor) {
  int64_t rows = 0;
  for (size_t level = 0; level < preset.strides.size(); ++level) {
    const Size2d grid = grid_size(input, preset.strides[level]);
    rows += grid.height * grid.width * (by_anchor ? std::ssize(preset.anchors[level]) : 1);
  }
  return rows;
}

/// The side of the square input that has this many cells at strides 8, 16 and 32, or 0.
int64_t square_side_with(int64_t cells) {
  const auto coarsest = static_cast<int64_t>(std::sqrt(static_cast<double>(cells) / 21));
  return 21 * coarsest * coarsest == cells ? 32 * coarsest : 0;
}

/// YOLOX's export has the columns of YOLOv5's, which may have any number of rows. Only its one
/// row a cell, at this size or at another usual one, gives it away.
bool is_yolox_read_as_v5(Outputs outputs, const Preset& preset, Size2d input) {
  if (preset.head != Head::YoloV5 || preset.strides.empty() || outputs[0].rank() != 3) return false;
  constexpr int64_t kSmallestUsualSide = 256;
  constexpr int64_t kV5RowsPerCoarseCell = 63;
  const int64_t rows = outputs[0].shape[1];
  if (rows == count_rows(preset, input, true)) return false;
  return rows == count_rows(preset, input, false) ||
         (rows % kV5RowsPerCoarseCell != 0 && square_side_with(rows) >= kSmallestUsualSide);
}

/// The form that comes nearest, by rank and number alone.
Form form_of(Outputs outputs, const Preset& preset) {
  const int rank = outputs[0].rank();
  if (rank == 2 && preset.head == Head::PpYoloE) return Form::Suppressed;
  if (rank < 4 || is_end_to_end(preset.head) || preset.strides.empty()) return Form::Export;
  if (preset.head == Head::YoloV5) return rank == 4 ? Form::Heads : Form::HeadsByAnchor;
  const bool joined = preset.head == Head::YoloX || outputs.size() == preset.strides.size();
  return joined ? Form::Heads : Form::SeparateHeads;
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

/// `rows` is for exports that may have any number.
std::vector<Dims> expected_shapes(Outputs outputs, const Preset& preset, Size2d input,
                                  int64_t rows) {
  const Form form = form_of(outputs, preset);
  const int64_t images = outputs[0].rank() >= 3 ? outputs[0].shape[0] : 1;
  const int64_t classes = preset.num_classes;
  if (form == Form::Suppressed) return {{kAnySize, 6}, {kAnySize}};
  if (form != Form::Export) return head_shapes(form, preset, input, images);
  switch (preset.head) {
    case Head::YoloV5:
      return {{images, rows, 5 + classes}};
    case Head::YoloV8:
      return {{images, 4 + classes, rows}};
    case Head::YoloX:
      return {
          {images, exports_offsets(preset) ? count_rows(preset, input, false) : rows, 5 + classes}};
    case Head::PpYoloE:
      if (rows == kAnySize && outputs[0].rank() == 3) rows = outputs[0].shape[1];
      return {{images, rows, 4}, {images, classes, rows}};
    case Head::RtDetr:
      return {{images, kAnySize,
               outputs[0].rank() == 3 && outputs[0].shape[2] == 4 + classes ? 4 + classes : 6}};
    default:
      return {{images, kAnySize, 6}};
  }
}

bool fits(Outputs outputs, const Preset& preset, Size2d input, int64_t rows = kAnySize) {
  // Older YOLOv5 exports list their raw heads after the decoded array.
  const auto is_head = [](const ConstView& output) { return output.rank() == 5; };
  if (preset.head == Head::YoloV5 && outputs[0].rank() == 3 &&
      std::all_of(outputs.begin() + 1, outputs.end(), is_head)) {
    outputs = outputs.first(1);
  }
  const auto has_shape = [](const ConstView& output, const Dims& shape) {
    return std::equal(
        output.shape.begin(), output.shape.end(), shape.begin(), shape.end(),
        [](int64_t got, int64_t wanted) { return wanted == kAnySize || got == wanted; });
  };
  const std::vector<Dims> shapes = expected_shapes(outputs, preset, input, rows);
  return std::equal(outputs.begin(), outputs.end(), shapes.begin(), shapes.end(), has_shape) &&
         !is_yolox_read_as_v5(outputs, preset, input);
}

int64_t whole_rows(const Preset& preset, Size2d input) {
  if (preset.strides.empty()) return kAnySize;
  return count_rows(preset, input, preset.head == Head::YoloV5);
}

/// The input sizes that the first output hints at, after the given one.
std::vector<Size2d> sizes_to_try(const Dims& shape, Size2d input) {
  std::vector<Size2d> sizes{input};
  const auto add = [&](int64_t height, int64_t width) {
    if (std::min(height, width) > 0 && std::max(height, width) <= kMaxInputSide) {
      sizes.emplace_back(height, width);
    }
  };
  if (shape.size() >= 4) add(8 * shape[2], 8 * shape[3]);
  if (shape.size() == 3) {
    for (const int64_t cells : {shape[1], shape[1] / 3, shape[2]}) {
      add(square_side_with(cells), square_side_with(cells));
    }
  }
  return sizes;
}

/// The same for class counts.
std::vector<int64_t> class_counts_to_try(Outputs outputs, int64_t given) {
  std::vector<int64_t> counts{given};
  for (const ConstView& output : outputs.first(std::min<size_t>(outputs.size(), 2))) {
    if (output.rank() < 3) continue;
    const int64_t channels = output.shape[1];
    for (const int64_t count : {output.shape.back() - 5, channels - 4, channels, channels / 3 - 5,
                                channels - 5, channels - 64, channels - 68}) {
      if (count >= 1 && count <= kMaxClasses) counts.push_back(count);
    }
  }
  return counts;
}

std::string spelled(std::string_view name, Size2d size, int64_t classes) {
  return text("preset(\"", name,
              "\", size=", size.height == size.width ? text(size.height) : text(size),
              ", num_classes=", classes, ")");
}

/// Prefers a preset that explains the number of rows, then one that changes the least.
std::string advice(Outputs outputs, const Preset& given, Size2d input) {
  if (outputs.size() == 1 && outputs[0].rank() == 3) {
    const ConstView transposed = outputs[0].permuted({0, 2, 1});
    if (!is_end_to_end(given.head) &&
        fits({&transposed, 1}, given, input, whole_rows(given, input))) {
      return "They would fit with their last two axes swapped, which a view does without a copy";
    }
  }
  if (outputs.size() == 1 && outputs[0].rank() == 2) return "The batch axis may be missing";
  const auto is_coarser = [](const ConstView& a, const ConstView& b) {
    return a.rank() >= 4 && b.rank() >= 4 && a.shape[2] < b.shape[2];
  };
  if (std::adjacent_find(outputs.begin(), outputs.end(), is_coarser) != outputs.end()) {
    return "Raw heads go by rising stride, so the largest comes first";
  }
  std::vector<std::string_view> names{kFamilies[static_cast<size_t>(given.head)], "end_to_end"};
  names.insert(names.end(), kFamilies.begin(), kFamilies.end());
  for (const bool whole : {true, false}) {
    for (const int64_t classes : class_counts_to_try(outputs, given.num_classes)) {
      for (const Size2d size : sizes_to_try(outputs[0].shape, input)) {
        for (const std::string_view name : names) {
          const Preset other = preset(name, size, classes);
          // Rows of six are an end-to-end head's unless a grid explains their number.
          if (whole && is_end_to_end(other.head)) continue;
          // Without a grid, the longer axis is taken for the rows.
          if (!whole && classes > std::max(outputs[0].size() / (classes + 4), given.num_classes))
            continue;
          if (fits(outputs, other, size, whole ? whole_rows(other, size) : kAnySize)) {
            return text("They would fit ", spelled(name, size, classes));
          }
        }
      }
    }
  }
  return "No built-in preset fits them";
}

std::string listed(std::span<const Dims> shapes) {
  std::string list;
  for (const Dims& shape : shapes) {
    list += list.empty() ? "[" : ", [";
    for (int axis = 0; axis < shape.size(); ++axis) {
      list += axis > 0 ? ", " : "";
      list += shape[axis] == kAnySize ? "any" : std::to_string(shape[axis]);
    }
    list += "]";
  }
  return list;
}

}  // namespace

size_t head_position(const Preset& preset, size_t level) {
  return std::count_if(preset.strides.begin(), preset.strides.end(),
                       [&](int64_t stride) { return stride < preset.strides[level]; });
}

Form checked_form(const Call& call, Outputs outputs, const Preset& preset, Size2d input) {
  if (fits(outputs, preset, input)) return form_of(outputs, preset);
  std::vector<Dims> got;
  for (const ConstView& output : outputs) got.push_back(output.shape);
  call.refuse("outputs must have shape ",
              listed(expected_shapes(outputs, preset, input, whole_rows(preset, input))), " for ",
              spelled(preset.name, input, preset.num_classes), ", got ", listed(got), ". ",
              advice(outputs, preset, input));
}

}  // namespace foveal::yolo
