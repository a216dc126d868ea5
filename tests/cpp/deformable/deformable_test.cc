#include "core/strides.h"
#include "foveal/deformable_attention.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

TEST_F(HostOnly, DeformableAttentionTakesNoMoreScratchThanItsValues) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  for (const DType dtype : kFloats) {
    const Array value = Array::random({1, 80, 4, 32}, dtype);
    const Array shapes = Array::of({2, 2}, {8, 8, 4, 4}, DType::Int32);
    const Array locations = Array::random({1, 300, 4, 2, 4, 2}, dtype, Placement::Dense, 2, 0, 1);
    const Array weights = Array::random({1, 300, 4, 2, 4}, dtype);
    const auto step = [&](const Context& context) {
      const Tensor out = deformable_attention(context, value, shapes, locations, weights);
      deformable_attention_backward(context, out, value, shapes, locations, weights);
    };
    EXPECT_LE(peak_scratch(step, 8), bytes_of(value.view().shape, dtype)) << name_of(dtype);
  }
}

}  // namespace
}  // namespace foveal::testing
