// The one list of built-in backends.

#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"
#include "backends/gpu/cuda/driver.h"
#include "backends/gpu/opencl/driver.h"
#include "backends/kernels.h"
#include "backends/reference/backend.h"
#include "core/registry.h"
#include "foveal/runtime.h"

namespace foveal {
namespace backend {
namespace {

/// Stands in for a backend that was not built, and says why.
class LeftOut final : public Backend {
 public:
  LeftOut(std::string_view name, DeviceType type, std::string_view lacking)
      : name_(name), type_(type), lacking_(lacking) {}

  std::string_view name() const override { return name_; }
  DeviceType device_type() const override { return type_; }
  int priority() const override { return 5; }
  std::string description() const override { return {}; }
  std::optional<std::string> obstacle() const override {
    return "foveal was built without " + std::string(lacking_);
  }

 private:
  std::string_view name_;
  DeviceType type_;
  std::string_view lacking_;
};

}  // namespace

std::vector<BuiltInBackend> built_in_backends() {
  const BuiltInKernels kernels = built_in_kernels();
  std::vector<BuiltInBackend> list;
  list.push_back({reference::make_backend(), kernels.reference});
  list.push_back({cpu::make_backend(), kernels.cpu});
#if FOVEAL_HAS_CUDA
  list.push_back({gpu::make_backend("cuda", DeviceType::Cuda, cuda::make_driver()), kernels.gpu});
#else
  list.push_back({std::make_unique<LeftOut>("cuda", DeviceType::Cuda, "the CUDA toolkit"), {}});
#endif
#if FOVEAL_HAS_OPENCL
  list.push_back(
      {gpu::make_backend("opencl", DeviceType::OpenCl, opencl::make_driver()), kernels.gpu});
#else
  list.push_back({std::make_unique<LeftOut>("opencl", DeviceType::OpenCl, "OpenCL's headers"), {}});
#endif
  return list;
}

}  // namespace backend

void release_device_memory() {
#if FOVEAL_HAS_CUDA || FOVEAL_HAS_OPENCL
  gpu::release_cached_memory();
#endif
}

}  // namespace foveal
