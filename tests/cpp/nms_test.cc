#include "foveal/nms.h"

#include <cmath>
#include <numeric>
#include <random>

#include "core/text.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

using Values = std::vector<double>;

/// Boxes in clusters of about ten, with sides from `smallest` to `largest`.
Values clustered(int64_t count, double smallest, double largest, double origin = 0) {
  const int64_t objects = count / 10 + 1;
  const Values centres = random_values(2 * objects, 1, origin, origin + 20 * smallest);
  const Values sides = random_values(2 * objects, 2, std::log(smallest), std::log(largest));
  const Values jitter = random_values(4 * count, 3, -0.2, 0.2);
  Values boxes(4 * count);
  for (int64_t i = 0; i < 4 * count; ++i) {
    const int64_t field = i / 4 % objects * 2 + i % 2;
    boxes[i] = centres[field] + std::exp(sides[field]) * ((i % 4 < 2 ? -0.5 : 0.5) + jitter[i]);
  }
  return boxes;
}

Values with_odd_boxes(Values boxes) {
  const Values odd{kNan, kInf, -kInf, 0, 1e30, -1e30, 3e38, -3e38, 1e-42};
  for (size_t i = 0; i < boxes.size(); i += 13) boxes[i] = odd[i % odd.size()];
  return boxes;
}

/// Small whole numbers make many IoUs equal to the threshold, and many boxes empty or inverted.
Values on_a_lattice(int64_t count) {
  Values boxes = random_values(4 * count, 4, 0, 12);
  for (double& value : boxes) value = std::floor(value);
  return boxes;
}

/// Each is twice as far out as the last, so that a mean splits off only a few. Some are equal.
Values doubling(int64_t count) {
  Values boxes;
  for (int64_t i = 0; i < count; ++i) {
    const double x = std::ldexp(i % 2 == 0 ? 1 : -1, static_cast<int>(i % 230) - 110);
    const auto y = static_cast<double>(i < count / 2 ? i % 3 : 0);
    boxes.insert(boxes.end(), {x, y, x + std::abs(x) / 2, y + 1});
  }
  return boxes;
}

struct Case {
  std::string name;
  Values boxes;
};

const std::vector<Case> kCases{
    {"none", {}},
    {"one", clustered(1, 16, 64)},
    {"a leaf and one", clustered(17, 16, 64)},
    {"just sorted", clustered(129, 16, 64)},
    {"three levels", clustered(4500, 16, 256)},
    {"specks and giants", clustered(1200, 1, 3000)},
    {"far from the origin", clustered(600, 1, 4, 4e6)},
    {"subnormal areas", clustered(600, 4e-23, 1e-21)},
    {"areas whose sums overflow", clustered(600, 1e19, 1.6e19)},
    {"odd values", with_odd_boxes(clustered(900, 16, 128))},
    {"lattice", on_a_lattice(700)},
    {"doubling", doubling(1400)},
    {"all equal, and tiny",
     [] {
       Values boxes(4 * 300, 0);
       for (size_t i = 2; i < boxes.size(); i += 4) boxes[i] = boxes[i + 1] = 1e-15;
       return boxes;
     }()},
};

TEST(Nms, MatchesTheReferenceAtEveryThreshold) {
  for (const Case& test : kCases) {
    const int64_t count = std::ssize(test.boxes) / 4;
    const Array scores = Array::random({count}, DType::Float32, Placement::Dense, 5);
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      if (dtype == DType::Float64 && count > 2000) continue;
      const Array boxes = Array::of({count, 4}, test.boxes, dtype);
      for (const double threshold : {0.0, 0.1, 0.25, 1.0 / 3, 0.5, 0.7, 0.95, 1.0}) {
        SCOPED_TRACE(text(test.name, ", ", dtype, ", at ", threshold));
        expect_parity(
            [&](const Context& context) { return nms(context, boxes, scores, {threshold}); }, 0);
      }
    }
  }
}

TEST(Nms, MatchesTheReferenceWithEveryOption) {
  const int64_t count = 1500;
  const Array offsets = Array::of({5}, {0, 900, 900, 901, count}, DType::Int32);
  Values ranking = random_values(count, 6);
  for (int64_t i = 0; i < count; i += 29) ranking[i] = Values{kNan, kInf, -kInf, 0.0, -0.0}[i % 5];
  int variant = 0;
  for (const DType dtype : kFloats) {
    for (const Placement placement : kPlacements) {
      SCOPED_TRACE(text(dtype, ' ', name_of(placement)));
      const Array boxes = Array::of({count, 4}, clustered(count, 16, 128), dtype, placement);
      const Array scores = Array::of({count}, ranking, kFloats[++variant % 4], placement);
      const Array classes = Array::random({count}, variant % 2 == 0 ? DType::Int32 : DType::Int64,
                                          placement, 7, -2, 3);
      NmsOptions options{.iou_threshold = 0.45, .box_format = static_cast<BoxFormat>(variant % 3)};
      if (variant % 5 != 0) options.classes = classes;
      if (variant % 4 == 0) options.score_threshold = -0.25;
      if (variant % 2 == 0 || variant % 7 == 0) options.max_detections = 3 * (variant - 2);
      const auto run = [&](const Context& context) {
        return nms(context, {boxes, offsets}, scores, options);
      };
      expect_parity([&](const Context& context) { return run(context).values; }, 0);
      expect_parity([&](const Context& context) { return run(context).offsets; }, 0);
    }
  }
}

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

