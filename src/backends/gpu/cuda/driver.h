#pragma once

#include "backends/gpu/driver.h"

namespace foveal::cuda {

std::unique_ptr<gpu::Driver> make_driver();

}  // namespace foveal::cuda
