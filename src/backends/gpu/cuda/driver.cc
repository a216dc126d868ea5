#include "backends/gpu/driver.h"

#include <cuda_runtime_api.h>

#include <array>
#include <map>
#include <mutex>

#include "backends/gpu/cuda/cub.h"
#include "core/text.h"

namespace foveal::cuda {
namespace {

using gpu::Stream;

/// Whether a call failed. Forgets the failure, which the program's next check would otherwise find.
bool failed(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status != cudaSuccess;
}

void check(cudaError_t status, std::string_view what) {
  if (!failed(status)) return;
  throw Error(status == cudaErrorMemoryAllocation ? ErrorKind::OutOfMemory : ErrorKind::Device,
              text("CUDA failed in ", what, ": ", cudaGetErrorString(status)));
}

cudaStream_t handle_of(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

/// Makes a device this thread's current one, and then puts the caller's back.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "cudaGetDevice");
    if (device == previous_) return;
    const cudaError_t status = cudaSetDevice(device);
    if (status == cudaErrorInvalidDevice && failed(status)) {
      throw Error(ErrorKind::InvalidValue, text("there is no device cuda:", device));
    }
    check(status, "cudaSetDevice");
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (device_ != previous_) failed(cudaSetDevice(previous_));
  }

 private:
  int device_;
  int previous_ = 0;
};

/// Runs a call that CUDA would refuse while any stream is being captured.
template <class Call>
cudaError_t with_relaxed_capture(const Call& call) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
  const cudaError_t status = call();
  check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
  return status;
}

class Cub final : public gpu::VendorPrimitives {
 public:
  size_t scan(Stream stream, void* scratch, size_t bytes, void* values, int count) override {
    const DeviceGuard current(stream.device);
    check(cub_scan(scratch, bytes, static_cast<int32_t*>(values), count, handle_of(stream)),
          "CUB's scan");
    return bytes;
  }

  size_t sort(Stream stream, void* scratch, size_t bytes, const void* keys, const void* values,
              void* sorted_keys, void* sorted_values, int count) override {
    const DeviceGuard current(stream.device);
    check(cub_sort(scratch, bytes, static_cast<const uint64_t*>(keys),
                   static_cast<const int32_t*>(values), static_cast<uint64_t*>(sorted_keys),
                   static_cast<int32_t*>(sorted_values), count, handle_of(stream)),
          "CUB's sort");
    return bytes;
  }
};

class CudaDriver final : public gpu::Driver {
 public:
  std::optional<std::string> unavailable_reason() override {
    int version = 0;
    if (failed(cudaDriverGetVersion(&version)) || version == 0)
      return "no NVIDIA driver is installed";
    const cudaError_t status = cudaGetDeviceCount(&device_count_);
    if (failed(status)) return cudaGetErrorString(status);
    if (device_count_ == 0) return "no CUDA device was found";
    return std::nullopt;
  }

  std::string description() override {
    std::string names;
    for (int device = 0; device < device_count_; ++device) {
      cudaDeviceProp properties{};
      check(cudaGetDeviceProperties(&properties, device), "cudaGetDeviceProperties");
      names += text(device > 0 ? "; " : "", properties.name, " (sm_", properties.major,
                    properties.minor, ")");
    }
    return names;
  }

  bool has_float64(Stream /*stream*/) override { return true; }

  size_t total_bytes(Stream stream) override {
    const DeviceGuard current(stream.device);
    size_t free = 0;
    size_t total = 0;
    check(with_relaxed_capture([&] { return cudaMemGetInfo(&free, &total); }), "cudaMemGetInfo");
    return total;
  }

  void* allocate(Stream stream, size_t bytes) override {
    const DeviceGuard current(stream.device);
    void* buffer = nullptr;
    const cudaError_t status = with_relaxed_capture([&] { return cudaMalloc(&buffer, bytes); });
    if (status == cudaErrorMemoryAllocation && failed(status)) return nullptr;
    check(status, "cudaMalloc");
    return buffer;
  }

  void release(int device, void* buffer) noexcept override {
    try {
      const DeviceGuard current(device);
      check(with_relaxed_capture([&] { return cudaFree(buffer); }), "cudaFree");
    } catch (const std::exception&) {
      // Only a device that is lost fails here, and the next call on it says so.
    }
  }

  void upload(Stream stream, const void* source, void* buffer, int64_t offset,
              size_t bytes) override {
    // The source may be pinned, and then the copy is not over when the call returns.
    copy_and_wait(stream, static_cast<char*>(buffer) + offset, source, bytes,
                  cudaMemcpyHostToDevice);
  }

  void download(Stream stream, const void* buffer, int64_t offset, size_t bytes,
                void* target) override {
    copy_and_wait(stream, target, static_cast<const char*>(buffer) + offset, bytes,
                  cudaMemcpyDeviceToHost);
  }

