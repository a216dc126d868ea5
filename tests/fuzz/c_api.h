#pragma once

#include "fuzz/arguments.h"

namespace foveal::testing {

/// Makes a few calls through the C API, and aborts if one breaks a promise. Tells whether any ran.
bool fuzz_c_api(Arguments& make);

}  // namespace foveal::testing
