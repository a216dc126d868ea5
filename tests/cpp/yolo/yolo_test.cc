#include "foveal/yolo.h"

#include <cmath>
#include <limits>

#include "foveal/yolo_box.h"
#include "foveal/yolo_decode.h"
#include "math/exponential.h"
#include "math/logarithm.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

using yolo::postprocess;
using yolo::preprocess;

BACKEND_TEST(YoloDecode, GivesTheWorkedExampleInPlace) {
  const Array x = Array::of({6}, {0.5, 0.75, 0.5, 0.25, 0.9, 0.6});
  yolo_decode(context, x, Array::of({2}, {3, 2}), Array::of({}, {8}), Array::of({2}, {10, 13}),
              {.offset = 0.5}, x);
  EXPECT_TRUE(is_close(x, {28, 24, 10, 3.25, 0.9, 0.6}, 1e-7));
}

BACKEND_TEST(YoloDecode, SigmoidKeepsItsLimitsAndNan) {
  const Array one = Array::of({}, {1});
  for (const DType dtype : kFloats) {
    const Array x = Array::of({10}, {0, 0, 0, 0, kInf, -kInf, 6e4, -6e4, kNan, -0.0}, dtype);
    const Array max_abs({}, dtype == DType::Float64 ? dtype : DType::Float32);
    const Tensor out = yolo_decode(context, x, one, one, one, {0, true, max_abs});
    EXPECT_VALUES(out, {2, 2, 1, 1, 1, 0, 1, 0, kNan, 0.5});
    EXPECT_VALUES(max_abs, {kNan});
  }
}

TEST(YoloDecode, RefusesBadArguments) {
  const Array x({5, 6}, DType::Float32);
  const Array pair({2}, DType::Float32);
  EXPECT_REFUSED(yolo_decode({}, pair, pair, pair, pair), {"yolo_decode: x", "[2]"});
  EXPECT_REFUSED(yolo_decode({}, x, Array({4, 2}, DType::Float32), pair, pair),
                 {"grid must broadcast to [5, 2]", "[4, 2]"});
  EXPECT_REFUSED(yolo_decode({}, x, pair, pair, Array({1, 5, 2}, DType::Float32)), {"anchor_grid"});
  EXPECT_REFUSED(yolo_decode({}, x, pair, pair, pair, {.offset = kNan}), {"offset"});
  EXPECT_REFUSED(yolo_decode({}, x, pair, pair, pair, {.max_abs = pair}), {"max_abs"});
}

BACKEND_TEST(YoloBox, KeepsAConfidenceThatEqualsTheThreshold) {
  // Two cells of stride 8 for an image of 20 x 64. The second's objectness is below a half.
  const Array x = Array::of({1, 6, 1, 2}, {0, 0, 0, 0, 0, 0, 0, 0, 0, -0.01, 0, 0});
  const YoloBoxes result =
      yolo_box(context, x, Array::of({1, 2}, {20, 64}, DType::Int32),
               {.anchors = {4, 16}, .class_num = 1, .conf_thresh = 0.5, .downsample_ratio = 8});
  EXPECT_VALUES(result.boxes, {8, 0, 24, 19, 0, 0, 0, 0});
  EXPECT_VALUES(result.scores, {0.25, 0});
}

Array noise(const Dims& shape) {
  return Array::random(shape, DType::UInt8, Placement::Dense, 1, 0, 256);
}

/// Leaves grey levels as they are.
yolo::Preset plain(std::string_view name, Size2d size) {
  yolo::Preset preset = yolo::preset(name, size);
  preset.std = {1, 1, 1};
  preset.channel_order = yolo::ChannelOrder::Rgb;
  return preset;
}

// Each image fills its allocation, so that a sanitizer sees a load that passes either end.
BACKEND_TEST(YoloPreprocess, ReadsNothingBeyondAnImage) {
  for (int64_t width = 1; width < 8; ++width) {
    const std::vector<uint8_t> bytes(width * 3, 7);
    const ConstView on_host = view(bytes.data(), {1, width, 3});
    const Tensor copy = to({}, on_host, tested_device());
    const ConstView image = tested_device().is_host() ? on_host : copy;
    for (const auto order : {yolo::ChannelOrder::Rgb, yolo::ChannelOrder::Bgr}) {
      const auto result = preprocess(context, image, plain("ppyoloe", {1, 20}), {order});
      EXPECT_VALUES(result.batch, Values(60, 7));
    }
  }
}

