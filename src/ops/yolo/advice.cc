// Explains outputs whose shapes contradict their preset.

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/yolo/preset.h"
#include "ops/yolo/sample.h"
#include "ops/yolo/shapes.h"
#include "ops/yolo/values.h"

namespace foveal::yolo {
namespace {

using Advice = std::optional<std::string>;

// The columns that follow the classes in Ultralytics' other tasks.
constexpr int64_t kMaskColumns = 32;
constexpr int64_t kKeypoints = 17;  // COCO's, as (x, y) or (x, y, visibility).

/// The given input size, followed by those that the first output's shape suggests.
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
    for (const int64_t count :
         {output.shape.back() - 5, output.shape.back() - 4, channels - 4, channels,
          channels / 3 - 5, channels - 5, channels - 64, channels - 68}) {
      if (count >= 1 && count <= kMaxClasses) counts.push_back(count);
    }
  }
  return counts;
}

std::string preset_call(std::string_view name, Size2d size, int64_t classes,
                        std::string_view extra_arguments = "") {
  return text("preset(\"", name,
              "\", size=", size.height == size.width ? text(size.height) : text(size),
              ", num_classes=", classes, extra_arguments, ")");
}

/// The kind of model that usually has this many columns after its classes, or "".
std::string_view model_with(int64_t columns) {
  if (columns == kMaskColumns) return "a segmentation model";
  if (columns == kKeypoints * 2 || columns == kKeypoints * 3) return "a pose model";
  return columns == 1 ? "an OBB model" : "";
}

/// The same for an output that seems to have `counted` classes. The true number is assumed to be
/// that of a published model, or else `given`.
std::string_view model_with(int64_t counted, int64_t given) {
  constexpr int64_t kCoco = 80;
  constexpr int64_t kDota = 15;
  if (counted == kCoco + kMaskColumns) return model_with(kMaskColumns);
  if (counted == 1 + kKeypoints * 3) return model_with(kKeypoints * 3);
  return model_with(counted == kDota + 1 ? 1 : counted - given);
}

std::string other_task(std::string_view model) {
  return text("They look like those of ",
              model.empty() ? "a model that is not a plain detector" : model, ". ", kNotDecoded);
}

/// Recognises YOLOv8 raw heads that have extra channels after the classes.
Advice advice_on_raw_task(Call& call, Outputs outputs, const Preset& given) {
  constexpr int64_t kBoxChannels = 64;
  const ConstView& head = outputs[0];
  const int64_t classes = head.shape[1] - kBoxChannels;
  const Size2d size = sizes_to_try(head.shape, given.size).back();
  if (classes < 2 || classes > kMaxClasses || head.size() > kMaxExtent) return {};
  const Preset other = preset("yolov8", size, classes);
  if (!fits(outputs, other, size, kAnySize)) return {};
  // The other families have their objectness in channel 4.
  const auto [empty, cells] =
      count_matches(call, head.sliced(1, 4, 5), kSmallSample,
                    [](const auto& field) { return is_background(std::exp(field(0))); });
  if (2 * empty > cells || !ends_in_geometry(call, grids_of(call, outputs, other, size), other))
    return {};
  return other_task(model_with(classes, given.num_classes));
}

/// Recognises mask prototypes, and end-to-end rows with extra columns after the class.
Advice advice_on_task(Call& call, Outputs outputs, const Preset& given) {
  const auto has_prototypes = [&](size_t rows, size_t other) {
    return outputs[rows].rank() == 3 && outputs[other].rank() == 4;
  };
  if (outputs.size() == 2 && (has_prototypes(0, 1) || has_prototypes(1, 0))) {
    return other_task(model_with(kMaskColumns));
  }
  if (outputs[0].rank() == 4) return advice_on_raw_task(call, outputs, given);
  const ConstView& rows = outputs[0];
  if (outputs.size() > 1 || rows.rank() != 3 || rows.shape[2] <= 6) return {};
  if (rows.shape[2] == 4 + given.num_classes) return {};  // RT-DETR's probabilities.
  const std::string_view model = model_with(rows.shape[2] - 6);
  if (rows.shape[1] != kUsualQueries && (model.empty() || !is_end_to_end(given.head))) return {};
  if (!holds_integers(call, as_cells(rows).sliced(1, 5, 6))) return {};
  return other_task(model);
}

Advice advice_on_layout(Outputs outputs, const Preset& given, Size2d input) {
  if (outputs.size() == 1 && outputs[0].rank() == 3) {
    const ConstView transposed = outputs[0].permuted({0, 2, 1});
    if (!is_end_to_end(given.head) &&
        fits({&transposed, 1}, given, input, whole_rows(given, input))) {
      return "They would fit with their last two axes swapped, which a view does without a copy";
    }
    const Preset yolov8 = preset("yolov8", input, given.num_classes);
    if (fits({&transposed, 1}, yolov8, input, whole_rows(yolov8, input))) {
      return text("They would fit ", preset_call(yolov8.name, input, given.num_classes),
                  " with their last two axes swapped");
    }
  }
  if (outputs.size() == 1 && outputs[0].rank() == 2) return "The batch axis may be missing";
  const auto is_coarser = [](const ConstView& a, const ConstView& b) {
    return a.rank() >= 4 && b.rank() >= 4 && a.shape[2] < b.shape[2];
  };
  if (std::adjacent_find(outputs.begin(), outputs.end(), is_coarser) != outputs.end()) {
    return "Raw heads go by ascending stride, so the largest comes first";
  }
  return {};
}

