#pragma once

#include "backends/gpu/executor.h"
#include "foveal/backend/nms.h"

namespace foveal::gpu {

/// The NMS kernel, as a step of another operator.
void suppress(Executor& exec, const backend::Nms& call);

}  // namespace foveal::gpu
