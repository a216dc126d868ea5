// Gives a torch without CUDA the devices, streams and memory of the double. Tensors, the dispatcher
// and autograd's device threads are then torch's own. __init__.py compiles and loads this.

#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/DeviceGuard.h>
#include <cuda_runtime_api.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>

#include "cuda_double/control.h"

namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

void check(cudaError_t status) {
  cudaGetLastError();
  TORCH_CHECK(status == cudaSuccess, "CUDA error: ", cudaGetErrorString(status));
}

DeviceIndex current_device() {
  int index = 0;
  check(cudaGetDevice(&index));
  return static_cast<DeviceIndex>(index);
}

DeviceIndex device_count() {
  int count = 0;
  cudaGetDeviceCount(&count);
  return static_cast<DeviceIndex>(count);
}

/// A stream's id is its handle.
c10::StreamId& current_stream(DeviceIndex device) {
  thread_local c10::StreamId of_device[8]{};
  return of_device[device < 0 ? current_device() : device];
}

cudaStream_t handle_of(Stream stream) { return reinterpret_cast<cudaStream_t>(stream.id()); }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return device_count(); }
  Device getDevice() const override { return {c10::kCUDA, current_device()}; }
  void setDevice(Device device) const override { uncheckedSetDevice(device); }

  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index() && device.index() != current_device()) cudaSetDevice(device.index());
  }

  Device exchangeDevice(Device device) const override {
    const Device previous = getDevice();
    setDevice(device);
    return previous;
  }

  Stream getStream(Device device) const override {
    return Stream(Stream::UNSAFE, device, current_stream(device.index()));
  }

  Stream getDefaultStream(Device device) const override { return Stream(Stream::DEFAULT, device); }

  Stream exchangeStream(Stream stream) const override {
    const Stream previous = getStream(stream.device());
    current_stream(stream.device_index()) = stream.id();
    return previous;
  }

  void record(void** event, const Stream& stream, DeviceIndex, c10::EventFlag) const override {
    const c10::DeviceGuard current(stream.device());
    auto* made = reinterpret_cast<cudaEvent_t*>(event);
    if (*made == nullptr) check(cudaEventCreateWithFlags(made, cudaEventDisableTiming));
    check(cudaEventRecord(*made, handle_of(stream)));
  }

  void block(void* event, const Stream& stream) const override {
    const c10::DeviceGuard current(stream.device());
    if (event) check(cudaStreamWaitEvent(handle_of(stream), static_cast<cudaEvent_t>(event)));
  }

  void destroyEvent(void* event, DeviceIndex) const noexcept override {
    if (event) cudaEventDestroy(static_cast<cudaEvent_t>(event));
  }
};

std::atomic<size_t> allocated_bytes = 0;
std::atomic<size_t> peak_bytes = 0;

struct Block {
  void* data;
  size_t size;

  static void free(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    allocated_bytes -= block->size;
    cuda_double_free(block->data);
  }
};

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    const Device device(c10::kCUDA, current_device());
    if (size == 0) return {nullptr, device};
    void* data = cuda_double_allocate(size, reinterpret_cast<void*>(current_stream(-1)));
    TORCH_CHECK_WITH(OutOfMemoryError, data != nullptr, "CUDA out of memory");
    peak_bytes = std::max(peak_bytes.load(), allocated_bytes += size);
    return {data, new Block{data, size}, Block::free, device};
  }

  void copy_data(void*, const void*, size_t) const override { TORCH_CHECK(false, "not needed"); }
} allocator;

at::Tensor empty(c10::IntArrayRef shape, std::optional<c10::ScalarType> dtype,
                 std::optional<c10::Layout>, std::optional<Device> device, std::optional<bool>,
                 std::optional<c10::MemoryFormat> format) {
  const c10::DeviceGuard current(*device);
  return at::detail::empty_generic(shape, &allocator, c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                   c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(c10::IntArrayRef shape, c10::IntArrayRef strides,
                         std::optional<c10::ScalarType> dtype, std::optional<c10::Layout>,
                         std::optional<Device> device, std::optional<bool>) {
  const c10::DeviceGuard current(*device);
  return at::detail::empty_strided_generic(shape, strides, &allocator,
                                           c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                           c10::dtype_or_default(dtype));
}

C10_REGISTER_GUARD_IMPL(CUDA, Guard);
REGISTER_ALLOCATOR(c10::kCUDA, &allocator);

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
}

}  // namespace

namespace at {

// torch looks for a class of this name.
struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}

  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex device) const override {
    return cuda_double_has_context(device);
  }
  DeviceIndex deviceCount() const override { return device_count(); }
  int getNumGPUs() const override { return device_count(); }
  Device getDeviceFromPtr(void*) const override { return {c10::kCUDA, ::current_device()}; }
};

REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at

extern "C" {

int64_t get_current_stream(int device) { return current_stream(static_cast<DeviceIndex>(device)); }

void set_current_stream(int device, int64_t handle) {
  current_stream(static_cast<DeviceIndex>(device)) = handle;
}

size_t memory_allocated() { return allocated_bytes; }
size_t max_memory_allocated() { return peak_bytes; }
void reset_peak_memory_stats() { peak_bytes = allocated_bytes.load(); }

/// For DLPack's exchange table.
int current_work_stream(int /*type*/, int device, int64_t* handle) {
  *handle = get_current_stream(device);
  return 0;
}
}
