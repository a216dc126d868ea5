#pragma once

#include <optional>

namespace foveal {

/// FOVEAL_NUM_THREADS, unless it is unset or empty. Throws if it is not a valid thread count.
std::optional<int> threads_from_environment();

}  // namespace foveal
