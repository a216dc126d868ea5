#pragma once

// One GPU: whether it can run this build, and its context, which is made only when it is used.

#include <atomic>
#include <mutex>

#include "backends/gpu/cuda/api.h"
#include "backends/gpu/cuda/compatibility.h"

namespace foveal::cuda {

class Gpu {
 public:
  /// Makes the GPU this thread's current one, and then puts back whatever was current, or nothing.
  /// cudaSetDevice could only put back a device, and would make a context there to do so.
  class Guard {
   public:
    Guard(CUdevice device, CUcontext context) : is_pushed_(!is_current(device)) {
      if (is_pushed_) check(contexts().push(context), "cuCtxPushCurrent");
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() {
      CUcontext popped = nullptr;
      if (is_pushed_) contexts().pop(&popped);
    }

   private:
    /// cuCtxGetDevice fails without a context, and compute-sanitizer counts that as an error.
    static bool is_current(CUdevice device) {
      CUcontext context = nullptr;
      if (contexts().get_current(&context) != CUDA_SUCCESS || context == nullptr) return false;
      CUdevice current = 0;
      return contexts().get_current_device(&current) == CUDA_SUCCESS && current == device;
    }

    bool is_pushed_;
  };

  Gpu(int index, int driver_version) : index_(index) {
    check(contexts().get_device(&device_, index), "cuDeviceGet");
    const auto attribute = [&](cudaDeviceAttr name) {
      int value = 0;
      check(cudaDeviceGetAttribute(&value, name, index), "cudaDeviceGetAttribute");
      return value;
    };
    architecture_ = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                    attribute(cudaDevAttrComputeCapabilityMinor);
    // cmake/Devices.cmake sets the lists.
    const Build build{{FOVEAL_CUDA_MACHINE_CODE}, {FOVEAL_CUDA_PTX}, CUDART_VERSION};
    missing_code_ = missing_code(build, architecture_, driver_version);
  }

  std::string name() const {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index_), "cudaGetDeviceProperties");
    return text(properties.name, " (sm_", architecture_, ")");
  }

  /// Why the GPU cannot be used. Loading a kernel takes a context, and so hundreds of megabytes. It
  /// is tried here only if the process has one, and else when the GPU is first used.
  std::optional<std::string> problem() {
    unsigned flags = 0;
    int has_context = 0;
    check(contexts().get_state(device_, &flags, &has_context), "cuDevicePrimaryCtxGetState");
    try {
      return has_context != 0 ? start() : missing_code_;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::OutOfMemory) throw;
      return std::nullopt;  // A GPU that is full now may not be later.
    }
  }

  /// Throws if the GPU cannot be used.
  [[nodiscard]] Guard use() {
    if (const std::optional<std::string>& problem = start()) {
      throw Error(ErrorKind::Unsupported,
                  text("cuda:", index_, ", ", name(), ", cannot be used: ", *problem));
    }
    return {device_, context_};
  }

  size_t total_bytes() {
    const Guard current = use();
    return total_bytes_;
  }

 private:
  const std::optional<std::string>& start() {
    if (missing_code_) return missing_code_;
    if (is_started_) return load_error_;
    const std::lock_guard lock(mutex_);
    if (is_started_) return load_error_;
    if (context_ == nullptr) {
      check(contexts().retain(&context_, device_), "cuDevicePrimaryCtxRetain");
    }
    const Guard current(device_, context_);
    size_t free = 0;
    check(with_relaxed_capture([&] { return cudaMemGetInfo(&free, &total_bytes_); }),
          "cudaMemGetInfo");
    cudaFuncAttributes attributes{};
    const cudaError_t status = with_relaxed_capture(
        [&] { return cudaFuncGetAttributes(&attributes, kernel_entries().front().code); });
    if (status == cudaErrorMemoryAllocation) check(status, "loading a kernel");
    if (failed(status)) load_error_ = text("no kernel loads: ", cudaGetErrorString(status));
    is_started_ = true;
    return load_error_;
  }

  int index_;
  CUdevice device_ = 0;
  int architecture_ = 0;
  std::optional<std::string> missing_code_;

  std::mutex mutex_;
  std::atomic<bool> is_started_{false};
  CUcontext context_ = nullptr;  // The primary one, which the runtime and other libraries share.
  size_t total_bytes_ = 0;
  std::optional<std::string> load_error_;
};

}  // namespace foveal::cuda
