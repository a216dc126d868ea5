#pragma once

#include "foveal/backend/nms.h"
#include "foveal/nms.h"
#include "ops/call.h"

namespace foveal::ops {

/// The checks of `nms`. Returns its kernel's arguments, without the outputs.
backend::Nms checked_nms_arguments(Call& call, const MaybeRagged& boxes, const ConstView& scores,
                                   const NmsOptions& options);

}  // namespace foveal::ops
