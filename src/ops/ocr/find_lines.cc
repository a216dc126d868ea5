#include <algorithm>
#include <cmath>
#include <numbers>

#include "foveal/backend/ocr.h"
#include "foveal/ocr.h"
#include "ops/boxes/options.h"

namespace foveal {
namespace ops {
namespace {

using Line = backend::FindLines::Line;

/// Far beyond any use, and small enough for every box to be finite in float32.
constexpr double kMaxFactor = 0x1p30;

/// The line of median angle, which stands for the page's text. Only its excess of width over height
/// gives a line weight, since the angle of a lone character means little.
Line typical_line(std::vector<Line> lines) {
  std::erase_if(lines, [](const Line& line) { return line.width <= line.height; });
  std::ranges::stable_sort(lines, {}, &Line::angle);
  double rest = 0;
  for (const Line& line : lines) rest += (line.width - line.height) / 2;
  for (const Line& line : lines) {
    rest -= line.width - line.height;
    if (rest <= 0) return line;
  }
  return {};
}

/// Among horizontal lines, a vertical one that is hardly longer than they are high is one narrow
/// character, such as "I".
void stand_characters_up(std::vector<Line>& lines, const Line& typical) {
  constexpr double kMaxLineHeights = 1.5;
  const auto is_vertical = [](const Line& line) { return line.angle > std::numbers::pi / 4; };
  if (is_vertical(typical)) return;
  for (Line& line : lines) {
    if (!is_vertical(line) || line.width >= kMaxLineHeights * typical.height) continue;
    std::swap(line.width, line.height);
    line.angle -= std::numbers::pi / 2;
  }
}

/// Row by row and along each row, in the frame of the page. If its text is vertical, those rows are
/// columns from right to left.
void sort_for_reading(std::vector<Line>& lines, double angle) {
  const double cosine = std::cos(angle);
  const double sine = std::sin(angle);
  const auto along = [&](const Line& line) { return line.x * cosine + line.y * sine; };
  const auto down = [&](const Line& line) { return line.y * cosine - line.x * sine; };
  std::ranges::stable_sort(lines, {}, down);
  for (auto row = lines.begin(); row != lines.end();) {
    // Each is compared with the row's first, so that a row cannot creep down the page.
    const auto end = std::find_if(row + 1, lines.end(), [&](const Line& line) {
      return down(line) - down(*row) > std::min(line.height, row->height) / 2;
    });
    std::ranges::stable_sort(row, end, {}, along);
    row = end;
  }
}

/// The part of the map [H, W] that shows the image.
ConstView without_padding(const Call& call, const ConstView& map, const ocr::Letterbox& letterbox) {
  if (letterbox.input_size != Size2d{map.shape[0], map.shape[1]}) {
    call.refuse("probability must have the size of the letterbox's input, ", letterbox.input_size,
                ", got ", map.shape);
  }
  for (const double scale : {letterbox.scale_x, letterbox.scale_y}) {
    if (!(scale >= 1 / kMaxFactor && scale <= kMaxFactor)) {
      call.refuse("letterbox must have scales from 2^-30 to 2^30, got ", scale);
    }
  }
  const auto [height, width] = letterbox.resized_size;
  call.check_range("letterbox.top", letterbox.top, 0, map.shape[0]);
  call.check_range("letterbox.left", letterbox.left, 0, map.shape[1]);
  call.check_range("letterbox.resized_size", height, 0, map.shape[0] - letterbox.top);
  call.check_range("letterbox.resized_size", width, 0, map.shape[1] - letterbox.left);
  return map.sliced(0, letterbox.top, letterbox.top + height)
      .sliced(1, letterbox.left, letterbox.left + width);
}

}  // namespace

struct OcrFindLines {
  static constexpr Traits kTraits{.name = "ocr.find_lines",
                                  .outputs = 2,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "boxes scores"};

  ConstView probability;
  const std::optional<ocr::Letterbox>& letterbox;
  ocr::FindLinesOptions options;

  backend::FindLines plan(Call& call) const {
    call.check_input("probability", probability, kFloatTypes);
    const int rank = probability.rank();
    const Dims& shape = probability.shape;
    if (rank < 2 || std::count(shape.begin(), shape.end() - 2, 1) != rank - 2) {
      call.refuse("probability must be one map [H, W], got ", shape);
    }
    ConstView map = probability;
    map.shape = {shape[rank - 2], shape[rank - 1]};
    map.strides = {probability.strides[rank - 2], probability.strides[rank - 1]};
    call.check_range("the size of probability", std::max({map.size(), map.shape[0], map.shape[1]}),
                     0, kMaxExtent);
    if (!(options.threshold >= 0 && options.threshold <= 1)) {
      call.refuse("threshold must be from 0 to 1, got ", options.threshold);
    }
    if (!(options.unclip_ratio >= 0 && options.unclip_ratio <= kMaxFactor)) {
      call.refuse("unclip_ratio must be from 0 to 2^30, got ", options.unclip_ratio);
    }
    call.check_range("min_size", options.min_size, 0, kMaxExtent);
    return {.probability = letterbox ? without_padding(call, map, *letterbox) : map,
            .scale_x = letterbox ? letterbox->scale_x : 1,
            .scale_y = letterbox ? letterbox->scale_y : 1,
            .threshold = static_cast<float>(options.threshold),
            .score_threshold = static_cast<float>(
                checked_score_threshold(call, options.score_threshold, DType::Float32)),
            .unclip_ratio = options.unclip_ratio,
            .min_size = options.min_size};
  }

  static ocr::Lines run(const Call& call, const backend::FindLines& plan) {
    backend::FindLines::Result found = call.run(plan);
    if (found.has_bad_value && call.context().check_values) {
      call.refuse("probability must not have values above 1. Logits need a sigmoid first");
    }
    call.annotate_errors([&] {
      const Line typical = typical_line(found.lines);
      stand_characters_up(found.lines, typical);
      sort_for_reading(found.lines, typical.angle);
    });
    const int64_t count = std::ssize(found.lines);
    ocr::Lines result{call.allocate({count, 5}, DType::Float32),
                      call.allocate({count}, DType::Float32)};
    float* box = result.boxes.elements<float>().data();
    float* score = result.scores.elements<float>().data();
    for (const Line& line : found.lines) {
      for (const double field : {line.x, line.y, line.width, line.height, line.angle})
        *box++ = static_cast<float>(field);
      *score++ = line.score;
    }
    return result;
  }
};
template Description describe<OcrFindLines>();

}  // namespace ops

ocr::Lines ocr::find_lines(const Context& context, const ConstView& probability,
                           const std::optional<Letterbox>& letterbox,
                           const FindLinesOptions& options) {
  return ops::make(context, ops::OcrFindLines{probability, letterbox, options});
}

}  // namespace foveal
