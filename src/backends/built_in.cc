// The one list of built-in backends.

#include "backends/cpu/targets.h"
#include "backends/gpu/backend.h"
#include "backends/kernels.h"
#include "core/event.h"
#include "core/registry.h"
#include "core/text.h"
#include "foveal/runtime.h"

namespace foveal {
namespace backend {
namespace {

/// A backend with no state of its own: one on the host, or one that was left out of the build.
class PlainBackend final : public Backend {
 public:
  PlainBackend(std::string_view name, DeviceType type, int priority, std::string (*describe)(),
               std::string_view built_without = {})
      : name_(name),
        type_(type),
        priority_(priority),
        describe_(describe),
        built_without_(built_without) {}

  std::string_view name() const override { return name_; }
  DeviceType device_type() const override { return type_; }
  int priority() const override { return priority_; }
  std::string description() const override { return describe_ != nullptr ? describe_() : ""; }
  std::optional<std::string> obstacle() const override {
    if (built_without_.empty()) return std::nullopt;
    return "foveal was built without " + std::string(built_without_);
  }

 private:
  std::string_view name_;
  DeviceType type_;
  int priority_;
  std::string (*describe_)();
  std::string_view built_without_;
};

}  // namespace

std::vector<BuiltInBackend> built_in_backends() {
  using enum DeviceType;
  const auto plain = [](auto... arguments) { return std::make_unique<PlainBackend>(arguments...); };
  const BuiltInKernels kernels = built_in_kernels();
  std::vector<BuiltInBackend> list;
  list.push_back(
      {plain("reference", Cpu, 0, [] { return std::string("plain loops"); }), kernels.reference});
#ifdef FOVEAL_HAS_HIGHWAY
  cpu::use_target_from_environment();
  list.push_back({plain("cpu", Cpu, 10, cpu::current_target), kernels.cpu});
#else
  list.push_back({plain("cpu", Cpu, 10, nullptr, "Highway"), {}});
#endif
#if FOVEAL_HAS_CUDA
  list.push_back({gpu::make_backend("cuda", Cuda, cuda::make_driver()), kernels.gpu});
#else
  list.push_back({plain("cuda", Cuda, 5, nullptr, "the CUDA toolkit"), {}});
#endif
#if FOVEAL_HAS_OPENCL
  list.push_back({gpu::make_backend("opencl", OpenCl, opencl::make_driver()), kernels.gpu});
#else
  list.push_back({plain("opencl", OpenCl, 5, nullptr, "OpenCL's headers"), {}});
#endif
  return list;
}

}  // namespace backend

void synchronize(const Context& context, Device device) {
  if (device.is_host()) return;
  backend::Registry::instance().require_backend(context, device);
#if FOVEAL_HAS_CUDA || FOVEAL_HAS_OPENCL
  if (gpu::is_built_in(device.type)) return gpu::synchronize(context, device);
#endif
  throw Error(ErrorKind::Unsupported, text("synchronize: ", device, " is not a built-in device"));
}

std::shared_ptr<const Event> record_event([[maybe_unused]] Device device,
                                          [[maybe_unused]] void* stream) {
#if FOVEAL_HAS_CUDA || FOVEAL_HAS_OPENCL
  if (gpu::is_built_in(device.type)) {
    backend::Registry::instance().require_backend({}, device);
    return gpu::driver_of(device.type).record({device.index, stream});
  }
#endif
  return nullptr;
}

void release_device_memory() {
#if FOVEAL_HAS_CUDA || FOVEAL_HAS_OPENCL
  gpu::release_cached_memory();
#endif
}

}  // namespace foveal
