#include "backends/reference/backend.h"

namespace foveal::reference {
namespace {

class ReferenceBackend final : public backend::Backend {
 public:
  std::string_view name() const override { return "reference"; }
  DeviceType device_type() const override { return DeviceType::Cpu; }
  int priority() const override { return 0; }
  std::string description() const override { return "plain loops"; }
};

}  // namespace

std::unique_ptr<backend::Backend> make_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace foveal::reference
