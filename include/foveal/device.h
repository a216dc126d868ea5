#pragma once

#include <cstdint>

namespace foveal {

/// The values are DLPack's, so a vendor's backend may use any other DLPack device type.
enum class DeviceType : int32_t { Cpu = 1, Cuda = 2, OpenCl = 4, Extension = 12 };

struct Device {
  DeviceType type = DeviceType::Cpu;
  int32_t index = 0;

  constexpr bool is_host() const { return type == DeviceType::Cpu; }
  friend constexpr bool operator==(Device, Device) = default;
};

/// Converts the fields of a DLDevice. Pinned memory counts as host memory.
constexpr Device device_from_dlpack(int32_t type, int32_t index) {
  constexpr int32_t kCudaHost = 3;
  constexpr int32_t kRocmHost = 11;
  const Device device{static_cast<DeviceType>(type), index};
  return device.is_host() || type == kCudaHost || type == kRocmHost ? Device{} : device;
}

}  // namespace foveal
