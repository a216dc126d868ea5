#pragma once

#include <span>

#include "foveal/yolo_preset.h"
#include "ops/call.h"

namespace foveal::yolo {

/// Throws for outputs whose shapes contradict the preset. The message says what they seem to be,
/// and only suggests a preset that their values are consistent with.
[[noreturn]] void refuse_shapes(Call& call, std::span<const ConstView> outputs,
                                const Preset& preset, Size2d input);

}  // namespace foveal::yolo
