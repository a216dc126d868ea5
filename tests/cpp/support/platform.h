#pragma once

// What a test asks before it skips itself.

#include <cstdlib>

#include "core/sanitizers.h"

namespace foveal::testing {

/// Whether the test runs under qemu-user, which is slow, ignores limits on memory, and cannot start
/// threads in a forked child.
inline bool is_emulated() { return std::getenv("FOVEAL_TEST_EMULATED") != nullptr; }

/// A sanitizer's allocator may be locked by another thread at the fork, and then the child hangs.
inline bool can_fork_among_threads() {
  return !kAddressSanitizer && !kThreadSanitizer && !is_emulated();
}

}  // namespace foveal::testing
