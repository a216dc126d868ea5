#pragma once

#include "backends/gpu/job.h"
#include "foveal/backend/nms.h"

namespace foveal::gpu {

/// The NMS kernel, as a step of another operator's job.
void suppress(Job& job, const backend::Nms& call);

}  // namespace foveal::gpu
