#pragma once

#include "foveal/backend/nms.h"
#include "foveal/context.h"

namespace foveal::cpu {

/// Declared for other kernels that end in NMS.
void nms(const Context& context, const backend::Nms& call);

}  // namespace foveal::cpu
