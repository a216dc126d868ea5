#pragma once

// What a test asks before it skips itself: kAddressSanitizer, kThreadSanitizer and is_emulated().

#include <cstdlib>

#include "core/sanitizers.h"

namespace foveal::testing {

/// Whether the test runs under qemu-user, which is slow, ignores limits on memory, and cannot start
/// threads in a forked child.
inline bool is_emulated() { return std::getenv("FOVEAL_TEST_EMULATED") != nullptr; }

}  // namespace foveal::testing
