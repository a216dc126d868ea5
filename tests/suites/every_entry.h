#pragma once

#include <algorithm>

#include "support/catalogue.h"
#include "support/checks.h"

namespace foveal::testing {

/// The fixture of a suite that runs once per operator.
class EveryEntry : public ::testing::TestWithParam<size_t> {
 protected:
  static const Entry& entry() { return catalogue()[GetParam()]; }

  /// Visits each variant of the operator's cases that have a role, on the host.
  static void for_each_call(Role role, const std::function<void(const TestCall&, Variant)>& visit) {
    for (const Case& test : entry().cases) {
      for (size_t i = 0; test.role == role && i < test.variants.size(); ++i) {
        Inputs inputs(test.variants[i], i, Device{});
        SCOPED_TRACE(text(test.name, ", ", inputs.dtype, ", ", name_of(inputs.placement)));
        visit(test.make(inputs), test.variants[i]);
      }
    }
  }
};

inline auto every_entry() { return ::testing::Range(size_t{0}, catalogue().size()); }

inline std::string entry_name(const ::testing::TestParamInfo<size_t>& info) {
  std::string name = catalogue()[info.param].name;
  std::replace(name.begin(), name.end(), '.', '_');
  return name;
}

}  // namespace foveal::testing
