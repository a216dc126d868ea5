#include "foveal/deform_conv.h"

#include "core/strides.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

TEST_F(HostOnly, DeformConvBuildsNoColumnsForAnImage) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  const Array x = Array::random({1, 32, 64, 64}, DType::Float32);
  const Array offset = Array::random({1, 18, 64, 64}, DType::Float32);
  const Array weight = Array::random({2, 32, 3, 3}, DType::Float32);
  const auto step = [&](const Context& context) {
    const Tensor out = deform_conv2d(context, x, offset, weight, {.padding = 1});
    deform_conv2d_backward(context, out, x, offset, weight, {.padding = 1});
  };
  // The columns would be 9 times the input.
  EXPECT_LE(peak_scratch(step, 1), 3 * bytes_of(x.view().shape, DType::Float32));
}

}  // namespace
}  // namespace foveal::testing
