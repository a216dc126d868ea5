#include "backends/cpu/targets.h"

#include <strings.h>

#include <cstdlib>

#include "foveal/error.h"

#define HWY_TARGET_INCLUDE "backends/cpu/targets.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

namespace foveal::cpu::HWY_NAMESPACE {

int64_t target() { return HWY_TARGET; }

}  // namespace foveal::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace foveal::cpu {
namespace {

HWY_EXPORT(target);

const std::vector<int64_t>& machine_targets() {
  // Never destroyed: a detached thread may call while the process exits.
  static const auto* const targets = new std::vector(hwy::SupportedAndGeneratedTargets());
  return *targets;
}

/// Highway calls AVX-512 "AVX3".
std::string name_of_target(int64_t bit) {
  return bit == HWY_AVX3 ? "AVX512" : hwy::TargetName(bit);
}

}  // namespace

std::vector<std::string> available_targets() {
  std::vector<std::string> names;
  for (const int64_t bit : machine_targets()) names.push_back(name_of_target(bit));
  return names;
}

std::string current_target() { return name_of_target(HWY_DYNAMIC_DISPATCH(target)()); }

void use_target(const std::string& name) {
  int64_t better = 0;
  for (const int64_t bit : machine_targets()) {
    // Better targets have lower bits.
    if (strcasecmp(name_of_target(bit).c_str(), name.c_str()) == 0) better = bit - 1;
  }
  hwy::DisableTargets(better);
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
}

void use_target_from_environment() {
  const char* name = std::getenv("FOVEAL_SIMD");
  if (name == nullptr || *name == '\0') return;
  std::string names;
  for (const std::string& target : available_targets()) {
    if (strcasecmp(target.c_str(), name) == 0) return use_target(target);
    names += (names.empty() ? "" : ", ") + target;
  }
  throw Error(ErrorKind::InvalidValue,
              "FOVEAL_SIMD must be one of " + names + " on this CPU, got '" + name + "'");
}

}  // namespace foveal::cpu
#endif
