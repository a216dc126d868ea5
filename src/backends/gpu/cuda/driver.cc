#include "backends/gpu/cuda/driver.h"

#include <cuda_runtime_api.h>

#include <array>
#include <map>
#include <mutex>

#include "backends/gpu/cuda/compiled_kernel.h"
#include "backends/gpu/cuda/cub.h"
#include "backends/gpu/job.h"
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
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "cudaGetDevice");
    if (device == previous_) return;
    const cudaError_t status = cudaSetDevice(device);
    if (status == cudaErrorInvalidDevice && failed(status)) {
      throw Error(ErrorKind::InvalidValue, text("there is no device cuda:", device));
    }
    check(status, "cudaSetDevice");
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (device_ != previous_) failed(cudaSetDevice(previous_));
  }

 private:
  int device_;
  int previous_ = 0;
};

/// Runs a call that CUDA would refuse while any stream is being captured.
template <class Call>
cudaError_t despite_captures(const Call& call) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
  const cudaError_t status = call();
  check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
  return status;
}

const void* function_of(gpu::KernelName kernel) {
  static const auto* const functions = [] {
    auto* found = new std::map<std::pair<std::string_view, int>, const void*>;
    for (const CompiledKernel* const* program = kPrograms; *program != nullptr; ++program) {
      for (const CompiledKernel* entry = *program; entry->name != nullptr; ++entry) {
        found->insert({{entry->name, entry->variant}, entry->function});
      }
    }
    return found;
  }();
  const auto found = functions->find({kernel.name, static_cast<int>(kernel.variant)});
  if (found != functions->end()) return found->second;
  throw Error(ErrorKind::Device, text("no kernel ", kernel.name, " for ", kernel.variant));
}

class Cub final : public gpu::Library {
 public:
  size_t scan(Stream stream, void* scratch, size_t bytes, void* values, int count) override {
    const OnDevice current(stream.device);
    check(cub_scan(scratch, bytes, static_cast<int32_t*>(values), count, handle_of(stream)),
          "CUB's scan");
    return bytes;
  }

  size_t sort(Stream stream, void* scratch, size_t bytes, const void* keys, const void* values,
              void* sorted_keys, void* sorted_values, int count) override {
    const OnDevice current(stream.device);
    check(cub_sort(scratch, bytes, static_cast<const uint64_t*>(keys),
                   static_cast<const int32_t*>(values), static_cast<uint64_t*>(sorted_keys),
                   static_cast<int32_t*>(sorted_values), count, handle_of(stream)),
          "CUB's sort");
    return bytes;
  }
};

class CudaDriver final : public gpu::Driver {
 public:
  std::optional<std::string> obstacle() override {
    std::call_once(probed_, [&] { probe(); });
    return obstacle_;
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
    const OnDevice current(stream.device);
    size_t free = 0;
    size_t total = 0;
    check(despite_captures([&] { return cudaMemGetInfo(&free, &total); }), "cudaMemGetInfo");
    return total;
  }

  void* allocate(Stream stream, size_t bytes) override {
    const OnDevice current(stream.device);
    void* buffer = nullptr;
    const cudaError_t status = despite_captures([&] { return cudaMalloc(&buffer, bytes); });
    if (status == cudaErrorMemoryAllocation && failed(status)) return nullptr;
    check(status, "cudaMalloc");
    return buffer;
  }

  void release(int device, void* buffer) noexcept override {
    try {
      const OnDevice current(device);
      check(despite_captures([&] { return cudaFree(buffer); }), "cudaFree");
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

  void launch(Stream stream, gpu::KernelName kernel, int64_t groups,
              std::span<const gpu::KernelArgument> arguments) override {
    std::array<void*, gpu::kMostArguments> values{};
    for (size_t i = 0; i < arguments.size(); ++i) values[i] = const_cast<void*>(arguments[i].value);
    const OnDevice current(stream.device);
    check(cudaLaunchKernel(function_of(kernel), dim3(static_cast<unsigned>(groups)),
                           dim3(GROUP_SIZE), values.data(), 0, handle_of(stream)),
          kernel.name);
  }

#if FOVEAL_CUB
  gpu::Library* library() override {
    static auto* const cub = new Cub;
    return cub;
  }
#endif

  const void* identity(Stream stream) override {
    static thread_local const char this_thread = 0;
    if (handle_of(stream) == cudaStreamPerThread) return &this_thread;
    return handle_of(stream) == cudaStreamLegacy ? nullptr : stream.handle;
  }

  bool is_recording(Stream stream) override {
    if (identity(stream) == nullptr) return false;  // The default stream cannot be captured.
    const OnDevice current(stream.device);
    cudaStreamCaptureStatus status{};
    check(cudaStreamIsCapturing(handle_of(stream), &status), "cudaStreamIsCapturing");
    return status != cudaStreamCaptureStatusNone;
  }

  void attach_to_recording(Stream stream, const std::shared_ptr<void>& token) override {
    const OnDevice current(stream.device);
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    check(cudaStreamGetCaptureInfo(handle_of(stream), &status, nullptr, &graph),
          "cudaStreamGetCaptureInfo");
    auto held = std::make_unique<std::shared_ptr<void>>(token);
    cudaUserObject_t object = nullptr;
    const auto drop = [](void* pointer) { delete static_cast<std::shared_ptr<void>*>(pointer); };
    check(cudaUserObjectCreate(&object, held.get(), drop, 1, cudaUserObjectNoDestructorSync),
          "cudaUserObjectCreate");
    [[maybe_unused]] const void* now_the_objects = held.release();
    const cudaError_t retained = cudaGraphRetainUserObject(graph, object, 1, 0);
    check(cudaUserObjectRelease(object, 1), "cudaUserObjectRelease");
    check(retained, "cudaGraphRetainUserObject");
  }

 private:
  void probe() {
    int version = 0;
    if (failed(cudaDriverGetVersion(&version)) || version == 0) {
      obstacle_ = "no NVIDIA driver is installed";
    } else if (const cudaError_t status = cudaGetDeviceCount(&device_count_); failed(status)) {
      obstacle_ = cudaGetErrorString(status);
    } else if (device_count_ == 0) {
      obstacle_ = "no CUDA device was found";
    }
  }

  void copy_and_wait(Stream stream, void* target, const void* source, size_t bytes,
                     cudaMemcpyKind kind) {
    if (is_recording(stream)) {
      throw Error(
          ErrorKind::Unsupported,
          "a CUDA graph cannot capture a call that waits for the device. Turn check_values "
          "off, keep offsets and sizes on the host, and use the padded form if there is one");
    }
    const OnDevice current(stream.device);
    check(cudaMemcpyAsync(target, source, bytes, kind, handle_of(stream)), "cudaMemcpyAsync");
    check(cudaStreamSynchronize(handle_of(stream)), "cudaStreamSynchronize");
  }

  std::once_flag probed_;
  std::optional<std::string> obstacle_;
  int device_count_ = 0;
};

}  // namespace

std::unique_ptr<gpu::Driver> make_driver() { return std::make_unique<CudaDriver>(); }

}  // namespace foveal::cuda
