#pragma once

#include "backends/shared/roi/bins.h"

namespace foveal::cpu {

/// Position-sensitive pooling of one channel per bin, straight from a map with any strides. A tile
/// would be mostly padding, and filling it would cost more than it saves.
void direct_means(const Context& context, const backend::RoiAlign& call, Pooling pooling,
                  BinRounding rounding);

}  // namespace foveal::cpu
