#pragma once

// Deferred value checks. A kernel that meets a bad value skips it, and lowers a word of its
// device's fault log to the value's index. The host looks at the log whenever it has waited for the
// device, and where that is free, before it defers another check.

#include <cstdint>
#include <string_view>

#include "backends/gpu/driver.h"

namespace foveal::gpu {

/// The word of every log that stands for this check. Executor::fault describes the arguments.
int64_t fault_slot(std::string_view operator_name, std::string_view rule, std::string_view item);

/// Throws what kernels have reported, and forgets it.
void throw_faults(Driver& driver, Stream stream);

}  // namespace foveal::gpu
