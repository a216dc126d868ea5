#pragma once

// Heuristics that check a detector's output values against its preset, where shapes cannot tell.

#include <optional>
#include <string>
#include <string_view>

#include "ops/yolo/grids.h"

namespace foveal::yolo {

inline constexpr std::string_view kOtherTasks =
    "The masks, keypoints and angles in an export are read by a preset with task=\"segment\", "
    "\"pose\" or \"obb\"";

/// How far rounding may carry a probability outside 0..1: several steps of an 8-bit export.
inline constexpr float kProbabilityTolerance = 1.0F / 32;
/// No class has a probability this high in most cells of a photo. A rough estimate.
inline constexpr float kHighProbability = 0.1F;
/// Smaller samples can match any pattern by chance. A rough estimate.
inline constexpr int64_t kMinSamples = 16;

/// Also true of NaN, which is no evidence.
inline bool may_be_probability(float value) {
  return !(value < -kProbabilityTolerance || value > 1 + kProbabilityTolerance);
}

/// A trained detector's class probability in most rows. An exact 0 may just be an unfilled array.
inline bool is_background(float probability) { return probability > 0 && probability < 0.01F; }

/// Whether the last "class" columns are really angles or keypoints. Those can stay within 0..1, or
/// pass for logits, but unlike class probabilities they do not fall to 0 on the background.
bool ends_in_geometry(Call& call, const Grids& parsed, const Preset& preset);

struct Contradiction {
  enum class Subject { Boxes, Scores, Classes, Extras };
  Subject subject;
  std::string message;
};

/// Checks every row that holds a class index, and otherwise a sample of `cells`. A contradiction in
/// the boxes, or one based on the absence of some value, is confirmed on a large sample.
std::optional<Contradiction> find_contradiction(Call& call, const Grids& parsed,
                                                const Preset& preset, float score_threshold,
                                                int64_t cells);

/// The part of that which checks keypoints and angles.
std::optional<Contradiction> check_extras(Call& call, const Grids& parsed, const Preset& preset);

/// Checks the row of the batch's best detection, which catches any score above 1 that the sample
/// missed. Throws on a contradiction.
void check_best_detection(Call& call, const Grids& parsed, const Preset& preset,
                          const backend::YoloPostprocess& found);

}  // namespace foveal::yolo
