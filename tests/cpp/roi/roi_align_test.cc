#include "foveal/roi_align.h"

#include <algorithm>
#include <cmath>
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
  const Array inverted = Array::of({1, 5}, {0, 3, 3, 1, 1});
  EXPECT_VALUES(roi_align(context, counting_map(), inverted, {2, 1, 1}), {10, 9, 6, 5});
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

BACKEND_TEST(RoiAlign, AnInfiniteGradientReachesOnlyItsPixels) {
  // Samples at 0.75, 2.25 and 3.75. Only the fourth pixel has two bins.
  const Array boxes = Array::of({1, 5}, {0, 0.5, 0, 5, 1});
  const Array grad = Array::of({1, 1, 1, 3}, {4, kInf, 8});
  EXPECT_VALUES(roi_align_backward(context, grad, boxes, {1, 1, 1, 6}, {{1, 3}, 1, 1}),
                {1, 3, kInf, kInf, 6, 0});
}

BACKEND_TEST(RoiAlign, GradientsAddUpInOneOrder) {
  const Array boxes = Array::of({3, 5}, {0, 1, 1, 2, 2, 0, 1, 1, 2, 2, 0, 1, 1, 2, 2});
  const Array grad = Array::of({3, 1, 1, 1}, {1e8, 1, -1e8});
  // The reference's float64 keeps the 1 and float32 does not, so only the bits are compared.
  const auto run = [&](Executor* executor) {
    const Context threaded{context.backend, executor, context.scratch};
    return bytes_in(roi_align_backward(threaded, grad, boxes, {1, 1, 4, 4}, {1, 1, 1}));
  };
  const auto first = run(nullptr);
  for (const int threads : {1, 2, 5}) {
    EagerExecutor executor(threads);
    EXPECT_TRUE(run(&executor) == first);
  }
}

