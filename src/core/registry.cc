#include "core/registry.h"

#include <pthread.h>

#include <algorithm>

#include "core/parallel.h"
#include "core/text.h"
#include "foveal/runtime.h"

namespace foveal {
namespace backend {
namespace {

/// A fork waits for a thread that is building the first registry, or the child would wait forever.
void await_registry() {
  try {
    Registry::instance();
  } catch (const std::exception&) {
    // The next operator call fails the same way, and reports it to its caller.
  }
}

[[maybe_unused]] const int fork_handler = pthread_atfork(await_registry, nullptr, nullptr);

[[noreturn]] void throw_no_backend(const std::vector<std::shared_ptr<const Backend>>& backends,
                                   Device device) {
  std::string message = text("no backend is available for arrays on ", device);
  for (const auto& backend : backends) {
    if (backend->device_type() != device.type) continue;
    if (const auto obstacle = backend->obstacle()) message += ": " + *obstacle;
  }
  throw Error(ErrorKind::Unsupported, message);
}

}  // namespace

std::atomic<const Registry*>& Registry::current() {
  static std::atomic<const Registry*> registry = [] {
    threads_from_environment();  // Rejects a bad value before any kernel starts to write.
    auto initial = std::make_unique<Registry>();
    for (BuiltInBackend& entry : built_in_backends()) {
      initial->insert(std::move(entry.backend), entry.kernels);
    }
    return initial.release();
  }();
  return registry;
}

const Registry& Registry::instance() { return *current().load(); }

void register_backend(std::unique_ptr<Backend> backend, const KernelSet& kernels) {
  if (backend == nullptr || backend->name().empty()) {
    throw Error(ErrorKind::InvalidValue, "register_backend: backend must exist and have a name");
  }
  const std::shared_ptr<const Backend> shared = std::move(backend);
  for (const Registry* old = Registry::current().load();;) {
    auto next = std::make_unique<Registry>(*old);
    next->previous_ = old;
    next->insert(shared, kernels);
    if (Registry::current().compare_exchange_strong(old, next.get())) {
      [[maybe_unused]] const Registry* published = next.release();
      return;
    }
  }
}

void Registry::insert(const std::shared_ptr<const Backend>& backend, const KernelSet& kernels) {
  for (const auto& other : backends_) {
    if (other->name() != backend->name()) continue;
    throw Error(ErrorKind::InvalidValue,
                text("register_backend: there is already a backend named '", other->name(), "'"));
  }
  const auto has_lower_priority = [&](const auto& other) {
    return other->priority() < backend->priority();
  };
  backends_.insert(std::find_if(backends_.begin(), backends_.end(), has_lower_priority), backend);
  for (const KernelSet::Entry& entry : kernels.entries_) {
    std::vector<Row>& rows = buckets_[bucket_of(entry.operator_name)];
    const auto position = std::find_if(
        rows.begin(), rows.end(), [&](const Row& row) { return has_lower_priority(row.backend); });
    rows.insert(position, {entry.operator_name, backend.get(), entry.kernel});
  }
}

bool Registry::may_run(const Backend& backend, const Context& context, Device device) {
  return backend.device_type() == device.type &&
         (context.backend.empty() || context.backend == backend.name()) && !backend.obstacle();
}

DeviceMemory& Registry::memory_of(Device device) const {
  for (const auto& backend : backends_) {
    if (may_run(*backend, {}, device) && backend->memory() != nullptr) return *backend->memory();
  }
  throw_no_backend(backends_, device);
}

void Registry::require_backend(const Context& context, Device device) const {
  for (const auto& backend : backends_) {
    if (may_run(*backend, context, device)) return;
  }
  if (context.backend.empty()) {
    throw_no_backend(backends_, device);
  }
  std::string names;
  for (const auto& backend : backends_) {
    names += text(names.empty() ? "'" : ", '", backend->name(), "'");
    if (backend->name() != context.backend) continue;
    if (const auto obstacle = backend->obstacle()) {
      throw Error(ErrorKind::Unsupported,
                  text("backend '", context.backend, "' is not available: ", *obstacle));
    }
    throw Error(ErrorKind::InvalidValue,
                text("backend '", context.backend, "' does not take arrays on ", device));
  }
  throw Error(ErrorKind::InvalidValue,
              text("backend must be one of ", names, ", got '", context.backend, "'"));
}

void Registry::throw_no_kernel(const Context& context, std::string_view operator_name,
                               const ConstView& subject) const {
  require_backend(context, subject.device);
  const std::string who = context.backend.empty() ? "no backend has a "
                                                  : text("backend '", context.backend, "' has no ");
  throw Error(ErrorKind::Unsupported, text(who, operator_name, " kernel for this call, with ",
                                           subject.dtype, " on ", subject.device));
}

}  // namespace backend

std::vector<BackendInfo> describe_backends() {
  std::vector<BackendInfo> result;
  for (const auto& entry : backend::Registry::instance().backends()) {
    const auto obstacle = entry->obstacle();
    result.push_back({std::string(entry->name()), entry->device_type(), !obstacle,
                      obstacle ? *obstacle : entry->description()});
  }
  return result;
}

std::vector<std::string> backends() {
  std::vector<std::string> names;
  for (const BackendInfo& info : describe_backends()) {
    if (info.available) names.push_back(info.name);
  }
  return names;
}

}  // namespace foveal
