#pragma once

#include <vector>

#include "backends/gpu/driver.h"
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

/// No kernel uses more shared memory than this, the minimum of OpenCL 1.2.
inline constexpr cl_ulong kSharedBytes = 32 << 10;

inline std::string text_property(cl_device_id device, cl_device_info name) {
  size_t size = 0;
  OPENCL_CHECKED(clGetDeviceInfo, device, name, 0, nullptr, &size);
  std::vector<char> value(size + 1);
  OPENCL_CHECKED(clGetDeviceInfo, device, name, size, value.data(), nullptr);
  return value.data();
}

/// The device, or an error that says what it lacks.
inline DeviceInfo examine(cl_device_id id) {
  const auto floats = property<cl_device_fp_config>(id, CL_DEVICE_SINGLE_FP_CONFIG);
  DeviceInfo info{id,
                  text_property(id, CL_DEVICE_NAME),
                  property<cl_ulong>(id, CL_DEVICE_GLOBAL_MEM_SIZE),
                  (property<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0,
                  text_property(id, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos,
                  (floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0};
  const auto require = [&](bool has, std::string_view what) {
    if (!has) throw Error(ErrorKind::Device, text(info.name, " lacks ", what));
  };
  require(text_property(id, CL_DEVICE_VERSION) >= "OpenCL 1.2" &&
              text_property(id, CL_DEVICE_PROFILE) == "FULL_PROFILE",
          "the full profile of OpenCL 1.2");
  require(property<cl_bool>(id, CL_DEVICE_COMPILER_AVAILABLE) != 0, "a compiler");
  require(property<size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE) >= gpu::kBlockThreads,
          "work-groups of 256 work-items");
  require(property<cl_ulong>(id, CL_DEVICE_LOCAL_MEM_SIZE) >= kSharedBytes,
          "32 KiB of local memory");
  require((floats & CL_FP_DENORM) != 0, "subnormal floats");
  require(info.has_exact_division || info.has_float64, "correctly rounded division");
  return info;
}

/// The results of an OpenCL function that fills a list. OpenCL reports an empty one as an error.
template <class T, class List>
std::vector<T> listed(const List& list) {
  cl_uint count = 0;
  if (list(0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<T> found(count);
  check(list(count, found.data(), nullptr), "listing devices");
  return found;
}

/// The devices that can give foveal's results, GPUs first. Throws the reason if there is none.
inline std::vector<DeviceInfo> find_devices() {
  find_function("clEnqueueMigrateMemObjects");  // The newest that is used: of OpenCL 1.2.
  std::vector<DeviceInfo> devices;
  std::string reasons;
  for (cl_platform_id platform : listed<cl_platform_id>(OPENCL(clGetPlatformIDs))) {
    const auto list = [&](cl_uint capacity, cl_device_id* ids, cl_uint* count) {
      return OPENCL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, capacity, ids, count);
    };
    for (cl_device_id id : listed<cl_device_id>(list)) {
      try {
        devices.push_back(examine(id));
      } catch (const Error& error) {
        reasons += text(reasons.empty() ? "" : "; ", error.what());
      }
    }
  }
  if (devices.empty()) {
    throw Error(ErrorKind::Device, reasons.empty() ? "no OpenCL device was found" : reasons);
  }
  std::stable_partition(devices.begin(), devices.end(),
                        [](const DeviceInfo& device) { return device.is_gpu; });
  return devices;
}

}  // namespace foveal::opencl
