#include "foveal/nms.h"

#include <cmath>
#include <numeric>

#include "core/text.h"
#include "foveal/rotated.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

void expect_kept(const Values& boxes, const Values& kept, const NmsOptions& options = {},
                 Values scores = {0.9, 0.8, 0.7}, DType dtype = DType::Float32) {
  const int64_t count = std::ssize(boxes) / 4;
  scores.resize(count);
  on_every_backend([&](const Context& context) {
    const Tensor result = nms(context, Array::of({count, 4}, boxes, dtype),
                              Array::of({count}, scores, dtype), options);
    EXPECT_EQ(values_of(result), kept);
  });
}

TEST(Nms, TiesGoToTheLowerIndex) {
  expect_kept({0, 0, 4, 4, 0, 0, 4, 4, 0, 0, 4, 4}, {0}, {}, {0.5, 0.5, 0.5});
  expect_kept({0, 0, 4, 4, 0, 0, 4, 4}, {0}, {}, {-0.0, 0.0});
}

TEST(Nms, Float64ScoresKeepTheirOrder) {
  expect_kept({0, 0, 4, 4, 0, 0, 4, 4}, {1}, {}, {0.5, 0.5 + 1e-12}, DType::Float64);
}

TEST(Nms, Float64BoxesKeepTheirPrecision) {
  const Values twice{5e5, 9e6, 5e5 + 0.4, 9e6 + 0.4, 5e5, 9e6, 5e5 + 0.4, 9e6 + 0.4};
  expect_kept(twice, {0}, {}, {0.9, 0.8}, DType::Float64);
  expect_kept({0, 0, 1e100, 1e100, 0, 0, 1e100, 9e99}, {0}, {}, {0.9, 0.8}, DType::Float64);
  // An IoU of 0.1 in float64 is not above 0.1, and one of 0.5 + 1e-12 is above 0.5.
  expect_kept({0, 0, 10, 1, 0, 0, 1, 1}, {0, 1}, {.iou_threshold = 0.1}, {2, 1}, DType::Float64);
  expect_kept({0, 0, 2, 1, 0, 0, 1 + 2e-12, 1}, {0}, {}, {2, 1}, DType::Float64);
}

BACKEND_TEST(Nms, IntegerBoxesAreComparedInFloat64) {
  const Array scores = Array::of({2}, {0.9, 0.8});
  const std::vector<std::pair<DType, double>> origins{
      {DType::Int8, -128},     {DType::UInt8, 125},     {DType::Int16, -32768},
      {DType::UInt16, 32765},  {DType::Int32, -0x1p30}, {DType::UInt32, 0x1p31 - 3},
      {DType::Int64, -0x1p50}, {DType::UInt64, 0x1p50}};
  for (const auto& [dtype, origin] : origins) {
    SCOPED_TRACE(text(dtype));
    Values corners{0, 0, 4, 4, 1, 1, 5, 5};  // The IoU is 9 / 23.
    for (double& corner : corners) corner += origin;
    // A GPU takes no integers, so it gets the same values as float64.
    const Array boxes =
        Array::of({2, 4}, corners, tested_device().is_host() ? dtype : DType::Float64);
    EXPECT_VALUES(nms(context, boxes, scores, {0.39}), {0});
    EXPECT_VALUES(nms(context, boxes, scores, {0.40}), {0, 1});
  }
}

TEST(Nms, NanScoreIsDropped) { expect_kept({0, 0, 4, 4, 0, 0, 4, 4}, {0}, {}, {0.9, kNan}); }

TEST(Nms, IouEqualToTheThresholdSurvives) {
  expect_kept({0, 0, 2, 1, 0, 0, 1, 1}, {0, 1});
  expect_kept({0, 0, 1, 1, 5, 5, 6, 6}, {0, 1}, {.iou_threshold = 0});
}

