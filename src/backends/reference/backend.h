#pragma once

#include <memory>

#include "foveal/backend/backend.h"

namespace foveal::reference {

/// Plain, serial loops that read like the formulas: the oracle for every other backend.
std::unique_ptr<backend::Backend> make_backend();

}  // namespace foveal::reference
