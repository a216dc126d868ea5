#pragma once

#include "foveal/context.h"

namespace foveal {

/// Host memory. Large buffers get huge pages, and are cached when freed: faulting in a fresh result
/// would take longer than most kernels.
Allocator& host_allocator();

}  // namespace foveal
