// Checks the values of the columns that follow the classes. Any numbers can be mask coefficients.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/yolo/sample.h"
#include "ops/yolo/values.h"

namespace foveal::yolo {
namespace {

using Finding = std::optional<Contradiction>;

/// Normalised keypoints stay below this even outside the image, and of those in pixels, only a
/// few in the image's corner do. A rough estimate.
constexpr float kFewPixels = 8;

template <class... Parts>
Contradiction contradiction(const Parts&... parts) {
  return {Contradiction::Subject::Extras, text("outputs must have ", parts...)};
}

/// Counts of sampled rows by their first three extra columns, ignoring padding.
struct ExtraStats {
  int64_t rows = 0;
  int64_t first_is_background = 0;
  int64_t first_is_outside_0_to_1 = 0;
  int64_t first_exceeds_a_turn = 0;
  int64_t point_in_pixels = 0;  ///< By the first two.
  int64_t third_is_no_probability = 0;

  ExtraStats(Call& call, const ConstView& extras, int64_t cells) {
    const int64_t last = std::min<int64_t>(extras.shape[1], 3) - 1;
    visit_sample(call, extras.sliced(1, 0, last + 1), cells, [&](const auto& field) {
      const float first = field(0);
      const float second = field(std::min<int64_t>(1, last));
      const float third = field(last);
      const bool is_padding = last > 0 && first <= 0 && first == second && first == third;
      if (is_padding || !std::isfinite(first + second + third)) return;
      ++rows;
      first_is_background += is_background(first) ? 1 : 0;
      first_is_outside_0_to_1 += first < 0 || first > 1 ? 1 : 0;
      first_exceeds_a_turn += std::abs(first) > 2 * std::numbers::pi_v<float> ? 1 : 0;
      point_in_pixels += std::max(first, second) > kFewPixels ? 1 : 0;
      third_is_no_probability += may_be_probability(third) ? 0 : 1;
    });
  }

  bool is_most(int64_t count) const { return rows >= kMinSamples && 2 * count > rows; }
  bool is_none(int64_t count) const { return rows >= kMinSamples && count == 0; }
};

Finding check_keypoints(const ExtraStats& stats, const Grids& parsed, const Preset& preset) {
  const auto [count, fields] = preset.keypoints;
  if (fields == 3 && stats.third_is_no_probability > 0) {
    return contradiction("a visibility from 0 to 1 as each keypoint's third field, for keypoints=(",
                         count, ", 3), but have other values");
  }
  if (preset.normalized) {
    if (!stats.is_most(stats.point_in_pixels)) return {};
    return contradiction("keypoints from 0 to 1 for normalized=True, but have them in pixels");
  }
  // The keypoints of a small input can all be in its corner.
  if (static_cast<float>(std::min(parsed.input.height, parsed.input.width)) <= 2 * kFewPixels)
    return {};
  if (stats.is_none(stats.point_in_pixels)) {
    return contradiction("keypoints in pixels, as their boxes are, but all are near 0");
  }
  if (fields == 2 && count > 1 && stats.is_none(stats.third_is_no_probability)) {
    return contradiction("x and y alone for keypoints=(", count,
                         ", 2), but their third column looks like a visibility");
  }
  return {};
}

Finding check_stats(const ExtraStats& stats, const Grids& parsed, const Preset& preset) {
  if (!parsed.grids.front().labels && stats.is_most(stats.first_is_background) &&
      stats.first_is_outside_0_to_1 == 0) {
    return contradiction(preset.task == Task::Obb ? "an angle" : "keypoints",
                         " after num_classes=", preset.num_classes,
                         " classes, but the next column looks like one more class");
  }
  if (preset.task == Task::Pose) return check_keypoints(stats, parsed, preset);
  if (!stats.is_most(stats.first_exceeds_a_turn)) return {};
  return contradiction("angles in radians, but most are more than a whole turn");
}

}  // namespace

Finding check_extras(Call& call, const Grids& parsed, const Preset& preset) {
  if (!parsed.extras || preset.task == Task::Segment) return {};
  const auto check = [&](int64_t cells) {
    return check_stats(ExtraStats(call, *parsed.extras, cells), parsed, preset);
  };
  return check(kSmallSample) ? check(kLargeSample) : Finding{};
}

}  // namespace foveal::yolo
