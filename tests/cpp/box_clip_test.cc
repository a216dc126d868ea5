#include "foveal/box_clip.h"

#include "core/text.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

struct Case {
  Dims shape;
  std::vector<double> lengths;
};

const std::vector<Case> kCases{
    {{1, 4}, {1}},          {{13, 4}, {5, 0, 7, 1}},
    {{9, 3, 4}, {0, 9, 0}}, {{7, 20}, {3, 4}},
    {{0, 4}, {0, 0}},       {{0, 4}, {}},
    {{5, 0, 4}, {2, 3}},    {{20011, 4}, {16385, 1, 3625}},
};

void expect_parity_of(const Case& test, DType dtype, Placement from, Placement into) {
  const int64_t images = std::ssize(test.lengths);
  const Array boxes = Array::random(test.shape, dtype, from, 1, -50, 400);
  const Array lengths = Array::of({images}, test.lengths, DType::Int32);
  const Array info = Array::random({images, 2}, DType::Float32, from, 2, 100, 300);
  expect_parity(
      test.shape, dtype, into,
      [&](const Context& context, const View& out) {
        box_clip(context, RaggedView::from_lengths(boxes, lengths), info, {}, out);
      },
      0);
}

TEST(BoxClip, MatchesTheReference) {
  for (const Case& test : kCases) {
    for (const DType dtype : kFloats) {
      for (const Placement placement : kPlacements) {
        SCOPED_TRACE(text(test.shape, ' ', dtype, ' ', name_of(placement)));
        expect_parity_of(test, dtype, placement, placement);
      }
    }
  }
}

TEST(BoxClip, StreamsALargeOutputFromAnOddElement) {
  expect_parity_of({{800001, 4}, {3, 799998}}, DType::Float32, Placement::Dense,
                   Placement::Shifted);
}

TEST(BoxClip, RoundsHalvesAwayFromZero) {
  on_every_backend([](const Context& context) {
    const Tensor out =
        box_clip(context, Array::of({1, 4}, {-3, 10, 400, 260}), Array::of({3}, {401, 601, 2}));
    EXPECT_TRUE(is_close(out, {0, 10, 300, 200}, 0));
  });
}

TEST(BoxClip, LimitIsOneLessUnlessExclusive) {
  const Array box = Array::of({1, 4}, {7, 5, 8, 6});
  const Array size = Array::of({2}, {6, 8}, DType::Int64);
  on_every_backend([&](const Context& context) {
    EXPECT_TRUE(is_close(box_clip(context, box, size), {7, 5, 7, 5}, 0));
    EXPECT_TRUE(is_close(box_clip(context, box, size, {.inclusive = false}), {7, 5, 8, 6}, 0));
  });
}

TEST(BoxClip, WorksInPlaceAndKeepsNan) {
  for (const DType dtype : kFloats) {
    on_every_backend([&](const Context& context) {
      const Array boxes = Array::of({2, 4}, {kNan, -kInf, kInf, kNan, 1, 2, 30, 40}, dtype);
      const Array offsets = Array::of({3}, {0, 1, 2}, DType::Int64);
      box_clip(context, {boxes, offsets}, Array::of({2, 2}, {6, 8, 20, 10}), {}, boxes);
      EXPECT_TRUE(is_close(boxes, {kNan, 0, 7, kNan, 1, 2, 9, 19}, 0));
    });
  }
}

TEST(BoxClip, RefusesBadArguments) {
  const Array boxes = Array::random({4, 4}, DType::Float32, Placement::Dense, 1);
  const Array info = Array::of({3}, {4, 4, 1});
  EXPECT_TRUE(is_refused(
      [&] {
        box_clip({}, Array({4, 5}, DType::Float32), info);
      },
      {"box_clip: boxes", "[4, 5]"}));
  EXPECT_TRUE(is_refused(
      [&] { box_clip({}, boxes, info, {}, Array(ConstView(boxes).shape, DType::Int32)); },
      {"out must be float32", "int32"}, ErrorKind::InvalidType));
  EXPECT_TRUE(is_refused(
      [&] {
        box_clip({}, boxes, Array::of({3}, {4, 4, 0}));
      },
      {"im_info", "scale"}));
  EXPECT_TRUE(is_refused(
      [&] {
        box_clip({}, boxes, Array::of({2}, {kNan, 4}));
      },
      {"im_info", "nan"}));
  EXPECT_TRUE(is_refused(
      [&] {
        box_clip({}, boxes, Array({2, 3}, DType::Float32));
      },
      {"im_info", "[1, 3]", "[2, 3]"}));
  const View all = boxes;
  EXPECT_TRUE(is_refused([&] { box_clip({}, all.sliced(0, 0, 3), info, {}, all.sliced(0, 1, 4)); },
                         {"out must be boxes itself"}));
}

}  // namespace
}  // namespace foveal::testing
