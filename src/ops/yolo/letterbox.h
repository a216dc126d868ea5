#pragma once

#include "foveal/backend/yolo_postprocess.h"
#include "foveal/yolo.h"
#include "ops/call.h"

namespace foveal::yolo {

/// Checks a letterbox, and gives its inverse as the kernels take it.
backend::YoloPostprocess::Mapping mapping_of(const Call& call, const Letterbox& letterbox);

}  // namespace foveal::yolo
