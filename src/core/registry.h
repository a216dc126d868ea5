#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string_view>
#include <vector>

#include "foveal/backend/registry.h"

namespace foveal::backend {

/// Every backend and a table of kernels per operator. A registry is immutable: adding a backend
/// publishes a new one, so calls take no lock and `fork` finds none held.
class Registry {
 public:
  static const Registry& instance();

  /// By descending priority.
  const std::vector<std::shared_ptr<const Backend>>& backends() const { return backends_; }

  DeviceMemory& memory_of(Device device) const;

  /// The best kernel for a call, or the forced backend's. Throws if there is none.
  template <class Operator>
  const Kernel<Operator>& select(const Context& context, const Operator& call) const {
    const ConstView& subject = call.subject();
    constexpr size_t kBucket = bucket_of(Operator::kName);
    for (const Row& row : buckets_[kBucket]) {
      if (row.operator_name != Operator::kName) continue;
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
  friend void register_backend(std::unique_ptr<Backend> backend, const KernelSet& kernels);

  struct Row {
    std::string_view operator_name;
    const Backend* backend;
    std::shared_ptr<const void> kernel;
  };

  /// Several times the number of kernels' names, so that few share a bucket.
  static constexpr size_t kBuckets = 251;

  /// A hash that calls work out at compile time: std::hash took a twentieth of a tiny call.
  static constexpr size_t bucket_of(std::string_view name) {
    size_t hash = 0;
    for (const char letter : name) hash = 31 * hash + static_cast<size_t>(letter);
    return hash % kBuckets;
  }

  static std::atomic<const Registry*>& current();
  static bool may_run(const Backend& backend, const Context& context, Device device);

  void insert(const std::shared_ptr<const Backend>& backend, const KernelSet& kernels);
  [[noreturn]] void throw_no_kernel(const Context& context, std::string_view operator_name,
                                    const ConstView& subject) const;

  std::vector<std::shared_ptr<const Backend>> backends_;
  std::array<std::vector<Row>, kBuckets> buckets_;  // Each by descending priority.
  const Registry* previous_ = nullptr;  // Kept alive, because calls may still be reading it.
};

struct BuiltInBackend {
  std::unique_ptr<Backend> backend;
  KernelSet kernels;
};

/// Defined in backends/built_in.cc.
std::vector<BuiltInBackend> built_in_backends();

}  // namespace foveal::backend