TEST(YoloPreprocess, AnImageGivesTheSameBitsInABatchLargeEnoughToStream) {
  const Array image = noise({40, 33, 3});
  const yolo::Preset preset = yolo::preset("yolov8", {101, 103});
  const std::vector<ConstView> images(104, image);
  const auto alone =
      bytes_in(preprocess({.backend = "reference"}, to({}, image, Device{}), preset).batch);
  const Tensor batch = preprocess({}, images, preset).batch;
  for (const int64_t i : {0, 1, 50, 103}) EXPECT_TRUE(bytes_in(batch.rows(i, i + 1)) == alone);
}

BACKEND_TEST(YoloPreprocess, InterpolatesBetweenPixelCentresAndPads) {
  const Array image = Array::of({1, 2}, {0, 100}, DType::UInt8);
  const auto [batch, letterboxes] = preprocess(context, image, plain("yolov8", {5, 4}));
  const Values expected{114, 114, 114, 114, 0,   25,  75,  100, 0,   25,
                        75,  100, 114, 114, 114, 114, 114, 114, 114, 114};
  EXPECT_VALUES(batch.view().sliced(1, 2, 3), expected);
  EXPECT_EQ(letterboxes[0].top, 1);
  EXPECT_EQ(letterboxes[0].scale_x, 2);
}

TEST(YoloPreprocess, RefusesBadArguments) {
  const yolo::Preset preset = yolo::preset("yolov8", 8);
  EXPECT_REFUSED(preprocess({}, noise({3, 8, 8}), preset),
                 {"yolo.preprocess: images[0]", "[3, 8, 8]"});
  EXPECT_REFUSED(preprocess({}, noise({0, 8, 3}), preset), {"images[0] must have sides from 1"});
  EXPECT_REFUSED(preprocess({}, Array({8, 8, 3}, DType::Float32), preset), {"uint8", "float32"},
                 ErrorKind::InvalidType);

  const Array out({1, 3, 8, 8}, DType::Float32);
  const View& all = out.view();
  const ConstView inside{all.buffer, all.byte_offset, DType::UInt8, {4, 4}, {4, 1}, all.device};
  EXPECT_REFUSED(preprocess({}, inside, preset, {}, out),
                 {"out must not share memory with images[0]"});
}

BACKEND_TEST(YoloPostprocess, TheLogitPrefilterLosesNoScoreThatIsJustAboveTheThreshold) {
  yolo::Preset preset = yolo::preset("yolox", 8, 1);
  preset.strides = {8};
  for (const double logit : {-80.0, -7.0, -1.0, 0.0, 2.0, 9.0, 16.0}) {
    const Array head = Array::of({1, 6, 1, 1}, {0, 0, 0, 0, 30, logit});
    const float score = portable_sigmoid(static_cast<float>(logit));
    for (const bool multi_label : {false, true}) {
      const auto count = [&](float threshold) {
        const yolo::PostprocessOptions options{.score_threshold = threshold,
                                               .multi_label = multi_label};
        return postprocess(context, head, preset, {}, options)[0].size();
      };
      EXPECT_EQ(count(std::nextafter(score, 0.0F)), 1) << logit;
      EXPECT_EQ(count(score), 0) << logit;
    }
  }
}

BACKEND_TEST(YoloPostprocess, DecodesRtDetrAndRefusesItAsCorners) {
  const Array row = Array::of({1, 1, 6}, {0.5, 0.5, 0.25, 0.5, 0.9, 0});
  const yolo::Letterbox stretched{{480, 640}, 640, 640, 1, 640.0 / 480};
  const auto found = postprocess(context, row, yolo::preset("rtdetr"), {&stretched, 1});
  EXPECT_VALUES(found[0].boxes, {240, 120, 400, 360});
  EXPECT_THROW(postprocess(context, row, yolo::preset("end_to_end")), Error);
}

/// A photo of 3000 x 1000 at 640.
const yolo::Letterbox kWide{{1000, 3000}, {213, 640}, 640, 640.0 / 3000, 213.0 / 1000, 0, 213};

BACKEND_TEST(YoloPostprocess, MapsKeypointsBackWithoutClipping) {
  yolo::Preset preset = yolo::preset("yolo26");
  preset.task = yolo::Task::Pose;
  preset.keypoints = {2, 3};
  const Array row =
      Array::of({1, 1, 12}, {0, 213, 640, 426, 0.9, 0, 320, 319.5, 0.75, -64, 0, 0.5});
  const auto found = postprocess(context, row, preset, {&kWide, 1});
  EXPECT_TRUE(is_close(found[0].keypoints.value(), {1500, 500, 0.75, -300, -1000, 0.5}, 1e-6));
  EXPECT_FALSE(found[0].masks || found[0].rotated_boxes);
}

