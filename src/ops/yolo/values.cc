#include "ops/yolo/values.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/yolo/preset.h"
#include "ops/yolo/sample.h"
#include "ops/yolo/shapes.h"

namespace foveal::yolo {
namespace {

using Subject = Contradiction::Subject;
using Finding = std::optional<Contradiction>;

/// Masks, keypoints and angles follow the classes. This many columns hold a whole keypoint.
constexpr int64_t kLastColumns = 3;
/// The largest plausible YOLOX box field, in cells or log(cells). A trained model stays below 5.
constexpr float kMaxOffset = 12;

template <class... Parts>
Contradiction contradiction(Subject subject, const Parts&... parts) {
  return {subject, text("outputs ", parts...)};
}

/// Two columns of one array, as the fields 0 and 1.
ConstView paired(ConstView first, const ConstView& second) {
  first.shape[1] = 2;
  first.strides[1] = (second.byte_offset - first.byte_offset) / size_of(first.dtype);
  return first;
}

// Scores

/// The minimum and maximum of sampled values, ignoring NaN.
struct Range {
  float low = std::numeric_limits<float>::infinity();
  float high = -std::numeric_limits<float>::infinity();
  int64_t count = 0;

  /// Adds the objectness and the last `columns` classes of a sample of the grid.
  Range& add(Call& call, const Grid& grid, int64_t cells, int64_t columns) {
    const int64_t classes = grid.classes.shape[1];
    add(call, grid.classes.sliced(1, std::max<int64_t>(classes - columns, 0), classes), cells);
    if (grid.objectness) add(call, *grid.objectness, cells);
    return *this;
  }

  void add(Call& call, const ConstView& values, int64_t cells) {
    const int64_t fields = values.shape[1];
    visit_sample(call, values, cells, [&](const auto& field) {
      for (int64_t i = 0; i < fields; ++i) {
        low = std::min(low, field(i));
        high = std::max(high, field(i));
      }
      count += fields;
    });
  }