BACKEND_TEST(RoiAlign, CountsOffsetsAndIndicesAgree) {
  const Array x = Array::random({3, 2, 6, 6});
  const Array indexed = Array::of({3, 5}, {0, 1, 1, 4, 4, 2, 0, 1, 5, 3, 2, 2, 2, 6, 6});
  const ConstView corners = indexed.view().sliced(1, 1, 5);
  const auto expected = bytes_in(roi_align(context, x, indexed, {2}));
  for (const DType dtype : {DType::Int32, DType::Int64}) {
    const Array counts = Array::of({3}, {1, 0, 2}, dtype);
    const Array offsets = Array::of({4}, {0, 1, 1, 3}, dtype, Placement::Strided);
    EXPECT_EQ(bytes_in(roi_align(context, x, RaggedView::from_lengths(corners, counts), {2})),
              expected);
    EXPECT_EQ(bytes_in(roi_align(context, x, {corners, offsets}, {2})), expected);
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

/// Pools squares of these sides from maps that each hold their own index.
void expect_maps(const Values& scales, const Values& sides, const Values& expected) {
  Inputs make;
  std::vector<ConstView> maps(scales.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    maps[i] = make.of({1, 1, 64, 64}, Values(4096, static_cast<double>(i)));
  }
  Values rows;
  for (const double side : sides) rows.insert(rows.end(), {0, 0, 0, side, side});
  const Array boxes = Array::of({std::ssize(sides), 5}, rows);
  on_every_backend([&](const Context& context) {
    const Tensor pooled = multi_scale_roi_align(context, maps, boxes, {1, scales, 1});
    EXPECT_TRUE(is_close(pooled, expected, 1e-6));
  });
}

TEST(MultiScaleRoiAlign, ALevelStartsWhereTheSideDoubles) {
  expect_maps(kPyramidOptions.spatial_scales, {448, 0, 111.9, 112, 223.9, 224, 447.9, 2000},
              {3, 0, 0, 1, 1, 2, 2, 3});
}

TEST(MultiScaleRoiAlign, ScalesMaySkipOrRepeatALevel) {
  expect_maps({0.25, 0.0625, 0.0625}, {50, 150, 224, 900}, {0, 0, 1, 1});
}

BACKEND_TEST(MultiScaleRoiAlign, EachRowIsRoiAlignOnItsLevel) {
  Inputs make;
  const auto maps = random_pyramid(make, kPyramidShapes);
  const Array boxes = Array::of({kPyramidBoxes, 5}, pyramid_rois());
  for (const Size2d bins : {Size2d{3, 2}, Size2d{1}, Size2d{3, 4}}) {
    MultiScaleRoiAlignOptions options = kPyramidOptions;
    options.output_size = bins;
    const Tensor pooled = multi_scale_roi_align(context, maps, boxes, options);
    for (int64_t box = 0; box < kPyramidBoxes; ++box) {
      const View roi = boxes.view().sliced(0, box, box + 1);
      const Values row = values_of(roi);
      const double side = std::sqrt((row[3] - row[1]) * (row[4] - row[2]));
      const auto map = static_cast<size_t>(std::clamp(2 + std::log2(side / 32), 0.0, 3.0));
      const Tensor alone =
          roi_align(context, maps[map], roi, {bins, options.spatial_scales[map], 2});
      EXPECT_EQ(values_of(pooled.rows(box, box + 1)), values_of(alone));
    }
  }
}

BACKEND_TEST(MultiScaleRoiAlign, BackwardIsTheAdjoint) {
  Inputs make({DType::Float64, Placement::ChannelsLast});
  const auto maps = random_pyramid(make, kPyramidShapes);
  const Array boxes = Array::of({kPyramidBoxes, 5}, pyramid_rois());
  const Array grad = Array::random({kPyramidBoxes, 19, 3, 2}, DType::Float64, Placement::Dense, 7);
  std::vector<Array> grads;
  grads.reserve(maps.size());
  for (const ConstView& map : maps) grads.emplace_back(map.shape, map.dtype, Placement::Padded);
  const std::vector<View> out(grads.begin(), grads.end());
  multi_scale_roi_align_backward(context, grad, boxes, kPyramidShapes, kPyramidOptions, out);
  double sum = 0;
  for (size_t map = 0; map < out.size(); ++map) sum += dot(out[map], maps[map]);
  EXPECT_NEAR(sum, dot(multi_scale_roi_align(context, maps, boxes, kPyramidOptions), grad), 1e-10);
}

BACKEND_TEST(MultiScaleRoiAlign, AMapWithoutPixelsGivesZeros) {
  Inputs make;
  const std::vector maps{make.of({1, 1, 1, 1}, {5}), make.of({1, 1, 0, 1}, {})};
  const Array boxes = Array::of({2, 5}, {0, 0, 0, 300, 300, 0, 0, 0, 4, 4});
  const MultiScaleRoiAlignOptions options{1, {0.25, 0.125}};
  const std::vector<Dims> shapes{{1, 1, 1, 1}, {1, 1, 0, 1}};
  const Tensor pooled = multi_scale_roi_align(context, maps, boxes, options);
  EXPECT_VALUES(pooled, {0, 5});
  const auto grads = multi_scale_roi_align_backward(context, pooled, boxes, shapes, options);
  EXPECT_VALUES(grads[0], {5});
}

TEST(MultiScaleRoiAlign, RefusesGradientsThatShareMemory) {
  const Array grad = Array::of({1, 1, 1, 1}, {1});
  const Array boxes = Array::of({1, 5}, {0, 0, 0, 4, 4});
  const Array target({1, 1, 2, 2}, DType::Float32);
  const std::vector<Dims> shapes(2, target.view().shape);
  const std::vector<View> out(2, target.view());
  EXPECT_REFUSED(multi_scale_roi_align_backward({}, grad, boxes, shapes, {1, {1, 0.5}}, out),
                 {"out[1]", "share memory", "out[0]"});
}

}  // namespace
}  // namespace foveal::testing
