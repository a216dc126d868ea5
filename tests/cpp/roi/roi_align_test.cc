#include "foveal/roi_align.h"

#include <numeric>

#include "cases/roi.h"
#include "core/strides.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

Array boxes_of(const RoiCase& test, DType dtype = DType::Float32) {
  return Array::of({test.boxes, 5}, test.rois(), dtype);
}

TEST(RoiAlign, LayoutsOfInputAndResultMayDiffer) {
  const RoiCase& test = kRoiCases[3];
  const Array boxes = boxes_of(test);
  for (const Layout layout : {Layout::Contiguous, Layout::ChannelsLast}) {
    const Placement other =
        layout == Layout::Contiguous ? Placement::ChannelsLast : Placement::Dense;
    const Array x = Array::random(test.map, DType::Float32, other, 2);
    const Array grad = Array::random(test.pooled(), DType::Float32, other, 3);
    RoiAlignOptions options = test.options;
    EXPECT_FALSE(roi_align({}, x, boxes, options).view().is_dense(layout));
    EXPECT_FALSE(roi_align_backward({}, grad, boxes, test.map, options).view().is_dense(layout));
    options.layout = layout;
    EXPECT_TRUE(roi_align({}, x, boxes, options).view().is_dense(layout));
    EXPECT_TRUE(roi_align_backward({}, grad, boxes, test.map, options).view().is_dense(layout));
  }
}

BACKEND_TEST(RoiAlign, BackwardIsTheAdjointOfForward) {
  for (const RoiCase& test : kRoiCases) {
    SCOPED_TRACE(test.name);
    const Array x = Array::random(test.map, DType::Float64, Placement::Dense, 2);
    const Array grad = Array::random(test.pooled(), DType::Float64, Placement::Dense, 3);
    const Array boxes = boxes_of(test, DType::Float64);
    EXPECT_NEAR(dot(roi_align(context, x, boxes, test.options), grad),
                dot(x, roi_align_backward(context, grad, boxes, test.map, test.options)), 1e-11);
  }
}

