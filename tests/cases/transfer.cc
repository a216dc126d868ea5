#include "support/catalogue.h"

namespace foveal::testing {
namespace {

const Register kTo({"to"}, [](Entry& entry) {
  const auto copy = [](const ConstView& source, Device device) {
    return call_of<0>([=](const Context& c) { return to(c, source, device); });
  };
  entry.fuzz = [=](Arguments& make) {
    const View source = make.array(make.broadcast(make.image_shape()), make.any_type());
    return copy(source, {make.rarely() ? DeviceType::Extension : DeviceType::Cpu});
  };
  entry.typical([=](Inputs& make) { return copy(make.random({600, 4}, 4, 60), Device{}); });
});

}  // namespace
}  // namespace foveal::testing