TEST(Nms, IntegerBoxesAreComparedInFloat64) {
  const Array scores = Array::of({2}, {0.9, 0.8});
  const std::vector<std::pair<DType, double>> origins{
      {DType::Int8, -128},     {DType::UInt8, 125},     {DType::Int16, -32768},
      {DType::UInt16, 32765},  {DType::Int32, -0x1p30}, {DType::UInt32, 0x1p31 - 3},
      {DType::Int64, -0x1p50}, {DType::UInt64, 0x1p50}};
  for (const auto& [dtype, origin] : origins) {
    SCOPED_TRACE(text(dtype));
    Values corners{0, 0, 4, 4, 1, 1, 5, 5};  // The IoU is 9 / 23.
    for (double& corner : corners) corner += origin;
    const Array boxes = Array::of({2, 4}, corners, dtype);
    on_every_backend([&](const Context& context) {
      EXPECT_EQ(values_of(nms(context, boxes, scores, {0.39})), Values{0});
      EXPECT_EQ(values_of(nms(context, boxes, scores, {0.40})), (Values{0, 1}));
    });
  }
}

TEST(Nms, NanScoreIsDropped) { expect_kept({0, 0, 4, 4, 0, 0, 4, 4}, {0}, {}, {0.9, kNan}); }

TEST(Nms, IouEqualToTheThresholdSurvives) {
  expect_kept({0, 0, 2, 1, 0, 0, 1, 1}, {0, 1});
  expect_kept({0, 0, 1, 1, 5, 5, 6, 6}, {0, 1}, {.iou_threshold = 0});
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

TEST(Nms, RaggedIndicesCountFromTheirImage) {
  const Array boxes = Array::of({3, 4}, {0, 0, 4, 4, 0, 0, 4, 4, 0, 0, 4, 4});
  const Array lengths = Array::of({3}, {1, 0, 2}, DType::Int64);
  on_every_backend([&](const Context& context) {
    const RaggedTensor kept =
        nms(context, RaggedView::from_lengths(boxes, lengths), Array::of({3}, {1, 2, 3}), {});
    EXPECT_EQ(values_of(kept.offsets), (Values{0, 1, 1, 2}));
    EXPECT_EQ(values_of(kept[2]), Values{1});
  });
}

TEST(Nms, PaddedFormFillsItsRows) {
  const Array boxes = Array::of({4, 4}, {0, 0, 4, 4, 0, 0, 4, 4, 0, 0, 4, 4, 7, 7, 9, 9});
  const Array scores = Array::of({4}, {1, 2, 3, 4});
  const Array offsets = Array::of({4}, {0, 1, 1, 4}, DType::Int64);
  on_every_backend([&](const Context& context) {
    for (const Placement placement : kPlacements) {
      const Array indices({3, 3}, DType::Int64, placement);
      const Array counts({3}, DType::Int64, placement);
      nms_padded(context, {boxes, offsets}, scores, {.max_detections = 3}, indices, counts);
      EXPECT_EQ(values_of(indices), (Values{0, -1, -1, -1, -1, -1, 2, 1, -1}));
      EXPECT_EQ(values_of(counts), (Values{1, 0, 2}));
      EXPECT_TRUE(indices.guards_are_intact() && counts.guards_are_intact());
    }
    EXPECT_EQ(values_of(nms_padded(context, boxes, scores, {.max_detections = 1}).indices),
              Values{3});
    EXPECT_EQ(values_of(nms_padded(context, boxes, scores, {.max_detections = 0}).counts),
              Values{0});
  });
  EXPECT_TRUE(is_refused([&] { nms_padded({}, boxes, scores, {}); }, {"max_detections"}));
}

TEST(Nms, ChainsAndLongImagesMatchTheReference) {
  // Each box suppresses only the next, so whether one is kept depends on all before it.
  const int64_t count = 3400;
  Values corners;
  Values ranking;
  for (int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<double>(i);
    corners.insert(corners.end(), {x, 0, x + 4, 1});
    ranking.push_back(-x);
  }
  const Array boxes = Array::of({count, 4}, corners);
  const Array offsets = Array::of({4}, {0, 1025, 1030, count}, DType::Int32);
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Array scores = Array::of({count}, ranking, dtype);
    for (const int64_t most : {600, 5000}) {
      expect_parity(
          [&](const Context& context) {
            return nms(context, {boxes, offsets}, scores, {.max_detections = most}).values;
          },
          0);
    }
  }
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
    EXPECT_EQ(values_of(nms(context, boxes, scores, {.max_detections = 3})), (Values{0, 1, 2}));
    if (context.backend == "reference") return;  // It compares every pair.
    MeteredAllocator meter;
    context.scratch = &meter;
    EXPECT_TRUE(is_close(nms(context, boxes, scores, {}), all, 0));
    EXPECT_LT(meter.peak_bytes(), 80 * count);
  });
}

TEST(Nms, RefusesBadArguments) {
  const Array boxes({3, 4}, DType::Float32);
  const Array scores({3}, DType::Float32);
  EXPECT_TRUE(is_refused([&] { nms({}, scores, scores, {}); }, {"nms: boxes", "[R, 4]", "[3]"}));
  EXPECT_TRUE(is_refused([&] { nms({}, boxes, Array({2}, DType::Float32), {}); },
                         {"scores", "[3]", "[2]"}));
  EXPECT_TRUE(is_refused([&] { nms({}, boxes, scores, {.classes = scores}); },
                         {"classes must be int32 or int64"}, ErrorKind::InvalidType));
  for (const double threshold : {-0.1, 1.5, kNan}) {
    EXPECT_TRUE(is_refused([&] { nms({}, boxes, scores, {threshold}); }, {"iou_threshold"}));
  }
  EXPECT_TRUE(
      is_refused([&] { nms({}, boxes, scores, {.score_threshold = kNan}); }, {"score_threshold"}));
  EXPECT_TRUE(
      is_refused([&] { nms({}, boxes, scores, {.max_detections = -1}); }, {"max_detections"}));
}

}  // namespace
}  // namespace foveal::testing
