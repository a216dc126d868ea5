#pragma once

#include "foveal/backend/nms.h"
#include "foveal/context.h"

namespace foveal::cpu {

/// The kernel of `nms` for Overlap::Ios.
void ios_nms(const Context& context, const backend::Nms& call);

}  // namespace foveal::cpu
