#include "core/strides.h"
#include "foveal/deformable_attention.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

/// An encoder's arrays: so many samples for each pixel that the values are packed.
struct Attention {
  Attention(int64_t images, int64_t heads, DType dtype)
      : value(Array::random({images, 80, heads, 32}, dtype)),
        locations(Array::random({images, 60, heads, 2, 4, 2}, dtype, Placement::Dense, 2, 0, 1)),
        weights(Array::random({images, 60, heads, 2, 4}, dtype)) {}

  DeformableAttentionGradients<Tensor> step(const Context& context) const {
    const Tensor out = deformable_attention(context, value, shapes, locations, weights);
    return deformable_attention_backward(context, out, value, shapes, locations, weights);
  }

  Array value;
  Array locations;
  Array weights;
  Array shapes = Array::of({2, 2}, {8, 8, 4, 4}, DType::Int32);
};

constexpr std::pair<int64_t, int64_t> kImagesAndHeads[]{{1, 1}, {1, 3}, {3, 2}};

TEST_F(HostOnly, DeformableAttentionTakesNoMoreScratchThanItsValues) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  for (const DType dtype : kFloats) {
    for (const auto& [images, heads] : kImagesAndHeads) {
      const Attention call(images, heads, dtype);
      EXPECT_LE(peak_scratch([&](const Context& context) { call.step(context); }, 8),
                bytes_of(call.value.view().shape, dtype))
          << name_of(dtype) << ", " << images << " x " << heads;
    }
  }
}

TEST_F(HostOnly, DeformableAttentionGradientsAreTheSameHoweverThreadsShareAPlane) {
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    for (const auto& [images, heads] : kImagesAndHeads) {
      const Attention call(images, heads, dtype);
      const auto gradients = [&](int threads) {
        EagerExecutor executor(threads);
        const auto grads = call.step({.executor = &executor});
        return std::array{values_of(grads.value), values_of(grads.locations),
                          values_of(grads.weights)};
      };
      const auto serial = gradients(1);
      for (const int threads : {2, 5, 13}) {
        EXPECT_TRUE(gradients(threads) == serial) << threads << ", " << images << " x " << heads;
      }
    }
  }
}

}  // namespace
}  // namespace foveal::testing
