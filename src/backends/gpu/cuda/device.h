#pragma once

// One GPU: whether it can run this build, and its context, which is made only when it is used.

#include <algorithm>
#include <atomic>
#include <initializer_list>
#include <mutex>

#include "backends/gpu/cuda/api.h"

namespace foveal::cuda {

// Set by cmake/Devices.cmake. 86 stands for sm_86. Both are empty if the build cannot tell.
inline constexpr std::initializer_list<int> kMachineCode{FOVEAL_CUDA_MACHINE_CODE};
inline constexpr std::initializer_list<int> kPtx{FOVEAL_CUDA_PTX};

inline std::string version_text(int version) {
  return text("CUDA ", version / 1000, ".", version % 1000 / 10);
}

/// Why no kernel would load on a GPU of this architecture, by CUDA's rules of compatibility.
inline std::optional<std::string> missing_code(int architecture, int driver_version) {
  const auto is_older = [&](int code) { return code <= architecture; };
  const auto runs = [&](int code) { return is_older(code) && code / 10 == architecture / 10; };
  if (std::ranges::any_of(kMachineCode, runs) || kMachineCode.size() + kPtx.size() == 0) return {};
  if (std::ranges::none_of(kPtx, is_older)) return "this build of foveal has no code for it";
  if (driver_version >= CUDART_VERSION) return {};
  return text("this build of foveal has only PTX for it, which needs a driver for ",
              version_text(CUDART_VERSION), ", and this one is for ", version_text(driver_version));
}

class Gpu {
 public:
  /// Makes the GPU this thread's current one, and then puts back whatever was current, or nothing.
  /// cudaSetDevice could only put back a device, and would make a context there to do so.
  class Guard {
   public:
    Guard(CUdevice device, CUcontext context) {
      CUdevice current = 0;
      is_pushed_ = contexts().get_current(&current) != CUDA_SUCCESS || current != device;
      if (is_pushed_) check(contexts().push(context), "cuCtxPushCurrent");
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() {
      CUcontext popped = nullptr;
      if (is_pushed_) contexts().pop(&popped);
    }

   private:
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
    missing_code_ = missing_code(architecture_, driver_version);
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
    return has_context != 0 ? start() : missing_code_;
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
    // A later call may find the memory, so that is not remembered.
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
