#pragma once

#include <memory>

#include "foveal/backend/backend.h"

namespace foveal::cpu {

/// Highway SIMD, chosen at run time, and threads.
std::unique_ptr<backend::Backend> make_backend();

}  // namespace foveal::cpu