TEST(Nms, IosSuppressesNestedBoxesOfAnySize) {
  const NmsOptions ios{.overlap = Overlap::Ios};
  expect_kept({0, 0, 1000, 1000, 5, 5, 6, 6}, {0, 1});
  expect_kept({0, 0, 1000, 1000, 5, 5, 6, 6}, {0}, ios);
  expect_kept({5, 5, 6, 6, 0, 0, 1000, 1000}, {0}, ios);
  expect_kept({0, 0, 1000, 1000, -1, 5, 1, 6, 7, 7, 7, 7}, {0, 1, 2}, ios);  // Half inside; empty.
}

TEST(Nms, ThresholdIsADouble) {
  expect_kept({0, 0, 10, 1, 0, 0, 1, 1}, {0}, {.iou_threshold = 0.1});
  expect_kept({0, 0, 10, 1, 0, 0, 1, 1}, {0, 1}, {.iou_threshold = 0.1F});
}

TEST(Nms, ScoreEqualToTheThresholdIsDropped) {
  expect_kept({0, 0, 1, 1, 5, 5, 6, 6}, {0}, {.score_threshold = 0.8});
}

TEST(Nms, HalfPrecisionAreasDoNotOverflow) {
  expect_kept({0, 0, 400, 400, 0, 0, 400, 392}, {0}, {}, {0.9, 0.8}, DType::Float16);
}

TEST(Nms, EmptyAndInvertedBoxesOverlapNothing) {
  expect_kept({1, 1, 1, 1, 1, 1, 1, 1}, {0, 1}, {.iou_threshold = 0});
  expect_kept({4, 4, 0, 0, 4, 4, 0, 0, 0, 0, 4, 4}, {0, 1, 2}, {.iou_threshold = 0});
}

TEST(Nms, ClassesNeverMeet) {
  const Array two = Array::of({2}, {0, 1}, DType::Int32);
  expect_kept({-9, -9, 1, 1, -11, -11, -1, -1}, {0, 1}, {.classes = two});
  const Array far_apart = Array::of({2}, {0, 0x1p32}, DType::Int64);
  expect_kept({0, 0, 4, 4, 0, 0, 4, 4}, {0, 1}, {.classes = far_apart});
  const Array three = Array::of({3}, {0, 0, 1}, DType::Int64);
  expect_kept({1, 1, 4, 4, 1, 1, 4, 4, 9, 9, kNan, 12}, {0}, {.classes = three});
}

TEST(Nms, ReadsEachBoxFormat) {
  const Values side_by_side{100, 100, 110, 110, 112, 100, 122, 110};
  expect_kept(side_by_side, {0, 1});
  expect_kept(side_by_side, {0}, {.box_format = BoxFormat::Xywh});
  const Values same_end{0, 0, 10, 10, 2, 2, 8, 8};
  const Values shifted{5, 5, 10, 10, 3, 3, 8, 8};
  expect_kept(same_end, {0}, {.box_format = BoxFormat::Xywh});
  expect_kept(shifted, {0, 1}, {.box_format = BoxFormat::Xywh});
  expect_kept(same_end, {0, 1}, {.box_format = BoxFormat::Cxcywh});
  expect_kept(shifted, {0, 1}, {.box_format = BoxFormat::Cxcywh});
}

BACKEND_TEST(Nms, RaggedIndicesCountFromTheirImage) {
  const Array boxes = Array::of({3, 4}, {0, 0, 4, 4, 0, 0, 4, 4, 0, 0, 4, 4});
  const Array lengths = Array::of({3}, {1, 0, 2}, DType::Int64);
  const RaggedTensor kept =
      nms(context, RaggedView::from_lengths(boxes, lengths), Array::of({3}, {1, 2, 3}), {});
  EXPECT_VALUES(kept.offsets, {0, 1, 1, 2});
  EXPECT_VALUES(kept[2], {1});
}

