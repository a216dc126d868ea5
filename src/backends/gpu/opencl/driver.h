#pragma once

#include "backends/gpu/driver.h"

namespace foveal::opencl {

std::unique_ptr<gpu::Driver> make_driver();

}  // namespace foveal::opencl
