#include "ops/yolo/advice.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/yolo/preset.h"
#include "ops/yolo/sample.h"
#include "ops/yolo/shapes.h"
#include "ops/yolo/values.h"

namespace foveal::yolo {
namespace {

using Outputs = std::span<const ConstView>;
using Advice = std::optional<std::string>;

constexpr int64_t kMaskColumns = 32;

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
    for (const int64_t count :
         {output.shape.back() - 5, output.shape.back() - 4, channels - 4, channels,
          channels / 3 - 5, channels - 5, channels - 64, channels - 68}) {
      if (count >= 1 && count <= kMaxClasses) counts.push_back(count);
    }
  }
  return counts;
}

std::string spelled(std::string_view name, Size2d size, int64_t classes,
                    std::string_view more = "") {
  return text("preset(\"", name,
              "\", size=", size.height == size.width ? text(size.height) : text(size),
              ", num_classes=", classes, more, ")");
}

/// The kind of model that usually has this many columns after its classes, or nothing.
std::string_view model_with(int64_t columns) {
  if (columns == kMaskColumns) return "a segmentation model";
  if (columns == 17 * 2 || columns == 17 * 3) return "a pose model";
  return columns == 1 ? "an OBB model" : "";
}

/// The same for columns that would pass for `counted` classes: a published model's, or `given`.
std::string_view model_with(int64_t counted, int64_t given) {
  constexpr int64_t kCoco = 80;
  constexpr int64_t kDota = 15;
  if (counted == kCoco + kMaskColumns) return model_with(kMaskColumns);
  if (counted == 1 + 17 * 3) return model_with(17 * 3);
  return model_with(counted == kDota + 1 ? 1 : counted - given);
}

std::string other_task(std::string_view model) {
  return text("They look like those of ",
              model.empty() ? "a model that is no plain detector" : model, ". ", kNotDecoded);
}

/// YOLOv8's raw heads with more than classes after their distributions.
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
      tally(call, head.sliced(1, 4, 5), kSmallSample,
            [](const auto& field) { return is_background(std::exp(field(0))); });
  if (2 * empty > cells || !ends_in_geometry(call, grids_of(call, outputs, other, size), other))
    return {};
  return other_task(model_with(classes, given.num_classes));
}

/// Prototypes of masks, or end-to-end rows that go on after their class.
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
  if (!is_whole(call, as_cells(rows).sliced(1, 5, 6))) return {};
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
      return text("They would fit ", spelled(yolov8.name, input, given.num_classes),
                  " with their last two axes swapped");
    }
  }
  if (outputs.size() == 1 && outputs[0].rank() == 2) return "The batch axis may be missing";
  const auto is_coarser = [](const ConstView& a, const ConstView& b) {
    return a.rank() >= 4 && b.rank() >= 4 && a.shape[2] < b.shape[2];
  };
  if (std::adjacent_find(outputs.begin(), outputs.end(), is_coarser) != outputs.end()) {
    return "Raw heads go by rising stride, so the largest comes first";
  }
  return {};
}

/// Whether the last column is plainly a class's.
bool ends_in_class(Call& call, const Grids& read) {
  const ConstView& classes = read.grids.front().classes;
  const int64_t last = classes.shape[1] - 1;
  const auto [matches, cells] = tally(
      call, classes, kSmallSample, [&](const auto& field) { return is_background(field(last)); });
  return 2 * matches > cells;
}

/// What to say of a built-in preset that fits the shapes, unless the values speak against it.
Advice advice_on_values(Call& call, Outputs outputs, Preset other, int64_t given_classes) {
  const int64_t classes = other.num_classes;
  const auto fit = [&](std::string_view more) {
    return text("They would fit ", spelled(other.name, other.size, classes, more),
                classes == given_classes
                    ? ""
                    : text(", if the model has that many classes. ", kNotDecoded));
  };
  const Form form = form_of(outputs, other);
  // Counts may not add up, and a refusal must not wait for a vast array to be read.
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

/// Whether a preset that fits is worth naming. With `whole`, a grid explains the number of rows.
bool is_likely(Outputs outputs, const Preset& other, int64_t given_classes, bool whole) {
  if (whole) return !is_end_to_end(other.head);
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
  for (const bool whole : {true, false}) {
    for (const int64_t classes : class_counts_to_try(outputs, given.num_classes)) {
      for (const Size2d size : sizes_to_try(outputs[0].shape, input)) {
        for (const std::string_view name : names) {
          const Preset other = preset(name, size, classes);
          if (!fits(outputs, other, size, whole ? whole_rows(other, size) : kAnySize) ||
              !is_likely(outputs, other, given.num_classes, whole)) {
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

void refuse_shapes(Call& call, Outputs outputs, const Preset& preset, Size2d input) {
  std::vector<Dims> got;
  for (const ConstView& output : outputs) got.push_back(output.shape);
  call.refuse("outputs must have shape ",
              listed(expected_shapes(outputs, preset, input, whole_rows(preset, input))), " for ",
              spelled(preset.name, input, preset.num_classes), ", got ", listed(got), ". ",
              advice(call, outputs, preset, input));
}

}  // namespace foveal::yolo
