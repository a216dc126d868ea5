#pragma once

// Helpers for calling CUDA's runtime, and the few functions that only its driver has.

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include "backends/gpu/driver.h"
#include "core/text.h"
#include "foveal/error.h"

namespace foveal::cuda {

/// Whether a call failed. Forgets the failure, which the program's next check would otherwise find.
inline bool failed(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status != cudaSuccess;
}

inline void check(cudaError_t status, std::string_view what) {
  if (!failed(status)) return;
  throw Error(status == cudaErrorMemoryAllocation ? ErrorKind::OutOfMemory : ErrorKind::Device,
              text("CUDA failed in ", what, ": ", cudaGetErrorString(status)));
}

/// The runtime's codes extend the driver's.
inline void check(CUresult status, std::string_view what) {
  check(static_cast<cudaError_t>(status), what);
}

inline cudaStream_t handle_of(gpu::Stream stream) {
  return static_cast<cudaStream_t>(stream.handle);
}

/// Runs a call that CUDA would refuse while any stream is being captured.
template <class Call>
cudaError_t with_relaxed_capture(const Call& call) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
  const cudaError_t status = call();
  check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
  return status;
}

/// The driver's function of this name, as it was in CUDA 12.0. foveal does not link to the driver,
/// so that it runs without one.
template <class Function>
Function find_function(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), name);
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault), name);
#endif
  if (function == nullptr) throw Error(ErrorKind::Device, text("CUDA's driver lacks ", name));
  return reinterpret_cast<Function>(function);
}

struct ContextFunctions {
  PFN_cuDeviceGet_v2000 get_device = find_function<decltype(get_device)>("cuDeviceGet");
  PFN_cuCtxGetCurrent_v4000 get_current = find_function<decltype(get_current)>("cuCtxGetCurrent");
  PFN_cuCtxGetDevice_v2000 get_current_device =
      find_function<decltype(get_current_device)>("cuCtxGetDevice");
  PFN_cuCtxPushCurrent_v4000 push = find_function<decltype(push)>("cuCtxPushCurrent");
  PFN_cuCtxPopCurrent_v4000 pop = find_function<decltype(pop)>("cuCtxPopCurrent");
  PFN_cuDevicePrimaryCtxRetain_v7000 retain =
      find_function<decltype(retain)>("cuDevicePrimaryCtxRetain");
  PFN_cuDevicePrimaryCtxGetState_v7000 get_state =
      find_function<decltype(get_state)>("cuDevicePrimaryCtxGetState");
};

inline const ContextFunctions& contexts() {
  static const ContextFunctions functions;
  return functions;
}

}  // namespace foveal::cuda
