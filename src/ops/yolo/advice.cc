#include "ops/yolo/advice.h"

#include <algorithm>
#include <vector>

#include "ops/yolo/fitting.h"
#include "ops/yolo/preset.h"

namespace foveal::yolo {
namespace {

using Advice = std::optional<std::string>;

/// The given input size, and those that the outputs' shapes suggest.
std::vector<Size2d> sizes_to_try(Outputs outputs, Size2d input) {
  std::vector<Size2d> sizes;
  const auto add = [&](Size2d size) {
    if (std::min(size.height, size.width) > 0 &&
        std::max(size.height, size.width) <= kMaxInputSide &&
        std::ranges::count(sizes, size) == 0) {
      sizes.push_back(size);
    }
  };
  const auto add_covered_by = [&](const Dims& shape, int64_t stride) {
    add({saturating_product(stride, shape[2]), saturating_product(stride, shape[3])});
  };
  if (has_prototypes(outputs)) add_covered_by(prototypes_of(outputs).shape, 4);
  add(input);
  const Dims& shape = rows_of(outputs).shape;
  if (shape.size() >= 4) add_covered_by(shape, 8);
  if (shape.size() == 3) {
    for (const int64_t cells : {shape[1], shape[1] / 3, shape[2]}) add(square_side_with(cells));
  }
  return sizes;
}

/// The call that makes a preset with these shapes, without its closing parenthesis.
std::string open_call(const Preset& preset, Size2d size) {
  std::string call = text("preset(\"", preset.name,
                          "\", size=", size.height == size.width ? text(size.height) : text(size),
                          ", num_classes=", preset.num_classes);
  if (preset.task != Task::Detect) call += text(", task=\"", name_of(preset.task), "\"");
  if (preset.task == Task::Segment && preset.num_masks != Preset{}.num_masks) {
    call += text(", num_masks=", preset.num_masks);
  }
  if (preset.task == Task::Pose) {
    call += text(", keypoints=(", preset.keypoints.count, ", ", preset.keypoints.fields, ")");
  }
  return call;
}

/// The whole call, for a preset that presets_that_fit() gave.
std::string call_of(const Preset& found) {
  const Preset family = preset(found.name);
  std::string call = open_call(found, found.size);
  if (found.strides != family.strides) {
    for (size_t i = 0; i < found.strides.size(); ++i) {
      call += text(i == 0 ? ", strides=(" : ", ", found.strides[i]);
    }
    call += ")";
  }
  if (!found.logits) call += ", logits=False";
  if (found.decoded_export && !found.normalized) call += ", decoded_export=True";
  if (found.normalized != family.normalized) call += ", normalized=True";
  return call + ")";
}

/// Names the first few, starting with those of the given head.
std::string would_fit(std::vector<Preset> presets, const Preset& given) {
  constexpr size_t kMaxNamed = 3;
  std::stable_partition(presets.begin(), presets.end(),
                        [&](const Preset& each) { return each.head == given.head; });
  presets.resize(std::min(presets.size(), kMaxNamed));
  std::string list;
  for (Preset& each : presets) {
    if (each.num_classes == kMaxClasses) each.num_classes = given.num_classes;  // It is not shown.
    list += text(list.empty() ? "" : " or ", call_of(each));
  }
  return "They would fit " + list;
}

Advice advice_on_layout(Outputs outputs, const Preset& given, Size2d input) {
  std::vector<ConstView> changed(outputs.begin(), outputs.end());
  const bool has_masks = has_prototypes(outputs);
  const size_t rows = has_masks && outputs[0].rank() == 4 ? 1 : 0;
  if (has_masks) {
    changed[1 - rows] = outputs[1 - rows].permuted({0, 3, 1, 2});
    if (fits(changed, given, input)) {
      return "They would fit with the prototypes' channels first, which a view does without a copy";
    }
    changed[1 - rows] = outputs[1 - rows];
  }
  if (has_masks || (outputs.size() == 1 && outputs[0].rank() == 3)) {
    changed[rows] = outputs[rows].permuted({0, 2, 1});
    const char* const swapped =
        has_masks ? " with the rows' last two axes swapped" : " with their last two axes swapped";
    if (!is_end_to_end(head_of(changed, given)) &&
        fits(changed, given, input, whole_rows(given, input))) {
      return text("They would fit", swapped, ", which a view does without a copy");
    }
    Preset yolov8 = preset("yolov8", input, given.num_classes);
    if (has_masks) {
      yolov8.task = Task::Segment;
      yolov8.num_masks = given.num_masks;
      yolov8.num_classes = std::max<int64_t>(outputs[rows].shape[2] - 4 - given.num_masks, 1);
    }
    if (fits(changed, yolov8, input, whole_rows(yolov8, input))) {
      return text("They would fit ", call_of(yolov8), swapped);
    }
  }
  if (outputs.size() == 1 && outputs[0].rank() == 2) return "The batch axis may be missing";
  const auto is_coarser = [](const ConstView& a, const ConstView& b) {
    return a.rank() >= 4 && b.rank() >= 4 && a.shape[2] < b.shape[2];
  };
  if (given.task == Task::Detect &&
      std::ranges::adjacent_find(outputs, is_coarser) != outputs.end()) {
    return "Raw heads go by ascending stride, so the largest comes first";
  }
  return {};
}

/// Prefers presets that explain the number of rows, then those that change the least.
Advice advice_on_presets(Call& call, Outputs outputs, const Preset& given, Size2d input) {
  for (const bool matches_grid : {true, false}) {
    for (const std::optional<int64_t> classes : {std::optional(given.num_classes), {}}) {
      for (const Size2d size : sizes_to_try(outputs, input)) {
        std::vector<Preset> found = presets_that_fit(call, outputs, size, classes, matches_grid);
        if (!found.empty()) return would_fit(std::move(found), given);
      }
    }
  }
  return {};
}

/// Recognises a segmentation model's rows, with the given number of classes or COCO's.
Advice advice_on_missing_prototypes(Outputs outputs, const Preset& given, Size2d input) {
  if (outputs.size() > 1) return {};
  for (const int64_t classes : {given.num_classes, Preset{}.num_classes}) {
    for (const std::string_view name : {"yolov8", "yolov5", "end_to_end"}) {
      Preset other = preset(name, input, classes);
      other.task = Task::Segment;
      other.num_masks = given.num_masks;
      if (has_shape(outputs[0], expected_shapes(outputs, other, input, kAnySize)[0])) {
        return text("With the model's second output, the prototypes of its masks, they would fit ",
                    call_of(other));
      }
    }
  }
  return {};
}

std::string advice(Call& call, Outputs outputs, const Preset& given, Size2d input) {
  if (const Advice found = advice_on_layout(outputs, given, input)) return *found;
  const bool is_raw = rows_of(outputs).rank() >= 4;
  if (is_raw && (given.task != Task::Detect || are_raw_heads_of_task(call, outputs))) {
    return text("Raw heads are read only for task=\"detect\". ", kOtherTasks);
  }
  if (given.task == Task::Segment) {
    if (const Advice found = advice_on_missing_prototypes(outputs, given, input)) return *found;
  }
  if (const Advice found = advice_on_presets(call, outputs, given, input)) return *found;
  return advice_on_missing_prototypes(outputs, given, input)
      .value_or("No built-in preset fits them");
}

std::string format_shapes(std::span<const Dims> shapes) {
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

void refuse_shapes(Call& call, Outputs outputs, const Preset& preset, Size2d input) {
  const auto expected_of = [&](Head head) {
    Preset single = preset;
    single.head = head;
    return format_shapes(expected_shapes(outputs, single, input, whole_rows(preset, input)));
  };
  const std::string expected =
      preset.head == Head::YoloV10
          ? text(expected_of(Head::YoloV8), " or ", expected_of(Head::EndToEnd))
          : expected_of(preset.head);
  std::vector<Dims> got;
  for (const ConstView& output : outputs) got.push_back(output.shape);
  call.refuse("outputs must have shape ", expected, " for ", open_call(preset, input), "), got ",
              format_shapes(got), ". ", advice(call, outputs, preset, input));
}

void refuse_values(Call& call, Outputs outputs, const Preset& preset, Size2d input,
                   const Contradiction& found) {
  using Subject = Contradiction::Subject;
  if (found.subject != Subject::Scores && found.subject != Subject::Extras)
    call.refuse(found.message);
  // The message covers other families. What it cannot know is how this one's columns are split.
  const Head head = head_of(outputs, preset);
  std::vector<Preset> others = presets_that_fit(call, outputs, input, {}, !is_end_to_end(head));
  std::erase_if(others, [&](const Preset& other) {
    return other.head != head || (other.task == Task::Detect && preset.task == Task::Detect);
  });
  call.refuse(found.message, others.empty() ? "" : ". " + would_fit(others, preset));
}

}  // namespace foveal::yolo
