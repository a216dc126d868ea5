#include <cmath>

#include "core/elements.h"
#include "core/text.h"
#include "foveal/yolo.h"
#include "math/exponential.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

using yolo::postprocess;

struct Case {
  const char* preset;
  int64_t classes;
  std::vector<Dims> shapes;
  double low;  // The range of the stored values.
  double high;
};

// For an input of 40 x 104, whose grids are 5 x 13, 3 x 7 and 2 x 4.
const Size2d kInput{40, 104};
const std::vector<Case> kCases{
    {"yolov5", 2, {{2, 21, 5, 13}, {2, 21, 3, 7}, {2, 21, 2, 4}}, -6, 3},
    {"yolov5", 18, {{1, 3, 5, 13, 23}, {1, 3, 3, 7, 23}, {1, 3, 2, 4, 23}}, -6, 1},
    {"yolov5", 19, {{2, 150, 24}}, 0, 1},
    {"yolov8", 19, {{3, 23, 150}}, 0, 0.26},
    {"yolov8", 1, {{1, 5, 7}}, 0, 1},
    {"yolov8", 9, {{1, 73, 5, 13}, {1, 73, 3, 7}, {1, 73, 2, 4}}, -9, 0},
    {"ppyoloe",
     33,
     {{1, 68, 5, 13}, {1, 33, 5, 13}, {1, 68, 3, 7}, {1, 33, 3, 7}, {1, 68, 2, 4}, {1, 33, 2, 4}},
     -9,
     -1},
    {"ppyoloe", 3, {{2, 70, 4}, {2, 3, 70}}, 0, 1},
    {"rtdetr", 3, {{2, 70, 7}}, 0, 1},
    {"yolox", 5, {{2, 94, 10}}, 0, 1},
    {"yolox", 5, {{1, 10, 5, 13}, {1, 10, 3, 7}, {1, 10, 2, 4}}, -3, 2},
};

/// All results in one array, each image's after their number.
Tensor flattened(const std::vector<yolo::Detections>& results) {
  std::vector<double> all;
  for (const yolo::Detections& each : results) {
    all.push_back(static_cast<double>(each.size()));
    for (const Tensor& tensor : {each.boxes, each.scores, each.classes, each.rows}) {
      const std::vector<double> values = values_of(tensor);
      all.insert(all.end(), values.begin(), values.end());
    }
  }
  return to({}, view(all.data(), {std::ssize(all)}), Device{});
}

void expect_same_bits(const Case& test, const std::vector<Array>& arrays,
                      const yolo::PostprocessOptions& options, bool check_values = true) {
  yolo::Preset preset = yolo::preset(test.preset, kInput, test.classes);
  preset.normalized = preset.head != yolo::Head::YoloX;
  const std::vector<ConstView> outputs(arrays.begin(), arrays.end());
  expect_parity(
      [&](Context context) {
        context.check_values = check_values;
        return flattened(postprocess(context, outputs, preset, {}, options));
      },
      0);
}

std::vector<Array> outputs_of(const Case& test, DType dtype, Placement placement) {
  std::vector<Array> arrays;
  arrays.reserve(test.shapes.size());
  for (const Dims& shape : test.shapes) {
    arrays.push_back(Array::random(shape, dtype, placement, arrays.size(), test.low, test.high));
  }
  return arrays;
}

TEST(YoloPostprocess, MatchesTheReferenceToTheBit) {
  for (const Case& test : kCases) {
    for (size_t i = 0; i < kPlacements.size(); ++i) {
      for (const DType dtype : {DType::Float32, kFloats[1 + i % 3]}) {
        SCOPED_TRACE(text(test.preset, test.shapes[0], ' ', dtype, ' ', name_of(kPlacements[i])));
        const std::vector<Array> arrays = outputs_of(test, dtype, kPlacements[i]);
        expect_same_bits(test, arrays, {});
        expect_same_bits(test, arrays,
                         {.max_detections = 40, .multi_label = true, .class_agnostic = i % 2 == 0});
      }
    }
  }
}

TEST(YoloPostprocess, MatchesTheReferenceOnExtremeValuesAndThresholds) {
  const std::vector<double> extremes{kNan, kInf, -kInf, 0, 1, -1, 17, -104, 1e30, -1e30, 1e-40};
  for (const Case& test : kCases) {
    for (const Placement placement : {Placement::Dense, Placement::ChannelsLast}) {
      const std::vector<Array> arrays = outputs_of(test, DType::Float32, placement);
      for (const Array& array : arrays) {
        for (int64_t i = 0; i < array.view().size(); i += 37) {
          store_float(array, offset_of_position(array.view(), i), extremes[i % extremes.size()]);
        }
      }
      for (const double threshold : {-kInf, -1.0, 0.0, 1e-35, 0.5, 0.9999999, 1.0, 3.0, kInf}) {
        SCOPED_TRACE(text(test.preset, test.shapes[0], ' ', threshold));
        for (const bool multi_label : {false, true}) {
          expect_same_bits(test, arrays, {threshold, 1.0, 200, multi_label},
                           /*check_values=*/false);
        }
      }
    }
  }
}

