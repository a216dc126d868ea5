#pragma once

#include <atomic>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "foveal/backend/registry.h"

namespace foveal::backend {

/// Every backend and a table of kernels per operator. A registry is immutable: adding a backend
/// publishes a new one, so calls take no lock and `fork` finds none held.
class Registry {
 public:
  static const Registry& instance();
  static void add(std::unique_ptr<Backend> backend, const KernelSet& kernels);

  /// By descending priority.
  const std::vector<std::shared_ptr<const Backend>>& backends() const { return backends_; }

  DeviceMemory& memory_of(Device device) const;

  /// The best kernel for a call, or the forced backend's. Throws if there is none.
  template <class Operator>
  const Kernel<Operator>& select(const Context& context, const Operator& call) const {
    const ConstView& subject = call.subject();
    for (const Row& row : table(Operator::kName)) {
      const auto& kernel = *static_cast<const Kernel<Operator>*>(row.kernel.get());
      if (may_run(*row.backend, context, subject.device) && kernel.dtypes.contains(subject.dtype) &&
          (kernel.supports == nullptr || kernel.supports(call))) {
        return kernel;
      }
    }
    throw_no_kernel(context, Operator::kName, subject);
  }

  /// Throws unless the forced backend, or else any, can run on the device.
  void require_backend(const Context& context, Device device) const;

 private:
  struct Row {
    const Backend* backend;
    std::shared_ptr<const void> kernel;
  };

  static std::atomic<const Registry*>& current();
  static bool may_run(const Backend& backend, const Context& context, Device device);

  void insert(const std::shared_ptr<const Backend>& backend, const KernelSet& kernels);
  const std::vector<Row>& table(std::string_view operator_name) const;
  [[noreturn]] void throw_no_kernel(const Context& context, std::string_view operator_name,
                                    const ConstView& subject) const;

  std::vector<std::shared_ptr<const Backend>> backends_;
  std::unordered_map<std::string_view, std::vector<Row>> tables_;
  const Registry* previous_ = nullptr;  // Kept alive, because calls may still be reading it.
};

struct BuiltInBackend {
  std::unique_ptr<Backend> backend;
  KernelSet kernels;
};

/// Defined in backends/built_in.cc.
std::vector<BuiltInBackend> built_in_backends();

}  // namespace foveal::backend
