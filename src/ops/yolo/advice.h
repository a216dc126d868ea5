#pragma once

#include <span>

#include "foveal/yolo_preset.h"
#include "ops/call.h"

namespace foveal::yolo {

/// Refuses outputs whose shapes contradict the preset. Says what they seem to be, and names no
/// preset that their values contradict.
[[noreturn]] void refuse_shapes(Call& call, std::span<const ConstView> outputs,
                                const Preset& preset, Size2d input);

}  // namespace foveal::yolo