Array counting_map() {
  return Array::of({1, 1, 4, 4}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
}

void expect_pooled(const Context& context, const Values& box, const RoiAlignOptions& options,
                   double pooled, const Values& gradient = {}) {
  const Array boxes = Array::of({1, 5}, box);
  EXPECT_FLOAT_EQ(values_of(roi_align(context, counting_map(), boxes, options))[0], pooled);
  if (gradient.empty()) return;
  const Array grad = Array::of({1, 1, 1, 1}, {16});
  const Tensor dx = roi_align_backward(context, grad, boxes, {1, 1, 4, 4}, options);
  EXPECT_TRUE(is_close(dx, gradient, 1e-6));
}

BACKEND_TEST(RoiAlign, GivesTheWorkedExamples) {
  for (const int64_t ratio : {0, 2}) {
    expect_pooled(context, {0, 1, 1, 3, 3}, {1, 1, ratio}, 7.5,
                  {0, 0, 0, 0, 0, 4, 4, 0, 0, 4, 4, 0, 0, 0, 0, 0});
    expect_pooled(context, {0, 1, 1, 3, 3}, {1, 1, ratio, false}, 10,
                  {0, 0, 0, 0, 0, 1, 2, 1, 0, 2, 4, 2, 0, 1, 2, 1});
  }
  expect_pooled(context, {0, 1.5, 1.5, 2, 2}, {1}, 6.25,
                {0, 0, 0, 0, 0, 9, 3, 0, 0, 3, 1, 0, 0, 0, 0, 0});
  expect_pooled(context, {0, 3, 3, 6, 6}, {1}, 60.0 / 9);
}

BACKEND_TEST(RoiAlign, InvertedBoxIsZeroOrMirrored) {
  expect_pooled(context, {0, 3, 1, 1, 3}, {1}, 0, Values(16, 0));
  expect_pooled(context, {0, 2, 2, 2, 2}, {1}, 0, Values(16, 0));
  const Tensor out =
      roi_align(context, counting_map(), Array::of({1, 5}, {0, 3, 3, 1, 1}), {2, 1, 1});
  EXPECT_VALUES(out, {10, 9, 6, 5});
}

BACKEND_TEST(RoiAlign, HugeBoxesCostNoMoreThanTheMap) {
  expect_pooled(context, {0, 0, 0, 65536, 65536}, {1}, 225 * 0x1p-32);
  expect_pooled(context, {0, -65536, -65536, 65536, 65536}, {1}, 270 * 0x1p-34);
  expect_pooled(context, {0, 0, 0, 3e38, 3e38}, {1, 1, 2}, 0);
  for (const double far : {1e12, 1e30, 3e38}) {
    const Array boxes = Array::of({2, 5}, {0, -far, -far, far, far, 0, 0, 0, far, far});
    EXPECT_TRUE(is_close(roi_align(context, counting_map(), boxes, {3}), Values(18, 0), 1e-12));
  }
  const Tensor dx = roi_align_backward(context, Array::of({1, 1, 1, 1}, {1e12}),
                                       Array::of({1, 5}, {0, 0, 0, 1e6, 1e6}), {1, 1, 4, 4}, {});
  EXPECT_TRUE(is_close(dx, {1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1, 2, 2, 2, 2, 4}, 1e-5));
}

BACKEND_TEST(RoiAlign, NarrowFeaturesKeepWideGeometry) {
  Values stripes(8192);
  for (size_t i = 0; i < stripes.size(); ++i) stripes[i] = static_cast<double>(i % 2);
  for (const DType dtype : kFloats) {
    const Tensor out = roi_align(context, Array::of({1, 1, 2, 4096}, stripes, dtype),
                                 Array::of({1, 5}, {0, 3001, 0, 3002, 1}), {1, 1, 1});
    EXPECT_VALUES(out, {1});
  }
}

BACKEND_TEST(RoiAlign, UntouchedPixelsHaveNoEffect) {
  Values values(18, kNan);
  values[4] = kInf;
  values[13] = 5;
  // The first box samples the centre pixel exactly, and the second lies outside.
  const Array boxes = Array::of({2, 5}, {0, 1, 1, 2, 2, 0, -9, -9, -5, -5});
  for (const Placement placement : {Placement::Dense, Placement::ChannelsLast}) {
    const Array x = Array::of({1, 2, 3, 3}, values, DType::Float32, placement);
    EXPECT_VALUES(roi_align(context, x, boxes, {1, 1, 1}), {kInf, 5, 0, 0});
  }
}

TEST(RoiAlign, GradientsAddUpInOneOrder) {
  const Array boxes = Array::of({3, 5}, {0, 1, 1, 2, 2, 0, 1, 1, 2, 2, 0, 1, 1, 2, 2});
  const Array grad = Array::of({3, 1, 1, 1}, {1e8, 1, -1e8});
  // The reference's float64 keeps the 1 and float32 does not, so only the bits are compared.
  on_every_backend([&](Context context) {
    const auto run = [&] {
      return bytes_in(roi_align_backward(context, grad, boxes, {1, 1, 4, 4}, {1, 1, 1}));
    };
    const auto first = run();
    for (const int threads : {1, 2, 5}) {
      EagerExecutor executor(threads);
      context.executor = &executor;
      EXPECT_TRUE(run() == first);
    }
  });
}

BACKEND_TEST(RoiAlign, CountsOffsetsAndIndicesAgree) {
  const Array x = Array::random({3, 2, 6, 6});
  const Array indexed = Array::of({3, 5}, {0, 1, 1, 4, 4, 2, 0, 1, 5, 3, 2, 2, 2, 6, 6});
  const ConstView corners = indexed.view().sliced(1, 1, 5);
  const auto expected = bytes_in(roi_align(context, x, indexed, {2}));
  for (const DType dtype : {DType::Int32, DType::Int64}) {
    const Array counts = Array::of({3}, {1, 0, 2}, dtype);
    const Array offsets = Array::of({4}, {0, 1, 1, 3}, dtype, Placement::Strided);
    EXPECT_TRUE(bytes_in(roi_align(context, x, RaggedView::from_lengths(corners, counts), {2})) ==
                expected);
    EXPECT_TRUE(bytes_in(roi_align(context, x, {corners, offsets}, {2})) == expected);
  }
}

TEST(RoiAlign, BadBoxesAreRefusedOrWithoutChecksGiveZeros) {
  const std::vector<std::pair<Values, std::string>> faults{
      {{0, 1, 1, kNan, 3}, "finite, got nan"}, {{0, -kInf, 1, kInf, 3}, "finite, got -inf"},
      {{1, 1, 1, 3, 3}, "below 1, got 1"},     {{0.75, 1, 1, 3, 3}, "got 0.75"},
      {{1e8, 1, 1, 3, 3}, "got 100000000"},    {{-1, 1, 1, 3, 3}, "got -1"},
      {{kNan, 1, 1, 3, 3}, "image index"}};
  for (const auto& fault : faults) {
    Values rows{0, 1, 1, 3, 3};
    rows.insert(rows.end(), fault.first.begin(), fault.first.end());
    const Array boxes = Array::of({2, 5}, rows);
    on_every_backend([&](Context context) {
      const Array out = Array::of({2, 1, 1, 1}, {-7, -7});
      EXPECT_REFUSED(roi_align(context, counting_map(), boxes, {1}, out),
                     {"roi_align: boxes", fault.second, "in box 1"});
      EXPECT_VALUES(out, {-7, -7});
      EXPECT_REFUSED(roi_align_backward(context, out, boxes, {1, 1, 4, 4}, {}), {"in box 1"});
      context.check_values = false;
      EXPECT_VALUES(roi_align(context, counting_map(), boxes, {1}), {7.5, 0});
      const Values dx = values_of(roi_align_backward(context, out, boxes, {1, 1, 4, 4}, {}));
      EXPECT_EQ(std::accumulate(dx.begin(), dx.end(), 0.0), -7);
    });
  }
}

TEST(RoiAlign, RefusesBadArguments) {
  const Array x = counting_map();
  const Array box = Array::of({1, 5}, {0, 1, 1, 3, 3});
  const Array corners = Array::of({1, 4}, {1, 1, 3, 3});
  const Array offsets = Array::of({3}, {0, 1, 1}, DType::Int32);
  EXPECT_REFUSED(roi_align({}, box, box, {1}), {"x must be [N, C, H, W]", "[1, 5]"});
  EXPECT_REFUSED(roi_align({}, x, corners, {1}), {"boxes", "[R, 5]", "[1, 4]"});
  EXPECT_REFUSED(roi_align({}, x, {corners, offsets}, {1}), {"1 images, got 2"});
  EXPECT_REFUSED(roi_align({}, x, box, {{2, 0}}), {"output_size", "at least 1"});
  EXPECT_REFUSED(roi_align({}, x, box, {1, kNan}), {"spatial_scale"});
  EXPECT_REFUSED(roi_align({}, x, box, {1, 1, 1 << 20}), {"sampling_ratio"});
  EXPECT_REFUSED(roi_align({}, x, box, {4}, x), {"out must not share memory with x"});
  EXPECT_REFUSED(roi_align_backward({}, x, box, {1, 2, 4, 4}, {}), {"grad", "[1, 2, 4, 4]"});
  for (const int64_t side : {1 << 20, 1 << 29, (1 << 30) - 1}) {
    EXPECT_REFUSED(roi_align({}, x, box, {side}), {"roi_align:", "the result"},
                   ErrorKind::OutOfMemory);
  }
}

TEST_F(HostOnly, RoiAlignScratchStaysWithinItsBound) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  // Many boxes over a long, thin map have plans far larger than the arrays.
  const RoiCase thin{"", {1, 2, 2, 30000}, 400, 30000, {1}};
  for (const RoiCase& test : {thin, kRoiCases[10], kRoiCases[12], kRoiCases[13]}) {
    const Array x = Array::random(test.map, DType::Float16, Placement::Dense, 2);
    const Array boxes = boxes_of(test);
    const auto run = [&](const Context& c) {
      roi_align_backward(c, roi_align(c, x, boxes, test.options), boxes, test.map, test.options);
    };
    const int64_t arrays = bytes_of(test.map, DType::Float16) +
                           bytes_of(test.pooled(), DType::Float16) + 20 * test.boxes;
    EXPECT_LT(peak_scratch(run), 6 * arrays + (8 << 20)) << test.name;
  }
}

}  // namespace
}  // namespace foveal::testing
