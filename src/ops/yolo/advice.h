#pragma once

// Refuses outputs that contradict their preset, and says which presets would fit them.

#include "ops/yolo/shapes.h"
#include "ops/yolo/values.h"

namespace foveal::yolo {

[[noreturn]] void refuse_shapes(Call& call, Outputs outputs, const Preset& preset, Size2d input);

[[noreturn]] void refuse_values(Call& call, Outputs outputs, const Preset& preset, Size2d input,
                                const Contradiction& found);

}  // namespace foveal::yolo
