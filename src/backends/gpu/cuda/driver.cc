#include "backends/gpu/driver.h"

#include <array>
#include <deque>
#include <mutex>

#include "backends/gpu/cuda/cub.h"
#include "backends/gpu/cuda/streams.h"

namespace foveal::cuda {
namespace {

using gpu::Stream;

struct DeviceState {
  DeviceState(int index, int driver_version) : gpu(index, driver_version) {}

  Gpu gpu;
  EventPool events;
  std::mutex fault_mutex;
  gpu::FaultWords* fault_words = nullptr;
};

struct Devices : std::deque<DeviceState> {
  DeviceState& of(int index) {
    if (index >= 0 && index < std::ssize(*this)) return (*this)[index];
    throw Error(ErrorKind::InvalidValue, text("there is no device cuda:", index));
  }

  Gpu::Guard use(int index) { return of(index).gpu.use(); }
};

#if FOVEAL_CUB
class Cub final : public gpu::VendorPrimitives {
 public:
  explicit Cub(Devices& devices) : devices_(devices) {}

  size_t scan(Stream stream, void* scratch, size_t bytes, void* values, int count) override {
    const Gpu::Guard current = devices_.use(stream.device);
    check(cub_scan(scratch, bytes, static_cast<int32_t*>(values), count, handle_of(stream)),
          "CUB's scan");
    return bytes;
  }

  size_t sort(Stream stream, void* scratch, size_t bytes, const void* keys, const void* values,
              void* sorted_keys, void* sorted_values, int count) override {
    const Gpu::Guard current = devices_.use(stream.device);
    check(cub_sort(scratch, bytes, static_cast<const uint64_t*>(keys),
                   static_cast<const int32_t*>(values), static_cast<uint64_t*>(sorted_keys),
                   static_cast<int32_t*>(sorted_values), count, handle_of(stream)),
          "CUB's sort");
    return bytes;
  }

 private:
  Devices& devices_;
};
#endif

class CudaDriver final : public gpu::Driver {
 public:
  std::optional<std::string> unavailable_reason() override {
    int version = 0;
    if (failed(cudaDriverGetVersion(&version)) || version == 0)
      return "no NVIDIA driver is installed";
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver && failed(status)) {
      return text("this build of foveal needs a driver for CUDA ", CUDART_VERSION / 1000,
                  ", and this one is for ", version_text(version));
    }
    if (failed(status)) return cudaGetErrorString(status);
    try {
      for (int index = 0; index < count; ++index) devices_.emplace_back(index, version);
      std::string reasons;
      for (DeviceState& device : devices_) {
        const std::optional<std::string> problem = device.gpu.problem();
        if (!problem) return std::nullopt;
        reasons += text(reasons.empty() ? "" : "; ", device.gpu.name(), ": ", *problem);
      }
      return reasons.empty() ? "no CUDA device was found" : reasons;
    } catch (const Error& error) {
      return error.what();
    }
  }

  std::string description() override {
    std::string names;
    for (DeviceState& device : devices_) {
      names += text(names.empty() ? "" : "; ", device.gpu.name());
      if (const auto problem = device.gpu.problem()) names += ": " + *problem;
    }
    return names;
  }

  bool has_float64(Stream /*stream*/) override { return true; }
  size_t total_bytes(Stream stream) override {
    return devices_.of(stream.device).gpu.total_bytes();
  }

  void* allocate(Stream stream, size_t bytes) override {
    const Gpu::Guard current = devices_.use(stream.device);
    void* buffer = nullptr;
    const cudaError_t status = with_relaxed_capture([&] { return cudaMalloc(&buffer, bytes); });
    if (status == cudaErrorMemoryAllocation && failed(status)) return nullptr;
    check(status, "cudaMalloc");
    return buffer;
  }

  void release(int device, void* buffer) noexcept override {
    try {
      const Gpu::Guard current = devices_.use(device);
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
    const Gpu::Guard current = devices_.use(stream.device);
    check(cudaLaunchKernel(gpu::find_code(kernel_entries(), kernel),
                           dim3(static_cast<unsigned>(blocks)), dim3(gpu::kBlockThreads),
                           values.data(), 0, handle_of(stream)),
          kernel.name);
  }

  void synchronize(Stream stream) override {
    refuse_capture(stream);
    const Gpu::Guard current = devices_.use(stream.device);
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

  // The words are in pinned host memory, so that looking at them takes no call of the driver.
  void* fault_words(Stream stream) override {
    DeviceState& device = devices_.of(stream.device);
    const std::lock_guard lock(device.fault_mutex);
    gpu::FaultWords*& words = device.fault_words;
    if (words != nullptr) return words;
    const Gpu::Guard current = devices_.use(stream.device);
    void* pinned = nullptr;
    check(with_relaxed_capture(
              [&] { return cudaHostAlloc(&pinned, sizeof(*words), cudaHostAllocMapped); }),
          "cudaHostAlloc");
    return words = new (pinned) gpu::FaultWords(gpu::kNoFaults);
  }

  bool has_faults_in_host_memory() override { return true; }

  gpu::FaultWords take_faults(Stream stream) override {
    DeviceState& device = devices_.of(stream.device);
    const std::lock_guard lock(device.fault_mutex);
    gpu::FaultWords taken = gpu::kNoFaults;
    gpu::FaultWords* words = device.fault_words;
    for (size_t slot = 0; words != nullptr && slot < taken.size(); ++slot) {
      // Kernels on other streams may be writing the other words.
      volatile uint32_t& word = (*words)[slot];
      taken[slot] = word;
      if (taken[slot] != gpu::kNoFault) word = gpu::kNoFault;
    }
    return taken;
  }

#if FOVEAL_CUB
  gpu::VendorPrimitives* vendor_primitives() override { return &cub_; }
#endif

  std::shared_ptr<const Event> record(Stream stream) override {
    DeviceState& device = devices_.of(stream.device);
    const Gpu::Guard current = device.gpu.use();
    return std::make_shared<StreamEvent>(device.gpu, device.events, handle_of(stream));
  }

  uint64_t identity(Stream stream) override {
    if (is_legacy(handle_of(stream))) return 0;
    const Gpu::Guard current = devices_.use(stream.device);
    const Destination destination = destination_of(handle_of(stream));
    return destination.graph != nullptr ? kCapturing : destination.id;
  }

  void attach_to_capture(Stream stream, const std::shared_ptr<void>& token) override {
    const Gpu::Guard current = devices_.use(stream.device);
    attach_to(destination_of(handle_of(stream)).graph, token);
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
    const Gpu::Guard current = devices_.use(stream.device);
    check(cudaMemcpyAsync(target, source, bytes, kind, handle_of(stream)), "cudaMemcpyAsync");
    check(cudaStreamSynchronize(handle_of(stream)), "cudaStreamSynchronize");
  }

  Devices devices_;
#if FOVEAL_CUB
  Cub cub_{devices_};
#endif
};

}  // namespace

std::unique_ptr<gpu::Driver> make_driver() { return std::make_unique<CudaDriver>(); }

}  // namespace foveal::cuda
