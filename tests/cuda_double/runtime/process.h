#pragma once

// The state that all of the runtime's functions share: devices, contexts, errors and counts.

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cuda_double/control.h"

namespace cuda_double {

/// Thrown to make the runtime function in progress return this status.
struct Refusal {
  cudaError_t status;
};

inline void require(bool condition, cudaError_t status = cudaErrorInvalidValue) {
  if (!condition) throw Refusal{status};
}

/// Runs the body of one of the runtime's functions, under the one lock. It starts the driver.
cudaError_t runtime_call(const std::function<void()>& body);

struct Device {
  int architecture;  ///< 90 for sm_90.
  bool has_context = false;
};

struct Process {
  std::recursive_mutex mutex;
  std::vector<Device> devices;
  Calls calls;
  /// Let go of once the lock is, since they may hold user objects, whose destructors take locks.
  std::vector<std::shared_ptr<const void>> garbage;
};

Process& process();

/// This thread's current device, which gets a context if it has none.
int use_current_device();

/// Refuses unless the current device can load the library's kernels.
void require_kernel_image();

/// Records something that is undefined on a GPU. Only the first of several is kept.
void report_fault(const std::string& text);

/// Refuses, once, after a fault.
void require_no_fault();

}  // namespace cuda_double
