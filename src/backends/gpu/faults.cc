#include "backends/gpu/faults.h"

#include <atomic>
#include <mutex>
#include <string>

#include "core/text.h"

namespace foveal::gpu {
namespace {

struct DeferredCheck {
  std::string operator_name;
  std::string rule;
  std::string item;
};

/// Only grows, so that the entries below `count` are read without the lock.
struct DeferredChecks {
  std::array<DeferredCheck, kNoFaults.size()> list;
  std::atomic<size_t> count{0};
  std::mutex mutex;
};

DeferredChecks& deferred_checks() {
  static auto* const checks = new DeferredChecks;  // Other threads may outlive the statics.
  return *checks;
}

}  // namespace

int64_t fault_slot(std::string_view operator_name, std::string_view rule, std::string_view item) {
  DeferredChecks& checks = deferred_checks();
  size_t slot = 0;
  const auto find = [&] {
    for (; slot < checks.count; ++slot) {
      const DeferredCheck& check = checks.list[slot];
      if (check.operator_name == operator_name && check.rule == rule) return true;
    }
    return false;
  };
  if (!find()) {
    const std::lock_guard lock(checks.mutex);
    if (!find()) {
      if (slot == checks.list.size()) throw Error(ErrorKind::Device, "too many deferred checks");
      checks.list[slot] = {std::string(operator_name), std::string(rule), std::string(item)};
      ++checks.count;
    }
  }
  return static_cast<int64_t>(slot);
}

void throw_faults(Driver& driver, Stream stream) {
  const DeferredChecks& checks = deferred_checks();
  if (checks.count == 0) return;
  const FaultWords words = driver.take_faults(stream);
  std::string message;
  for (size_t slot = 0; slot < checks.count; ++slot) {
    if (words[slot] == kNoFault) continue;
    const auto& [operator_name, rule, item] = checks.list[slot];
    message += text(message.empty() ? "" : "; ", "in an earlier call of ", operator_name, ", ",
                    rule, " (", item, " ", words[slot], ")");
  }
  if (!message.empty()) throw Error(ErrorKind::InvalidValue, message);
}

}  // namespace foveal::gpu
