#include <algorithm>
#include <cmath>

#include "cases/roi.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

Array random_boxes() { return Array::of({kPyramidBoxes, 5}, pyramid_rois()); }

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
  const Array boxes = random_boxes();
  const Tensor pooled = multi_scale_roi_align(context, maps, boxes, kPyramidOptions);
  for (int64_t box = 0; box < kPyramidBoxes; ++box) {
    const View roi = boxes.view().sliced(0, box, box + 1);
    const Values row = values_of(roi);
    const double side = std::sqrt((row[3] - row[1]) * (row[4] - row[2]));
    const auto map = static_cast<size_t>(std::clamp(2 + std::log2(side / 32), 0.0, 3.0));
    const Tensor alone =
        roi_align(context, maps[map], roi, {{3, 2}, kPyramidOptions.spatial_scales[map], 2});
    EXPECT_EQ(values_of(pooled.rows(box, box + 1)), values_of(alone));
  }
}

BACKEND_TEST(MultiScaleRoiAlign, BackwardIsTheAdjoint) {
  Inputs make({DType::Float64, Placement::ChannelsLast});
  const auto maps = random_pyramid(make, kPyramidShapes);
  const Array boxes = random_boxes();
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
