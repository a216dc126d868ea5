#include "support/devices.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "backends/gpu/backend.h"
#include "core/buffer.h"
#include "foveal/runtime.h"

namespace foveal::testing {

const std::string& tested_device_name() {
  static const std::string name = [] {
    const char* variable = std::getenv("FOVEAL_TEST_DEVICE");
    if (variable == nullptr) return std::string();
    for (const BackendInfo& info : describe_backends()) {
      if (info.name != variable) continue;
      if (info.available) return info.name;
      std::printf("Skipped, because %s is absent: %s\n", variable, info.detail.c_str());
      std::exit(kSkipped);
    }
    std::printf("FOVEAL_TEST_DEVICE must be cuda or opencl, got '%s'\n", variable);
    std::exit(1);
  }();
  return name;
}

Device tested_device() {
  return {tested_device_name() == "cuda" ? DeviceType::Cuda : DeviceType::OpenCl, 0};
}

void* DeviceScratch::allocate(size_t bytes, Device device, void* stream) {
  if (device.is_host()) return allocator_for(device).allocate(bytes, device, stream);
  if (allowed_-- <= 0) return nullptr;
  peak_ = std::max(peak_, live_ += static_cast<int64_t>(bytes));
#if FOVEAL_HAS_DEVICES
  gpu::Driver& driver = gpu::driver_of(device.type);
  void* buffer = driver.allocate({device.index, stream}, bytes);
  const std::vector<uint8_t> dirt(bytes, 0xFF);
  if (buffer != nullptr) driver.upload({device.index, stream}, dirt.data(), buffer, 0, bytes);
  return buffer;
#else
  return nullptr;
#endif
}

void DeviceScratch::deallocate(void* buffer, size_t bytes, Device device, void* stream) noexcept {
  if (device.is_host()) return allocator_for(device).deallocate(buffer, bytes, device, stream);
  live_ -= static_cast<int64_t>(bytes);
#if FOVEAL_HAS_DEVICES
  gpu::driver_of(device.type).release(device.index, buffer);
#endif
}

}  // namespace foveal::testing
