#pragma once

#include "ops/points/row_batch.h"

namespace foveal::ops {

backend::Scene check_scene(Call& call, const MaybeRagged& points, const MaybeRagged& boxes);

}  // namespace foveal::ops