  void launch(Stream stream, gpu::KernelName kernel, int64_t blocks,
              std::span<const gpu::KernelArgument> arguments) override {
    std::array<void*, gpu::kMaxArguments> values{};
    for (size_t i = 0; i < arguments.size(); ++i) values[i] = const_cast<void*>(arguments[i].value);
    const DeviceGuard current(stream.device);
    check(cudaLaunchKernel(gpu::find_code(kernel_entries(), kernel),
                           dim3(static_cast<unsigned>(blocks)), dim3(gpu::kBlockThreads),
                           values.data(), 0, handle_of(stream)),
          kernel.name);
  }

  void synchronize(Stream stream) override {
    refuse_capture(stream);
    const DeviceGuard current(stream.device);
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

  // The words are in pinned host memory, so that looking at them takes no call of the driver.
  void* fault_words(Stream stream) override {
    const std::lock_guard lock(mutex_);
    gpu::FaultWords*& words = fault_words_[stream.device];
    if (words != nullptr) return words;
    const DeviceGuard current(stream.device);
    void* pinned = nullptr;
    check(with_relaxed_capture(
              [&] { return cudaHostAlloc(&pinned, sizeof(*words), cudaHostAllocMapped); }),
          "cudaHostAlloc");
    return words = new (pinned) gpu::FaultWords(gpu::kNoFaults);
  }

  gpu::FaultWords take_faults(Stream stream) override {
    const std::lock_guard lock(mutex_);
    gpu::FaultWords taken = gpu::kNoFaults;
    gpu::FaultWords* words = fault_words_[stream.device];
    for (size_t slot = 0; words != nullptr && slot < taken.size(); ++slot) {
      // Kernels on other streams may be writing the other words.
      volatile uint32_t& word = (*words)[slot];
      taken[slot] = word;
      if (taken[slot] != gpu::kNoFault) word = gpu::kNoFault;
    }
    return taken;
  }

#if FOVEAL_CUB
  gpu::VendorPrimitives* vendor_primitives() override {
    static auto* const cub = new Cub;
    return cub;
  }
#endif

  const void* identity(Stream stream) override {
    static thread_local const char this_thread = 0;
    if (handle_of(stream) == cudaStreamPerThread) return &this_thread;
    return handle_of(stream) == cudaStreamLegacy ? nullptr : stream.handle;
  }

  bool is_capturing(Stream stream) override {
    if (identity(stream) == nullptr) return false;  // The default stream cannot be captured.
    const DeviceGuard current(stream.device);
    cudaStreamCaptureStatus status{};
    check(cudaStreamIsCapturing(handle_of(stream), &status), "cudaStreamIsCapturing");
    return status != cudaStreamCaptureStatusNone;
  }

  void attach_to_capture(Stream stream, const std::shared_ptr<void>& token) override {
    const DeviceGuard current(stream.device);
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    check(cudaStreamGetCaptureInfo(handle_of(stream), &status, nullptr, &graph),
          "cudaStreamGetCaptureInfo");
    auto held = std::make_unique<std::shared_ptr<void>>(token);
    cudaUserObject_t object = nullptr;
    const auto drop = [](void* pointer) { delete static_cast<std::shared_ptr<void>*>(pointer); };
    check(cudaUserObjectCreate(&object, held.get(), drop, 1, cudaUserObjectNoDestructorSync),
          "cudaUserObjectCreate");
    [[maybe_unused]] const void* owned_by_object = held.release();
    const cudaError_t retained = cudaGraphRetainUserObject(graph, object, 1, 0);
    check(cudaUserObjectRelease(object, 1), "cudaUserObjectRelease");
    check(retained, "cudaGraphRetainUserObject");
  }

 private:
  void refuse_capture(Stream stream) {
    if (!is_capturing(stream)) return;
    throw Error(ErrorKind::Unsupported,
                "a CUDA graph cannot capture a call that waits for the device. Defer check_values "
                "or turn it off, keep offsets and sizes on the host, and use the padded form if "
                "there is one");
  }

  void copy_and_wait(Stream stream, void* target, const void* source, size_t bytes,
                     cudaMemcpyKind kind) {
    refuse_capture(stream);
    const DeviceGuard current(stream.device);
    check(cudaMemcpyAsync(target, source, bytes, kind, handle_of(stream)), "cudaMemcpyAsync");
    check(cudaStreamSynchronize(handle_of(stream)), "cudaStreamSynchronize");
  }

  int device_count_ = 0;
  std::mutex mutex_;
  std::map<int, gpu::FaultWords*> fault_words_;
};

}  // namespace

std::unique_ptr<gpu::Driver> make_driver() { return std::make_unique<CudaDriver>(); }

}  // namespace foveal::cuda