TEST(YoloPostprocess, TheGateLosesNoScoreThatIsJustAboveTheThreshold) {
  yolo::Preset preset = yolo::preset("yolox", 8, 1);
  preset.strides = {8};
  for (const double logit : {-80.0, -7.0, -1.0, 0.0, 2.0, 9.0, 16.0}) {
    const Array head = Array::of({1, 6, 1, 1}, {0, 0, 0, 0, 30, logit});
    const float score = portable_sigmoid(static_cast<float>(logit));
    on_every_backend([&](const Context& context) {
      for (const bool multi_label : {false, true}) {
        const auto count = [&](float threshold) {
          return postprocess(context, head, preset, {},
                             {.score_threshold = threshold, .multi_label = multi_label})[0]
              .size();
        };
        EXPECT_EQ(count(std::nextafter(score, 0.0F)), 1) << logit;
        EXPECT_EQ(count(score), 0) << logit;
      }
    });
  }
}

TEST(YoloPostprocess, DecodesRtDetrAndRefusesItAsCorners) {
  const Array row = Array::of({1, 1, 6}, {0.5, 0.5, 0.25, 0.5, 0.9, 0});
  const yolo::Letterbox stretched{{480, 640}, 640, 640, 1, 640.0 / 480};
  on_every_backend([&](const Context& context) {
    const auto found = postprocess(context, row, yolo::preset("rtdetr"), {&stretched, 1});
    EXPECT_TRUE(is_close(found[0].boxes, {240, 120, 400, 360}, 0));
    EXPECT_THROW(postprocess(context, row, yolo::preset("end_to_end")), Error);
  });
}

TEST(YoloPostprocess, MemoryFollowsTheCandidates) {
  std::vector<float> rows(int64_t{84} * 8400);
  rows[7] = 320;
  rows[int64_t{4} * 8400 + 7] = 0.9F;
  on_every_backend([&](const Context& backend) {
    MeteredAllocator meter;
    const auto found = postprocess({.backend = backend.backend, .scratch = &meter},
                                   view(rows.data(), {1, 84, 8400}), yolo::preset("yolov8"));
    EXPECT_TRUE(is_close(found[0].rows, {7}, 0));
    EXPECT_LT(meter.peak_bytes(), 8400);
  });
}

TEST(YoloPostprocess, RunningOutOfScratchIsAnErrorThatLeaksNothing) {
  const Array rows = Array::random({2, 400, 12}, DType::Float32, Placement::Strided, 1, 0, 1);
  yolo::Preset preset = yolo::preset("yolov5", 640, 7);
  preset.normalized = true;
  int refusals = 0;
  for (bool succeeded = false; !succeeded; refusals += succeeded ? 0 : 1) {
    MeteredAllocator meter(refusals);
    try {
      postprocess({.scratch = &meter}, rows, preset, {}, {.multi_label = true});
      succeeded = true;
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::OutOfMemory);
    }
    EXPECT_EQ(meter.live_bytes(), 0);
  }
  EXPECT_GT(refusals, 0);
}

TEST(PortableExp, IsWithinTwoUnitsInTheLastPlace) {
  for (int i = -87000; i <= 88700; ++i) {
    const float x = static_cast<float>(i) / 1000;
    const double exact = std::exp(double{x});
    ASSERT_LE(std::abs(portable_exp(x) - exact), std::ldexp(2.0, std::ilogb(exact) - 23)) << x;
  }
  EXPECT_EQ(portable_exp(0.0F), 1);
  EXPECT_EQ(portable_exp(88.8F), kInf);
  EXPECT_EQ(portable_exp(-1e30F), 0);
  EXPECT_TRUE(std::isnan(portable_exp(std::nanf(""))));
}

TEST(PortableExp, IsWithinTwoUnitsInTheLastPlaceOfFloat64) {
  for (int i = -745000; i <= 709780; i += 7) {
    const double x = i / 1000.0;
    const long double exact = std::exp(static_cast<long double>(x));
    const int last_place = std::max(std::ilogb(exact), -1022) - 52;
    ASSERT_LE(std::abs(portable_exp(x) - exact), std::ldexp(2.0L, last_place)) << x;
  }
  EXPECT_EQ(portable_exp(0.0), 1);
  EXPECT_EQ(portable_exp(709.79), kInf);
  EXPECT_EQ(portable_exp(1e300), kInf);
  EXPECT_EQ(portable_exp(-1e300), 0);
  EXPECT_TRUE(std::isnan(portable_exp(std::nan(""))));
}

}  // namespace
}  // namespace foveal::testing
