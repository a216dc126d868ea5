#include "backends/cpu/backend.h"

#ifdef FOVEAL_HAS_HIGHWAY
#include "backends/cpu/targets.h"
#endif

namespace foveal::cpu {
namespace {

class CpuBackend final : public backend::Backend {
 public:
  std::string_view name() const override { return "cpu"; }
  DeviceType device_type() const override { return DeviceType::Cpu; }
  int priority() const override { return 10; }

#ifdef FOVEAL_HAS_HIGHWAY
  std::string description() const override { return current_target(); }
#else
  std::string description() const override { return {}; }
  std::optional<std::string> obstacle() const override {
    return "foveal was built without Highway";
  }
#endif
};

}  // namespace

std::unique_ptr<backend::Backend> make_backend() {
#ifdef FOVEAL_HAS_HIGHWAY
  use_target_from_environment();
#endif
  return std::make_unique<CpuBackend>();
}

}  // namespace foveal::cpu
