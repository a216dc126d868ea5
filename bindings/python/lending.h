#pragma once

#include "foveal/context.h"

namespace foveal::python {

/// The threads that a framework adapter has lent to this thread's calls, or null.
Executor* lent_executor();

}  // namespace foveal::python
