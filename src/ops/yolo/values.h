#pragma once

// What shapes cannot show: whether the values in a detector's outputs are what its preset says.

#include <optional>
#include <string>
#include <string_view>

#include "ops/yolo/grids.h"

namespace foveal::yolo {

inline constexpr std::string_view kNotDecoded =
    "The masks, keypoints and angles of segmentation, pose and OBB models are not decoded";

/// What a trained detector gives a class in most rows. An exact 0 may just be an unfilled array.
inline bool is_background(float probability) { return probability > 0 && probability < 0.01F; }

/// Angles and normalised keypoints can stay within 0..1, and any of them passes for a logit. Unlike
/// a class, they do not fall to 0 on the background.
bool ends_in_geometry(Call& call, const Grids& read, const Preset& preset);

struct Contradiction {
  enum class Subject { Boxes, Scores, Classes };
  Subject subject;
  std::string message;
};

/// Every row that names its class, and a sample of `cells` others. A contradiction in the boxes, or
/// one that rests on what is absent, is confirmed on a large sample.
std::optional<Contradiction> find_contradiction(Call& call, const Grids& read, const Preset& preset,
                                                float score_threshold, int64_t cells);

/// Refuses the row of the batch's best detection, which has any score above 1 that a sample missed.
void check_best_detection(Call& call, const Grids& read, const Preset& preset,
                          const backend::YoloPostprocess& found);

}  // namespace foveal::yolo
