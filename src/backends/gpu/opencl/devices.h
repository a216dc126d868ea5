#pragma once

#include <vector>

#include "backends/gpu/opencl/api.h"

namespace foveal::opencl {

struct DeviceInfo {
  cl_device_id id;
  std::string name;
  size_t total_bytes;
  bool is_gpu;
  bool has_float64;
  bool has_exact_division;  ///< Of float32. Without it, kernels divide in float64.
};

/// The devices that can give foveal's results, GPUs first. Throws the reason if there is none.
std::vector<DeviceInfo> find_devices();

}  // namespace foveal::opencl