BACKEND_TEST(YoloPostprocess, SuppressesRotatedBoxesByTheirOwnOverlap) {
  yolo::Preset preset = yolo::preset("yolov8", 640, 1);
  preset.task = yolo::Task::Obb;
  // The first two cross and have the same bounds. The third lies on the first.
  const Array rows = Array::of(
      {1, 6, 3}, {50, 50, 51, 50, 50, 51, 40, 40, 40, 4, 4, 4, 0.9, 0.8, 0.7, 0.75, -0.75, 0.75});
  const auto found = postprocess(context, rows, preset);
  EXPECT_VALUES(found[0].rotated_boxes.value(), {50, 50, 40, 4, 0.75, 50, 50, 40, 4, -0.75});
}

TEST_F(HostOnly, YoloPostprocessGivesMasksAndFindsTheirPreset) {
  const Array row = Array::of({1, 1, 7}, {2, 4, 5, 6, 0.9, 0, 1});
  const Array prototypes = Array::of({1, 1, 8, 8}, Values(64, 1));
  const std::vector<ConstView> outputs{prototypes, row};
  const auto presets = yolo::fitting_presets({}, outputs, 32);
  ASSERT_EQ(presets.size(), 1);
  const Masks masks = postprocess({}, outputs, presets[0])[0].masks.value();
  EXPECT_VALUES(masks.windows, {2, 4, 5, 6});
  EXPECT_VALUES(masks.pixels, {1, 1, 1, 1, 1, 1});
}

TEST_F(HostOnly, LetterboxMapsPointsBothWays) {
  EXPECT_TRUE(is_close(kWide.to_image({}, Array::of({2}, {320, 319.5})), {1500, 500}, 1e-6));
  EXPECT_TRUE(is_close(kWide.to_input({}, Array::of({2}, {1500, 500})), {320, 319.5}, 1e-6));
}

BACKEND_TEST(YoloPostprocess, MemoryFollowsTheCandidates) {
  Values rows(int64_t{84} * 8400);
  rows[7] = 320;
  rows[int64_t{4} * 8400 + 7] = 0.9F;
  const Array output = Array::of({1, 84, 8400}, rows);
  MeteredAllocator meter;
  const auto found =
      postprocess({.backend = context.backend, .scratch = &meter}, output, yolo::preset("yolov8"));
  EXPECT_VALUES(found[0].rows, {7});
  // For a GPU, the checks of values download a sample of the rows.
  EXPECT_TRUE(!tested_device().is_host() || meter.peak_bytes() < 8400) << meter.peak_bytes();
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
    const int ulp_exponent = std::max(std::ilogb(exact), -1022) - 52;
    ASSERT_LE(std::abs(portable_exp(x) - exact), std::ldexp(2.0L, ulp_exponent)) << x;
  }
  EXPECT_EQ(portable_exp(0.0), 1);
  EXPECT_EQ(portable_exp(709.79), kInf);
  EXPECT_EQ(portable_exp(1e300), kInf);
  EXPECT_EQ(portable_exp(-1e300), 0);
  EXPECT_TRUE(std::isnan(portable_exp(std::nan(""))));
}

template <class Float>
void check_portable_log() {
  using Limits = std::numeric_limits<Float>;
  const auto units_off = [](Float x) {
    const long double exact = std::log(static_cast<long double>(x));
    return std::ldexp(std::abs(portable_log(x) - exact), Limits::digits - 1 - std::ilogb(exact));
  };
  for (int i = 1; i < 50000; ++i) {
    const Float step = static_cast<Float>(i) / 50001;
    const int exponent = Limits::max_exponent - 1 -
                         i % (Limits::max_exponent - Limits::min_exponent + Limits::digits);
    for (const Float x : {step, 1 + step, std::ldexp(1 + step, exponent)}) {
      ASSERT_LE(units_off(x), 3) << x;
    }
  }
  EXPECT_EQ(portable_log<Float>(1), 0);
  EXPECT_EQ(portable_log<Float>(0), -kInf);
  EXPECT_EQ(portable_log<Float>(kInf), kInf);
  EXPECT_TRUE(std::isnan(portable_log<Float>(-1)));
  EXPECT_TRUE(std::isnan(portable_log(Limits::quiet_NaN())));
}

TEST(PortableLog, IsWithinThreeUnitsInTheLastPlace) {
  check_portable_log<float>();
  check_portable_log<double>();
}

}  // namespace
}  // namespace foveal::testing
