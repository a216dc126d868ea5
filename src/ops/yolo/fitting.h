#pragma once

// Finds the built-in presets that fit a network's outputs.

#include <optional>
#include <vector>

#include "ops/yolo/shapes.h"

namespace foveal::yolo {

/// Those whose grid explains the number of rows, or without `matches_grid`, the other plausible
/// ones. The likeliest come first. `outputs` are checked, and hold at least one array.
std::vector<Preset> presets_that_fit(Call& call, Outputs outputs, Size2d input,
                                     std::optional<int64_t> num_classes, bool matches_grid);

/// Whether they are YOLOv8's raw heads, with more channels after the classes.
bool are_raw_heads_of_task(Call& call, Outputs outputs);

}  // namespace foveal::yolo