  bool is_within(float margin) const { return low >= -margin && high <= 1 + margin; }
};

Contradiction not_a_probability(float value) {
  return contradiction(Subject::Scores, "must have probabilities from 0 to 1 as scores, got ",
                       value, ". ", kOtherTasks,
                       ", and only raw heads may hold logits, with logits=True");
}

Finding check_probabilities(const Range& range) {
  if (range.is_within(kProbabilityTolerance)) return {};
  return not_a_probability(range.high > 1 + kProbabilityTolerance ? range.high : range.low);
}

Contradiction not_classes() {
  return contradiction(
      Subject::Scores,
      "must end in probabilities of classes, but their last columns are high in most rows. ",
      kOtherTasks);
}

Finding check_scores(Call& call, const Grids& parsed, const Preset& preset, int64_t cells) {
  const Range range = Range().add(call, parsed.grids.front(), cells, kLastColumns);
  if (Finding found = check_probabilities(range)) return found;
  if (range.high <= kHighProbability || !ends_in_geometry(call, parsed, preset)) return {};
  return not_classes();
}

/// Most of any photo is background, whose logits are negative.
Finding check_logits(Call& call, const Grids& parsed, const Preset& preset) {
  const Range last = Range().add(call, parsed.grids.front(), kSmallSample, kLastColumns);
  if (last.high > std::log(kHighProbability) && ends_in_geometry(call, parsed, preset))
    return not_classes();
  if (!last.is_within(0)) return {};
  Range range;
  for (const Grid& grid : parsed.grids) {
    const int64_t classes = grid.classes.shape[1];
    range.add(call, grid, ceil_div(4 * kLargeSample, classes), classes);
  }
  if (!range.is_within(0) || range.high <= 0 || range.count < kMinSamples) return {};
  return contradiction(Subject::Scores,
                       "must have logits as the scores of raw heads, but all are from 0 to 1. If "
                       "they have been through their sigmoid, give the preset logits=False");
}

// Classes

/// Checks the class indices of the rows that pass the threshold. Class -1 marks padding.
Finding check_labels(Call& call, const Grids& parsed, const Preset& preset, float threshold) {
  const Grid& grid = parsed.grids.front();
  ConstView rows = paired(grid.classes, *grid.labels);
  if (!parsed.row_offsets.empty()) rows.shape[0] = std::min<int64_t>(rows.shape[0], 1);  // Shared.
  float best_score = 0;
  float max_label = 0;
  std::optional<float> invalid_label;
  visit_sample(call, rows, kMaxExtent, [&](const auto& field) {
    const float label = field(1);
    // RT-DETR's other export, with two classes, would have a detection here.
    const bool is_score = preset.head == Head::RtDetr && label > threshold && label < 1;
    if (!(field(0) > threshold || is_score) || label == -1) return;
    best_score = std::max(best_score, field(0));
    max_label = std::max(max_label, label);
    if (!invalid_label && !(label >= 0 && label == std::floor(label))) invalid_label = label;
  });
  if (best_score > 1 + kProbabilityTolerance) return not_a_probability(best_score);
  if (invalid_label) {
    return contradiction(
        Subject::Scores, "must have whole numbers from 0 as classes, or -1 for padding, got ",
        *invalid_label,
        ". If that is a probability, six columns are those of preset(\"yolov5\", num_classes=1) "
        "or preset(\"rtdetr\", num_classes=2)");
  }
  if (max_label >= static_cast<float>(preset.num_classes)) {
    return contradiction(
        Subject::Classes, "must have classes below num_classes=", preset.num_classes, ", got ",
        max_label, ". Give the preset the model's number of classes as num_classes");
  }
  const int64_t exact = max_exact_integer(rows.dtype);
  if (max_label >= static_cast<float>(exact) && preset.num_classes > exact + 1) {
    return contradiction(Subject::Classes, "must be of a type that tells ", preset.num_classes,
                         " classes apart, got ", rows.dtype, ", which rounds those above ", exact);
  }
  return {};
}

/// Recognises an end-to-end export read as a one-class YOLOv5. Both have six columns, but YOLOv5's
/// last one is a probability near 1.
Finding check_one_class(Call& call, const Grids& parsed, const Preset& preset) {
  const Grid& grid = parsed.grids.front();
  const bool is_decoded_row = parsed.coding == Coding::CenterAndSize && grid.objectness;
  if (!is_decoded_row || preset.num_classes > 1 ||
      parsed.rows == whole_rows(preset, parsed.input) || !holds_integers(call, grid.classes)) {
    return {};
  }
  const auto has_class_index = [](const auto& field) { return field(0) > 0 && field(1) != 1; };
  if (count_matches(call, paired(*grid.objectness, grid.classes), kLargeSample, has_class_index)
          .matches == 0)
    return {};
  return contradiction(Subject::Scores,
                       "must end in a class's probability, but end in its number. Such rows are "
                       "read by preset(\"end_to_end\") or, with boxes from 0 to 1, "
                       "preset(\"rtdetr\")");
}

// Boxes

/// Whether boxes are stored in pixels or, for a normalised export, in 0..1.
bool has_units(Coding coding) {
  return coding == Coding::Corners || coding == Coding::CenterAndSize || coding == Coding::Rotated;
}

/// Counts of sampled boxes by kind, ignoring padding and non-finite boxes.
struct BoxStats {
  int64_t rows = 0;
  int64_t in_pixels = 0;    ///< Too large to be normalised.
  int64_t inverted = 0;     ///< Negative side, if read as corners.
  int64_t overhanging = 0;  ///< Outside the image, if read as a normalised centre and size.
  int64_t negative = 0;     ///< With any negative field.
  int64_t too_large_for_offsets = 0;  ///< Too large to be YOLOX offsets.

