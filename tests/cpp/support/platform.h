#pragma once

// Where a test runs: the device, an emulator, a child process.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

#include "core/sanitizers.h"
#include "foveal/runtime.h"

namespace foveal::testing {

/// The backend in FOVEAL_TEST_DEVICE, "opencl" or "cuda", or else empty. With one, test arrays live
/// on that device, so the same tests run its kernels. Where the backend cannot run, the process
/// says why and exits with the code that ctest counts as skipped.
inline const std::string& tested_device_name() {
  static const std::string name = [] {
    const char* variable = std::getenv("FOVEAL_TEST_DEVICE");
    if (variable == nullptr) return std::string();
    for (const BackendInfo& info : describe_backends()) {
      if (info.name != variable) continue;
      if (info.available) {
        std::printf("Running on %s\n", info.detail.c_str());
        return info.name;
      }
      std::printf("Skipped, because %s is absent: %s\n", variable, info.detail.c_str());
      std::exit(77);
    }
    std::printf("FOVEAL_TEST_DEVICE must be cuda or opencl, got '%s'\n", variable);
    std::exit(1);
  }();
  return name;
}

/// That backend's first device, or else the host.
inline Device tested_device() {
  if (tested_device_name().empty()) return {};
  return {tested_device_name() == "cuda" ? DeviceType::Cuda : DeviceType::OpenCl, 0};
}

/// Whether the test runs under an emulator, which is slow. qemu-user also ignores limits on memory,
/// and cannot start threads in a forked child.
inline bool is_emulated() { return std::getenv("FOVEAL_TEST_EMULATED") != nullptr; }

/// A sanitizer's allocator may be locked by another thread at the fork, and then the child hangs.
inline bool can_fork_among_threads() {
  return !kAddressSanitizer && !kThreadSanitizer && !is_emulated();
}

/// Whether `body` returns true in a child process, and does not hang.
inline bool holds_in_a_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(200);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace foveal::testing
