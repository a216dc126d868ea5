#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/context.h"
#include "foveal/device.h"
#include "foveal/export.h"

namespace foveal {

FOVEAL_API std::string_view version();

struct BackendInfo {
  std::string name;
  DeviceType device_type = DeviceType::Cpu;
  bool available = false;
  std::string detail;  ///< The instruction set or device in use, or why it is not available.
};

/// The names of the backends that can run here, in order of preference.
FOVEAL_API std::vector<std::string> backends();

/// Every backend that foveal knows, whether or not it can run here.
FOVEAL_API std::vector<BackendInfo> describe_backends();

/// The process-wide thread pool. It starts threads lazily, and again in a forked child. While one
/// caller is using the threads, other callers run single-threaded instead of waiting.
FOVEAL_API Executor& thread_pool();

/// Sizes the thread pool, from 1 to 1024; the calling thread counts as one. The default is
/// FOVEAL_NUM_THREADS, or else what the CPU affinity mask and the container's quota allow.
FOVEAL_API void set_num_threads(int count);
FOVEAL_API int get_num_threads();

/// Caps the freed host memory that is cached for reuse. The default is 512 MiB, or an eighth
/// of the memory if that is less. Lowering the cap releases memory at once.
FOVEAL_API void set_cache_limit(int64_t bytes);
FOVEAL_API int64_t get_cache_limit();

/// The bytes of freed host memory that are currently cached.
FOVEAL_API int64_t cached_bytes();

/// Waits for a GPU's work, or on OpenCL for that of the context's queue. Then throws the error that
/// a check under `Context::defer_checks` has found, if there is one. An error is thrown once.
FOVEAL_API void synchronize(const Context& context, Device device);

/// Returns cached GPU memory to the drivers.
FOVEAL_API void release_device_memory();

}  // namespace foveal