  BoxStats& add(Call& call, const Grids& parsed, const ConstView& boxes, int64_t cells) {
    // A head can predict boxes of about 1024 pixels at any input size, so small inputs allow longer
    // sides.
    const auto shorter = static_cast<float>(std::min(parsed.input.height, parsed.input.width));
    const float longest_side = std::max(2.0F, 1024 / shorter);
    const bool has_corners = parsed.coding == Coding::Corners;
    visit_sample(call, boxes, cells, [&](const auto& field) {
      const float a = field(0);
      const float b = field(1);
      const float c = field(2);
      const float d = field(3);
      const float low = std::min({a, b, c, d});
      const float high = std::max({a, b, c, d});
      if ((low == high && high <= 0) || !std::isfinite(a + b + c + d)) return;
      const float center = has_corners ? std::max(a + c, b + d) / 2 : std::max(a, b);
      const float side = has_corners ? std::max(c - a, d - b) : std::max(c, d);
      ++rows;
      in_pixels += center >= 1.5F || side >= longest_side ? 1 : 0;
      inverted += c < a || d < b ? 1 : 0;
      overhanging += std::max(a + c / 2, b + d / 2) > 1.1F ? 1 : 0;
      negative += low < 0 ? 1 : 0;
      too_large_for_offsets += high > kMaxOffset ? 1 : 0;
    });
    return *this;
  }
};

Contradiction not_normalized(const Preset& preset) {
  return contradiction(Subject::Boxes,
                       "must have boxes from 0 to 1 for normalized=True, but have them in pixels. ",
                       preset.head == Head::RtDetr
                           ? "Corners in pixels are read by preset(\"end_to_end\"), and centres "
                             "and sizes with normalized=False"
                           : "Give the preset normalized=False");
}

Finding check_box_stats(const BoxStats& stats, const Grids& parsed, const Preset& preset) {
  if (stats.rows == 0) return {};
  if (parsed.coding == Coding::Offsets) {
    if (2 * stats.too_large_for_offsets <= stats.rows) return {};
    return contradiction(Subject::Boxes,
                         "must have offsets from their cells as boxes, but have pixels. For an "
                         "export that is already decoded, give the preset decoded_export=True");
  }
  if (parsed.head == Head::EndToEnd && parsed.coding == Coding::Corners &&
      2 * stats.inverted >= stats.rows) {
    return contradiction(Subject::Boxes,
                         "must have corners as boxes, but most would have a negative side. Rows of "
                         "(cx, cy, w, h, score, class) are read by preset(\"rtdetr\"",
                         stats.in_pixels > 0 ? ", normalized=False)" : ")");
  }
  if (preset.normalized) {
    if (16 * stats.in_pixels > stats.rows) return not_normalized(preset);
    if (preset.head == Head::RtDetr && parsed.grids.front().labels && stats.rows >= kMinSamples &&
        stats.inverted == 0 && 8 * stats.overhanging > stats.rows) {
      return contradiction(Subject::Boxes,
                           "must have centres and sizes as boxes, but have corners. Those are read "
                           "by preset(\"end_to_end\", normalized=True)");
    }
    return {};
  }
  if (parsed.grids.front().objectness && stats.rows >= kMinSamples &&
      stats.too_large_for_offsets == 0 && 8 * stats.negative > stats.rows) {
    return contradiction(Subject::Boxes,
                         "must have boxes in pixels, but have offsets from their cells. Those are "
                         "read by preset(\"yolox\") with decoded_export=False");
  }
  if (stats.in_pixels > 0) return {};
  const bool may_be_rtdetr =
      !parsed.extras && (parsed.head == Head::EndToEnd || parsed.rows == kUsualQueries);
  return contradiction(
      Subject::Boxes, "must have boxes in pixels, but all are from 0 to 1. ",
      may_be_rtdetr ? "RT-DETR's are read by preset(\"rtdetr\"). For another" : "For an",
      " export that divides them by the input's size, as TFLite's do, give the "
      "preset normalized=True");
}

Finding check_boxes(Call& call, const Grids& parsed, const Preset& preset) {
  if (!has_units(parsed.coding) && parsed.coding != Coding::Offsets) return {};
  const BoxStats few = BoxStats().add(call, parsed, parsed.grids.front().boxes, kSmallSample);
  const bool is_clear = few.rows > 0 && !(preset.normalized && few.in_pixels > 0);
  if (is_clear && !check_box_stats(few, parsed, preset)) return {};
  BoxStats all;
  for (const Grid& grid : parsed.grids) all.add(call, parsed, grid.boxes, kLargeSample);
  return check_box_stats(all, parsed, preset);
}

/// One row of one image, as a grid of its own.
Grid row_of(const Grids& parsed, int64_t image, int64_t row) {
  const auto is_later = [&](const Grid& grid) { return grid.first_row > row; };
  Grid grid = *std::prev(std::find_if(parsed.grids.begin(), parsed.grids.end(), is_later));
  const int64_t y = (row - grid.first_row) / grid.classes.shape[3];
  const int64_t x = (row - grid.first_row) % grid.classes.shape[3];
  const auto narrow = [&](ConstView& cells) {
    cells = cells.sliced(0, image, image + 1).sliced(2, y, y + 1).sliced(3, x, x + 1);
  };
  narrow(grid.boxes);
  narrow(grid.classes);
  if (grid.objectness) narrow(*grid.objectness);
  return grid;
}

}  // namespace

bool ends_in_geometry(Call& call, const Grids& parsed, const Preset& preset) {
  const Grid& grid = parsed.grids.front();
  const int64_t classes = grid.classes.shape[1];
  const bool has_every_cell =
      parsed.rows == whole_rows(preset, parsed.input) || square_side_with(parsed.rows) > 0;
  if (grid.objectness || !has_every_cell) return false;
  const auto probability = [&](float score) {
    return parsed.logits ? 1 / (1 + std::exp(-score)) : score;
  };
  const auto holds_in = [&](int64_t sample) {
    const auto [matches, cells] = count_matches(call, grid.classes, sample, [&](const auto& field) {
      float high = field(classes - 1);
      for (int64_t i = std::max<int64_t>(classes - kLastColumns, 0); i < classes - 1; ++i) {
        high = std::max(high, field(i));
      }
      return probability(high) > kHighProbability && is_background(probability(field(0)));
    });
    return cells >= kMinSamples && 2 * matches > cells;
  };
  return holds_in(kSmallSample) && holds_in(kLargeSample);
}

Finding find_contradiction(Call& call, const Grids& parsed, const Preset& preset,
                           float score_threshold, int64_t cells) {
  const Grid& first = parsed.grids.front();
  if (Finding found = check_one_class(call, parsed, preset)) return found;
  if (!parsed.logits && !first.labels) {
    if (Finding found = check_scores(call, parsed, preset, cells)) return found;
  }
  // An invalid class index is stronger evidence than the boxes; one that is too large is weaker.
  Finding of_labels =
      first.labels ? check_labels(call, parsed, preset, score_threshold) : Finding{};
  if (of_labels && of_labels->subject == Subject::Scores) return of_labels;
  if (Finding found = check_boxes(call, parsed, preset)) return found;
  if (Finding found = check_extras(call, parsed, preset)) return found;
  return parsed.logits ? check_logits(call, parsed, preset) : of_labels;
}

void check_best_detection(Call& call, const Grids& parsed, const Preset& preset,
                          const backend::YoloPostprocess& found) {
  if (parsed.logits || parsed.grids.front().labels) return;
  const auto first_of_each = [&](ConstView slots) {
    slots.shape = found.counts.shape;
    slots.strides = {found.capacity};
    return slots;
  };
  const ConstView counts = call.on_host(found.counts);
  const ConstView scores = gather_to_host(call, first_of_each(found.scores));
  const auto score = [&](int64_t image) { return load<float>(scores, offset_of(scores, image)); };
  int64_t best = -1;
  for (int64_t image = 0; image < counts.shape[0]; ++image) {
    if (load<int64_t>(counts, image) > 0 && (best < 0 || score(image) > score(best))) best = image;
  }
  if (best < 0) return;

  const ConstView number = call.on_host(first_of_each(found.rows).sliced(0, best, best + 1));
  const Grid row = row_of(parsed, best, load<int64_t>(number, 0));
  if (const Finding fault = check_probabilities(Range().add(call, row, 1, kMaxClasses))) {
    call.refuse(fault->message);
  }
  if (preset.normalized && has_units(parsed.coding) &&
      BoxStats().add(call, parsed, row.boxes, 1).in_pixels > 0) {
    call.refuse(not_normalized(preset).message);
  }
}

}  // namespace foveal::yolo
