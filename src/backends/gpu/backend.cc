#include "backends/gpu/backend.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "backends/gpu/faults.h"
#include "backends/gpu/memory.h"
#include "core/registry.h"
#include "core/text.h"

namespace foveal::gpu {
namespace {

/// How many forks lie between this process and the one that loaded foveal, plus one. Each call
/// needs to know, and getpid() would be a system call.
std::atomic<int> generation{1};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { ++generation; });

class DeviceBackend final : public backend::Backend {
 public:
  DeviceBackend(std::string_view name, DeviceType type, std::unique_ptr<Driver> driver)
      : name_(name), type_(type), driver_(std::move(driver)), memory_(*driver_) {}

  std::string_view name() const override { return name_; }
  DeviceType device_type() const override { return type_; }
  // Arrays choose the device, so this only keeps `cpu` at the head of the list of backends.
  int priority() const override { return 5; }
  std::string description() const override { return driver_->description(); }
  CachedMemory* memory() const override { return &memory_; }
  Driver& driver() const { return *driver_; }

  std::optional<std::string> obstacle() const override {
    if (first_user_ == 0) first_user_ = generation.load();
    if (is_forked()) {
      return "its driver was started before this process was forked, and does not survive that";
    }
    std::call_once(probed_, [&] { unavailable_reason_ = driver_->unavailable_reason(); });
    return unavailable_reason_;
  }

  bool is_forked() const { return first_user_ != 0 && first_user_ != generation; }

 private:
  std::string_view name_;
  DeviceType type_;
  std::unique_ptr<Driver> driver_;
  mutable CachedMemory memory_;
  mutable std::atomic<int> first_user_{0};  // The generation that started the driver.
  mutable std::once_flag probed_;
  mutable std::optional<std::string> unavailable_reason_;
};

/// Set while the registry is first made, which then owns the backend until the process ends.
const DeviceBackend*& backend_of(DeviceType type) {
  static std::array<const DeviceBackend*, 2> backends{};
  return backends[type == DeviceType::Cuda ? 0 : 1];
}

}  // namespace

std::unique_ptr<backend::Backend> make_backend(std::string_view name, DeviceType type,
                                               std::unique_ptr<Driver> driver) {
  auto made = std::make_unique<DeviceBackend>(name, type, std::move(driver));
  backend_of(type) = made.get();
  return made;
}

const void* find_code(std::span<const KernelEntry> entries, KernelName kernel) {
  const auto name_of = [](const KernelEntry& entry) { return entry.kernel.name; };
  for (auto entry = std::ranges::lower_bound(entries, kernel.name, {}, name_of);
       entry != entries.end() && name_of(*entry) == kernel.name; ++entry) {
    if (entry->kernel == kernel) return entry->code;
  }
  throw Error(ErrorKind::Device, text("no kernel ", kernel.name, " for ", kernel.variant));
}

bool is_built_in(DeviceType type) {
  return (type == DeviceType::Cuda || type == DeviceType::OpenCl) && backend_of(type) != nullptr;
}

Driver& driver_of(DeviceType type) { return backend_of(type)->driver(); }

void synchronize(const Context& context, Device device) {
  Driver& driver = driver_of(device.type);
  const Stream stream{device.index, context.stream};
  driver.synchronize(stream);
  throw_faults(driver, stream);
}

void release_cached_memory() {
  backend::Registry::instance();
  for (const DeviceType type : {DeviceType::Cuda, DeviceType::OpenCl}) {
    const DeviceBackend* backend = backend_of(type);
    if (backend != nullptr && !backend->is_forked()) backend->memory()->trim(0);
  }
}

}  // namespace foveal::gpu