/// Whether the last column clearly holds a class probability.
bool ends_in_class(Call& call, const Grids& parsed) {
  const ConstView& classes = parsed.grids.front().classes;
  const int64_t last = classes.shape[1] - 1;
  const auto [matches, cells] = count_matches(
      call, classes, kSmallSample, [&](const auto& field) { return is_background(field(last)); });
  return 2 * matches > cells;
}

/// Suggests a built-in preset that fits the shapes, unless the values contradict it.
Advice advice_on_values(Call& call, Outputs outputs, Preset other, int64_t given_classes) {
  const int64_t classes = other.num_classes;
  const auto fit = [&](std::string_view extra_arguments) {
    return text("They would fit ", preset_call(other.name, other.size, classes, extra_arguments),
                classes == given_classes
                    ? ""
                    : text(", if the model has that many classes. ", kNotDecoded));
  };
  const Form form = form_of(outputs, other);
  // Skip the values if the counts may be invalid, or if reading them would take too long.
  if (form == Form::Suppressed || outputs[0].size() > kMaxExtent) return fit("");
  const auto contradicted = [&]() -> std::optional<Contradiction::Subject> {
    const auto found = find_contradiction(call, grids_of(call, outputs, other, other.size), other,
                                          static_cast<float>(other.score_threshold), kLargeSample);
    return found ? std::optional(found->subject) : std::nullopt;
  };
  const auto subject = contradicted();
  if (!is_end_to_end(other.head) && classes != given_classes) {
    const std::string_view model = model_with(classes, given_classes);
    if (subject == Contradiction::Subject::Scores && form == Form::Export) return other_task(model);
    if (!model.empty() && !ends_in_class(call, grids_of(call, outputs, other, other.size))) {
      return other_task(model) +
             ". For a detector, give the preset its number of classes as num_classes";
    }
  }
  if (subject == Contradiction::Subject::Scores) {
    other.logits = false;
    return form == Form::Export || contradicted() ? Advice{} : fit(", logits=False");
  }
  if (subject != Contradiction::Subject::Boxes) return fit("");
  if (other.head == Head::YoloX) {
    other.decoded_export = true;
    if (!contradicted()) return fit(", decoded_export=True");
  }
  if (!std::exchange(other.normalized, true) && !contradicted()) return fit(", normalized=True");
  return {};
}

/// Whether a preset that fits is worth suggesting. With `matches_grid`, the rows match its grid.
bool is_likely(Outputs outputs, const Preset& other, int64_t given_classes, bool matches_grid) {
  if (matches_grid) return !is_end_to_end(other.head);
  const Dims& shape = outputs[0].shape;
  if (shape.size() == 3 && shape[1] == kUsualQueries) return is_end_to_end(other.head);
  if (other.head == Head::RtDetr && shape.back() != 6) return false;
  // Without a grid, the longer axis is taken for the rows.
  return other.num_classes <= std::max(outputs[0].size() / (other.num_classes + 4), given_classes);
}

/// Prefers a preset that explains the number of rows, then one that changes the least.
std::string advice(Call& call, Outputs outputs, const Preset& given, Size2d input) {
  if (const Advice found = advice_on_layout(outputs, given, input)) return *found;
  if (const Advice found = advice_on_task(call, outputs, given)) return *found;
  std::vector<std::string_view> names{kFamilies[static_cast<size_t>(given.head)], "end_to_end"};
  names.insert(names.end(), kFamilies.begin(), kFamilies.end());
  for (const bool matches_grid : {true, false}) {
    for (const int64_t classes : class_counts_to_try(outputs, given.num_classes)) {
      for (const Size2d size : sizes_to_try(outputs[0].shape, input)) {
        for (const std::string_view name : names) {
          const Preset other = preset(name, size, classes);
          if (!fits(outputs, other, size, matches_grid ? whole_rows(other, size) : kAnySize) ||
              !is_likely(outputs, other, given.num_classes, matches_grid)) {
            continue;
          }
          if (const Advice found = advice_on_values(call, outputs, other, given.num_classes))
            return *found;
        }
      }
    }
  }
  return text("No built-in preset fits them. ", kNotDecoded);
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
  std::vector<Dims> got;
  for (const ConstView& output : outputs) got.push_back(output.shape);
  call.refuse("outputs must have shape ",
              format_shapes(expected_shapes(outputs, preset, input, whole_rows(preset, input))),
              " for ", preset_call(preset.name, input, preset.num_classes), ", got ",
              format_shapes(got), ". ", advice(call, outputs, preset, input));
}

}  // namespace foveal::yolo
