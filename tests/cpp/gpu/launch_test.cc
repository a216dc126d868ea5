// A launch with a wrong argument must not compile. Each planted mistake changes one thing in a
// launch that is shown to compile.

#include <gtest/gtest.h>

#include "backends/gpu/cuda/compatibility.h"
#include "backends/gpu/executor.h"

namespace foveal::gpu {

#include "backends/gpu/nms/rank.cl"

void example(const element*, Axes, i64*, FlatAxes, const i32*, real*, i64, Flag, Scalar, Progress) {
}

namespace {

template <auto kFunction, class... Arguments>
concept Launches = requires(Executor exec, Arguments... arguments) {
  exec.launch(kKernel<kFunction>, Threads{1}, arguments...);
};

/// The arguments of `example`, each of which can be replaced.
template <class X = ConstView, class Out = View, class Rows = Array<i32>, class Sums = Array<real>,
          class Count = int, class IsSet = bool, class Scale = double, class State = Progress>
constexpr bool kTakes = Launches<example, X, Out, Rows, Sums, Count, IsSet, Scale, State>;

using Ints = Array<i32>;
using Reals = Array<real>;

static_assert(kTakes<>);
static_assert(kTakes<View, Tensor, Ints, Reals, size_t, bool, float>);

static_assert(!kTakes<Array<element>>, "an array for a view");
static_assert(!kTakes<ConstView, ConstView>, "a read-only view for an output");
static_assert(!kTakes<ConstView, View, Array<u32>>, "another element type");
static_assert(!kTakes<ConstView, View, Array<i64>>, "a wider element type");
static_assert(!kTakes<ConstView, View, ConstView>, "a view for an array");
static_assert(!kTakes<ConstView, View, i32*>, "a host pointer");
static_assert(!kTakes<ConstView, View, Ints, Array<float>>, "a fixed type for the variant's");
static_assert(!kTakes<ConstView, View, Reals, Ints>, "swapped arrays");
static_assert(!kTakes<ConstView, View, Ints, Reals, double>, "a float for an integer");
static_assert(!kTakes<ConstView, View, Ints, Reals, bool>, "a flag for an integer");
static_assert(!kTakes<ConstView, View, Ints, Reals, int, int>, "an integer for a flag");
static_assert(!kTakes<ConstView, View, Ints, Reals, int, bool, int>, "an integer for a float");
static_assert(!kTakes<ConstView, View, Ints, Reals, int, bool, double, Scalar>, "another struct");

// KERNEL key_by_image(const i32* rows, i64 count, const i64* offsets, i64 images, u64* keys)
static_assert(Launches<key_by_image, Ints, int, Array<i64>, int, Array<u64>>);
static_assert(!Launches<key_by_image, Ints, int, Array<i64>, Array<u64>>, "one is missing");
static_assert(!Launches<key_by_image, Ints, int, Array<i64>, int, Array<u64>, int>, "one too many");
static_assert(!Launches<key_by_score, Ints, int, Array<i64>, int, Array<u64>>, "another kernel");

TEST(Launch, KernelsHaveTheNamesOfTheirFunctions) {
  EXPECT_EQ(kKernel<example>.name, "example");
  EXPECT_EQ(kKernel<key_by_image>.name, "key_by_image");
}

#if FOVEAL_HAS_DEVICES
TEST(Launch, AViewOfAnotherTypeIsRefused) {
  float value = 0;
  const View view{&value, 0, DType::Float32, {1}, {1}, {}};
  const auto add = [&]<class T>(const Argument<ViewParameter<T, Axes>>& argument, DType variant) {
    Launch launch{{"example", variant}};
    argument.add_to(launch);
    return launch.count;
  };
  const Argument<ViewParameter<const element, Axes>> of_variant(view);
  EXPECT_EQ(add(of_variant, DType::Float32), 2U);
  EXPECT_THROW(add(of_variant, DType::Float16), Error);
  EXPECT_THROW(add(Argument<ViewParameter<i64, Axes>>(view), DType::Float32), Error);
  EXPECT_EQ(add(Argument<ViewParameter<void, Axes>>(view), DType::Float16), 2U);
}

TEST(Launch, AVariantThatIsNotListedIsRefused) {
  const int first = 0;
  const int second = 0;
  const KernelEntry entries[] = {{{"a", DType::Float32}, &first},
                                 {{"a", DType::Float64}, &second},
                                 {{"ab", DType::Float16}, &first}};
  EXPECT_EQ(find_code(entries, {"a", DType::Float64}), &second);
  EXPECT_THROW(find_code(entries, {"a", DType::Float16}), Error);
  EXPECT_THROW(find_code(entries, {"a", DType::Float64, 1}), Error);
  EXPECT_THROW(find_code(entries, {"b", DType::Float32}), Error);
}
#endif

TEST(CudaCompatibility, MachineCodeRunsOnLaterMinorVersionsAndPtxNeedsTheToolkitsDriver) {
  const cuda::Build build{{75, 86, 90}, {75}, 12080};
  for (const int architecture : {75, 86, 89, 90}) {
    EXPECT_EQ(cuda::missing_code(build, architecture, 12020), std::nullopt);
  }
  for (const int architecture : {80, 100}) {
    EXPECT_EQ(cuda::missing_code(build, architecture, 12080), std::nullopt);
    EXPECT_EQ(cuda::missing_code(build, architecture, 12020),
              "this build of foveal has only PTX for it, which needs a driver for CUDA 12.8, and "
              "this one is for CUDA 12.2");
  }
  EXPECT_NE(cuda::missing_code(build, 70, 13000), std::nullopt);
  EXPECT_NE(cuda::missing_code({{90}, {}, 12080}, 100, 13000), std::nullopt);
}

}  // namespace
}  // namespace foveal::gpu
