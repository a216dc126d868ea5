#include "foveal/boxes.h"

#include "foveal/box_clip.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

TEST(BoxIou, ALargeTableHasTheRowsOfSmallOnes) {
  const Array boxes = Array::random({1801, 4}, DType::Float32, Placement::Dense, 1, 0, 100);
  const Tensor table = box_iou({}, boxes, boxes, {BoxFormat::Xywh});
  const Tensor on_host = to({}, boxes, Device{});
  for (const int64_t row : {0, 65, 1800}) {
    const Tensor alone =
        box_iou({.backend = "reference"}, on_host.rows(row, row + 1), on_host, {BoxFormat::Xywh});
    EXPECT_TRUE(bytes_in(table.rows(row, row + 1)) == bytes_in(alone));
  }
}

BACKEND_TEST(BoxIou, EmptyAndInvertedBoxesGiveZeroAndNonFiniteOnesNan) {
  const Array boxes = Array::of(
      {6, 4}, {0, 0, 2, 2, 1, 0, 3, 2, 1, 1, 1, 1, 2, 2, 0, 0, kNan, 0, 2, 2, 0, 0, kInf, 2});
  const Tensor table = box_iou(context, boxes, boxes);
  EXPECT_VALUES(table.rows(0, 1), {1, 1.0F / 3, 0, 0, kNan, kNan});
  EXPECT_VALUES(table.rows(2, 4), {0, 0, 0, 0, kNan, kNan, 0, 0, 0, 0, kNan, kNan});
  EXPECT_VALUES(table.rows(4, 6), Values(12, kNan));
}

BACKEND_TEST(BoxIou, DividesByTheUnionTheSmallerOrTheFirstArea) {
  const Array a = Array::of({4, 4}, {0, 0, 4, 4, 3, 0, 5, 1, 1, 1, 1, 1, 0, 0, kInf, 2});
  const Array b = Array::of({4, 4}, {2, 0, 6, 2, 2, 0, 6, 2, 0, 0, 2, 2, 0, 0, 2, 2});
  const auto pairs = [&](Overlap overlap) {
    return box_iou(context, a, b, {.overlap = overlap, .paired = true});
  };
  EXPECT_VALUES(pairs(Overlap::Iou), {0.2F, 0.25, 0, kNan});
  EXPECT_VALUES(pairs(Overlap::Ios), {0.5, 1, 0, kNan});
  EXPECT_VALUES(pairs(Overlap::Iof), {0.25, 1, 0, kNan});
  const Array one = Array::of({1, 4}, {2, 0, 6, 2});
  EXPECT_VALUES(box_iou(context, a, one, {.overlap = Overlap::Iof}), {0.25, 1, 0, kNan});
  EXPECT_VALUES(box_iou(context, one, a, {.overlap = Overlap::Iof}), {0.5, 0.25, 0, kNan});
}

BACKEND_TEST(BoxCoding, KeepsInfinitiesAndNan) {
  const Array prior = Array::of({4}, {0, 0, 2, 2});
  for (const DType dtype : kFloats) {
    const Array boxes = Array::of({2, 4}, {1, 0, 1, kInf, kNan, 2, 2, 0}, dtype);
    EXPECT_VALUES(box_encode(context, boxes, prior), {0, kInf, -kInf, kInf, kNan, 0, kNan, 0});
    const Array deltas = Array::of({2, 4}, {0, 0, 1000, -1000, 0, 0, kNan, 0}, dtype);
    EXPECT_VALUES(box_decode(context, deltas, prior), {-kInf, 1, kInf, 1, kNan, 0, kNan, 2});
  }
}

BACKEND_TEST(BoxClip, RoundsHalvesAwayFromZero) {
  const Array box = Array::of({1, 4}, {-3, 10, 400, 260});
  EXPECT_VALUES(box_clip(context, box, Array::of({3}, {401, 601, 2})), {0, 10, 300, 200});
}

BACKEND_TEST(BoxClip, LimitIsOneLessUnlessExclusive) {
  const Array box = Array::of({1, 4}, {7, 5, 8, 6});
  const Array size = Array::of({2}, {6, 8}, DType::Int64);
  EXPECT_VALUES(box_clip(context, box, size), {7, 5, 7, 5});
  EXPECT_VALUES(box_clip(context, box, size, {.inclusive = false}), {7, 5, 8, 6});
}

BACKEND_TEST(BoxClip, WorksInPlaceAndKeepsNan) {
  for (const DType dtype : kFloats) {
    const Array boxes = Array::of({2, 4}, {kNan, -kInf, kInf, kNan, 1, 2, 30, 40}, dtype);
    const Array offsets = Array::of({3}, {0, 1, 2}, DType::Int64);
    box_clip(context, {boxes, offsets}, Array::of({2, 2}, {6, 8, 20, 10}), {}, boxes);
    EXPECT_VALUES(boxes, {kNan, 0, 7, kNan, 1, 2, 9, 19});
  }
}

TEST(BoxClip, RefusesBadArguments) {
  const Array boxes = Array::random({4, 4});
  const Array info = Array::of({3}, {4, 4, 1});
  EXPECT_REFUSED(box_clip({}, Array({4, 5}, DType::Float32), info), {"box_clip: boxes", "[4, 5]"});
  EXPECT_REFUSED(box_clip({}, boxes, info, {}, Array(ConstView(boxes).shape, DType::Int32)),
                 {"out must be float32", "int32"}, ErrorKind::InvalidType);
  EXPECT_REFUSED(box_clip({}, boxes, Array::of({3}, {4, 4, 0})), {"im_info", "scale"});
  EXPECT_REFUSED(box_clip({}, boxes, Array::of({2}, {kNan, 4})), {"im_info", "nan"});
  EXPECT_REFUSED(box_clip({}, boxes, Array({2, 3}, DType::Float32)),
                 {"im_info", "[1, 3]", "[2, 3]"});
  const View all = boxes;
  EXPECT_REFUSED(box_clip({}, all.sliced(0, 0, 3), info, {}, all.sliced(0, 1, 4)),
                 {"out must be boxes itself"});
}

}  // namespace
}  // namespace foveal::testing
