// Each family's shapes give the number of columns that follow its box. Those are split into classes
// and a task's columns in the few ways that could be right, and the value checks choose among them.

#include "ops/yolo/fitting.h"

#include <algorithm>
#include <cmath>

#include "foveal/yolo.h"
#include "ops/yolo/preset.h"
#include "ops/yolo/sample.h"
#include "ops/yolo/values.h"

namespace foveal::yolo {
namespace {

/// Cells that are sampled to tell classes from other columns. A rough estimate.
constexpr int64_t kColumnSample = 256;
/// Rows that are wider than this are not searched for the end of their classes.
constexpr int64_t kMaxSearchedColumns = int64_t{1} << 16;

/// The columns of a row after its box and objectness.
struct Split {
  int64_t classes;
  int64_t extras;

  bool operator==(const Split&) const = default;
};

/// Ultralytics' pretrained models: COCO's people with their keypoints, and DOTA's classes.
constexpr Split kPublished[]{{1, 51}, {15, 1}};

/// Whether reading the values could fail, or would take too long.
bool skips_values(Outputs outputs, const Preset& preset) {
  return form_of(outputs, preset) == Form::Suppressed || rows_of(outputs).size() > kMaxExtent;
}

/// The number of classes that a plain detector of this family would have, or at most 0.
int64_t count_columns(Outputs outputs, const Preset& family) {
  const Dims& shape = rows_of(outputs).shape;
  const Form form = form_of(outputs, family);
  if (shape.size() < 3) return 0;
  if (form == Form::SeparateHeads || (form == Form::Export && family.head == Head::PpYoloE)) {
    return outputs.size() > 1 && outputs[1].rank() > 1 ? outputs[1].shape[1] : 0;
  }
  switch (family.head) {
    case Head::YoloV5:
      return (form == Form::Heads ? shape[1] / 3 : shape.back()) - 5;
    case Head::YoloX:
      return (form == Form::Heads ? shape[1] : shape.back()) - 5;
    case Head::RtDetr:
      return shape.back() - 4;
    default:
      return shape[1] - (form == Form::Heads ? 4 * family.dfl_bins : 4);
  }
}

/// How many of the columns of a YOLOv8 export look like classes, from the first on.
int64_t count_leading_classes(Call& call, const ConstView& rows) {
  const int64_t columns = rows.shape[1] - 4;
  if (columns > kMaxSearchedColumns || rows.size() > kMaxExtent) return columns;
  std::vector<int64_t> high(columns);
  int64_t classes = columns;
  int64_t cells = 0;
  const ConstView scores = as_cells(rows.permuted({0, 2, 1})).sliced(1, 4, 4 + columns);
  visit_sample(call, scores, kColumnSample, [&](const auto& field) {
    ++cells;
    for (int64_t i = 0; i < classes; ++i) {
      high[i] += field(i) > kHighProbability && is_background(field(0)) ? 1 : 0;
      if (!may_be_probability(field(i))) classes = i;
    }
  });
  const auto is_high = [&](int64_t count) { return 2 * count > cells; };
  return std::find_if(high.begin(), high.begin() + classes, is_high) - high.begin();
}

std::vector<Split> splits_to_try(Call& call, Outputs outputs, const Preset& family,
                                 std::optional<int64_t> given) {
  const ConstView& rows = rows_of(outputs);
  const int64_t columns = count_columns(outputs, family);
  const int64_t any_count = given.value_or(kMaxClasses);
  if (form_of(outputs, family) == Form::Suppressed) return {{any_count, 0}};
  if (is_end_to_end(family.head)) {
    const bool has_index =
        rows.rank() == 3 && rows.shape[2] >= 6 && (family.head == Head::EndToEnd || columns == 2) &&
        (skips_values(outputs, family) || holds_integers(call, as_cells(rows).sliced(1, 5, 6)));
    if (has_index) return {{any_count, rows.shape[2] - 6}};
    if (family.head == Head::EndToEnd) return {};
  }
  if (given) return {{*given, columns - *given}};
  if (has_prototypes(outputs)) {
    const int64_t masks = prototypes_of(outputs).shape[1];
    return {{columns - masks, masks}};
  }
  std::vector<Split> splits;
  const auto add = [&](int64_t classes) {
    const Split split{classes, columns - classes};
    if (std::ranges::count(splits, split) == 0) splits.push_back(split);
  };
  if (family.head == Head::YoloV8 && rows.rank() == 3 && columns > 0) {
    if (const int64_t classes = count_leading_classes(call, rows); classes < columns) add(classes);
    for (const auto [classes, extras] : kPublished) {
      if (classes + extras == columns) add(classes);
    }
  }
  add(columns);
  return splits;
}

/// The family's presets that have such rows.
std::vector<Preset> presets_with(Outputs outputs, Preset family, Split split) {
  std::vector<Preset> presets;
  if (split.classes < 1 || split.classes > kMaxClasses || split.extras < 0) return presets;
  family.num_classes = split.classes;
  const auto add = [&](Task task) {
    family.task = task;
    if (has_task(family.head, task)) presets.push_back(family);
  };
  if (has_prototypes(outputs)) {
    family.num_masks = split.extras;
    if (split.extras >= 1 && split.extras <= kMaxMasks) add(Task::Segment);
  } else if (split.extras <= 1) {
    add(split.extras == 0 ? Task::Detect : Task::Obb);
  } else {
    for (const int64_t fields : {3, 2}) {
      family.keypoints = {split.extras / fields, fields};
      if (split.extras % fields == 0 && family.keypoints.count <= kMaxKeypoints) add(Task::Pose);
    }
  }
  return presets;
}

/// Whether a preset that fits the shapes is plausible, although no grid explains the rows.
bool is_plausible(Outputs outputs, const Preset& preset, bool has_given_classes) {
  const Dims& shape = rows_of(outputs).shape;
  if (shape.size() != 3) return false;  // The other forms match their grids.
  if (shape[1] == kUsualQueries) return is_end_to_end(preset.head);
  if (preset.head == Head::RtDetr) return shape[2] == 6 || has_given_classes;
  // The longer axis is taken for the rows, unless something else confirms the columns.
  const bool is_confirmed = preset.task == Task::Pose
                                ? preset.keypoints == KeypointShape{}
                                : has_given_classes || preset.head == Head::EndToEnd;
  return is_confirmed || preset.head == Head::PpYoloE ||
         (preset.head == Head::YoloV8 ? shape[1] <= shape[2] : shape[2] <= shape[1]);
}

/// Whether the values fit, if need be after changing the fields that shapes cannot show.
bool fit_values(Call& call, Outputs outputs, Preset& preset) {
  using Subject = Contradiction::Subject;
  if (skips_values(outputs, preset)) return true;
  const auto contradicted = [&]() -> std::optional<Subject> {
    const auto found =
        find_contradiction(call, grids_of(call, outputs, preset, preset.size), preset,
                           static_cast<float>(preset.score_threshold), kLargeSample);
    return found ? std::optional(found->subject) : std::nullopt;
  };
  const auto subject = contradicted();
  if (!subject) return true;
  if (subject == Subject::Scores) {
    preset.logits = false;
    return form_of(outputs, preset) != Form::Export && !contradicted();
  }
  if (subject != Subject::Boxes || form_of(outputs, preset) != Form::Export) return false;
  if (preset.head == Head::YoloX) {
    preset.decoded_export = true;
    if (!contradicted()) return true;
  }
  return !std::exchange(preset.normalized, true) && !contradicted();
}

std::vector<Preset> fits_of_family(Call& call, Outputs outputs, const Preset& family,
                                   std::optional<int64_t> num_classes, bool matches_grid) {
  const Size2d input = family.size;
  std::vector<Preset> found;
  for (const Split split : splits_to_try(call, outputs, family, num_classes)) {
    for (Preset& each : presets_with(outputs, family, split)) {
      const bool has_grid =
          !is_end_to_end(each.head) && fits(outputs, each, input, whole_rows(each, input));
      const bool has_shapes = matches_grid
                                  ? has_grid
                                  : !has_grid && fits(outputs, each, input) &&
                                        is_plausible(outputs, each, num_classes.has_value());
      if (has_shapes && fit_values(call, outputs, each)) found.push_back(std::move(each));
    }
  }
  return found;
}

}  // namespace

bool are_raw_heads_of_task(Call& call, Outputs outputs) {
  const ConstView& head = outputs[0];
  if (head.rank() != 4 || head.size() == 0 || head.size() > kMaxExtent) return false;
  Preset detector{.size = {8 * head.shape[2], 8 * head.shape[3]}};
  detector.num_classes = count_columns(outputs, detector);
  if (detector.num_classes < 2 || !fits(outputs, detector, detector.size)) return false;
  // The other families have their objectness in channel 4.
  const auto [empty, cells] =
      count_matches(call, head.sliced(1, 4, 5), kSmallSample,
                    [](const auto& field) { return is_background(std::exp(field(0))); });
  return 2 * empty <= cells &&
         ends_in_geometry(call, grids_of(call, outputs, detector, detector.size), detector);
}

std::vector<Preset> presets_that_fit(Call& call, Outputs outputs, Size2d input,
                                     std::optional<int64_t> num_classes, bool matches_grid) {
  std::vector<Preset> found;
  if (are_raw_heads_of_task(call, outputs)) return found;
  for (const std::string_view name :
       {"end_to_end", "rtdetr", "yolov8", "yolov5", "yolox", "ppyoloe", "yolo26"}) {
    if (name == "yolo26" && rows_of(outputs).rank() != 4) continue;  // Only its raw heads differ.
    Preset family = preset(name, input);
    std::vector<Preset> own = fits_of_family(call, outputs, family, num_classes, matches_grid);
    // The P6 and P2 variants. Those of YOLOv5 have other anchors, which the outputs do not show.
    for (const std::vector<int64_t>& strides :
         {std::vector<int64_t>{8, 16, 32, 64}, {4, 8, 16, 32}}) {
      if (!own.empty() || family.head == Head::YoloV5 || family.head == Head::PpYoloE) break;
      if (!matches_grid && !has_prototypes(outputs)) break;
      family.strides = strides;
      own = fits_of_family(call, outputs, family, num_classes, matches_grid);
    }
    found.insert(found.end(), own.begin(), own.end());
  }
  return found;
}

std::vector<Preset> fitting_presets(const Context& context, std::span<const ConstView> outputs,
                                    Size2d size, std::optional<int64_t> num_classes) {
  Call call(context, "yolo.fitting_presets");
  call.check_range("size", size, 1, kMaxInputSide);
  call.check_range("num_classes", num_classes.value_or(1), 1, kMaxClasses);
  bool has_types = !outputs.empty();
  for (size_t i = 0; i < outputs.size(); ++i) {
    check_output(call, outputs, i, kAllTypes);
    has_types = has_types && types_of_output(outputs, i).contains(outputs[i].dtype);
  }
  if (!has_types) return {};
  std::vector<Preset> found = presets_that_fit(call, outputs, size, num_classes, true);
  return found.empty() ? presets_that_fit(call, outputs, size, num_classes, false) : found;
}

}  // namespace foveal::yolo