BACKEND_TEST(Nms, PaddedFormFillsItsRows) {
  const Array boxes = Array::of({4, 4}, {0, 0, 4, 4, 0, 0, 4, 4, 0, 0, 4, 4, 7, 7, 9, 9});
  const Array scores = Array::of({4}, {1, 2, 3, 4});
  const Array offsets = Array::of({4}, {0, 1, 1, 4}, DType::Int64);
  for (const Placement placement : kPlacements) {
    const Array indices({3, 3}, DType::Int64, placement);
    const Array counts({3}, DType::Int64, placement);
    nms_padded(context, {boxes, offsets}, scores, {.max_detections = 3}, indices, counts);
    EXPECT_VALUES(indices, {0, -1, -1, -1, -1, -1, 2, 1, -1});
    EXPECT_VALUES(counts, {1, 0, 2});
    EXPECT_TRUE(indices.guards_are_intact() && counts.guards_are_intact());
  }
  EXPECT_VALUES(nms_padded(context, boxes, scores, {.max_detections = 1}).indices, {3});
  EXPECT_VALUES(nms_padded(context, boxes, scores, {.max_detections = 0}).counts, {0});
  EXPECT_REFUSED(nms_padded({}, boxes, scores, {}), {"max_detections"});
}

TEST(Nms, KeepsManyDisjointBoxesInLinearMemory) {
  const int64_t count = 400000;
  Values corners;
  for (int64_t i = 0; i < count; ++i) {
    const double x = 3 * static_cast<double>(i % 200);
    const double y = 3 * std::floor(static_cast<double>(i) / 200);
    corners.insert(corners.end(), {x, y, x + 2, y + 2});
  }
  const Array boxes = Array::of({count, 4}, corners);
  const Array scores = Array::of({count}, Values(count, 0.5));
  Values all(count);
  std::iota(all.begin(), all.end(), 0);
  on_every_backend([&](Context context) {
    EXPECT_VALUES(nms(context, boxes, scores, {.max_detections = 3}), {0, 1, 2});
    if (context.backend == "reference") return;  // It compares every pair.
    MeteredAllocator meter;
    context.scratch = &meter;
    EXPECT_VALUES(nms(context, boxes, scores, {}), all);
    EXPECT_LT(meter.peak_bytes(), 80 * count);
  });
}

TEST(Nms, KeepsManyDiagonalLinesInLinearMemory) {
  const int64_t count = 30000;
  Values lines;
  for (int64_t i = 0; i < count; ++i)
    lines.insert(lines.end(), {3 * static_cast<double>(i), 0, 1e5, 1, 0.8});
  const Array boxes = Array::of({count, 5}, lines);
  const Array scores = Array::of({count}, Values(count, 0.5));
  const Array classes = Array::of({count}, Values(count, 7), DType::Int64);
  on_every_backend([&](Context context) {
    // The others compare every pair of these.
    if (context.backend == "reference" || !tested_device().is_host()) return;
    MeteredAllocator meter;
    context.scratch = &meter;
    EXPECT_EQ(rotated::nms(context, boxes, scores, {0, classes}).size(), count);
    EXPECT_LT(meter.peak_bytes(), 200 * count + (1 << 20));
  });
}

TEST(Nms, RefusesBadArguments) {
  const Array boxes({3, 4}, DType::Float32);
  const Array scores({3}, DType::Float32);
  EXPECT_REFUSED(nms({}, scores, scores, {}), {"nms: boxes", "[R, 4]", "[3]"});
  EXPECT_REFUSED(nms({}, boxes, Array({2}, DType::Float32), {}), {"scores", "[3]", "[2]"});
  EXPECT_REFUSED(nms({}, boxes, scores, {.classes = scores}), {"classes must be int32 or int64"},
                 ErrorKind::InvalidType);
  for (const double threshold : {-0.1, 1.5, kNan}) {
    EXPECT_REFUSED(nms({}, boxes, scores, {threshold}), {"iou_threshold"});
  }
  EXPECT_REFUSED(nms({}, boxes, scores, {.score_threshold = kNan}), {"score_threshold"});
  EXPECT_REFUSED(nms({}, boxes, scores, {.max_detections = -1}), {"max_detections"});
  EXPECT_REFUSED(nms({}, boxes, scores, {.overlap = Overlap::Iof}), {"overlap"});
}

}  // namespace
}  // namespace foveal::testing
