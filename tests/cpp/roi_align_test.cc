#include "foveal/roi_align.h"

#include <cmath>
#include <numeric>

#include "core/strides.h"
#include "core/text.h"
#include "foveal/runtime.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

using Values = std::vector<double>;

struct Case {
  std::string name;
  Dims map;
  int64_t boxes;
  double largest_side;
  RoiAlignOptions options;
  bool is_large = false;  // Run in one type and two placements only.

  Dims pooled() const {
    return {boxes, map[1], options.output_size.height, options.output_size.width};
  }

  /// Some stick out of the map, lie outside it, or are inverted.
  Array rois(DType dtype, Placement placement) const {
    Values rows = random_values(5 * boxes, 1, 0, 1);
    for (double* row = rows.data(); row < rows.data() + rows.size(); row += 5) {
      row[0] = std::floor(row[0] * static_cast<double>(map[0]));
      for (int axis = 0; axis < 2; ++axis) {
        const double start = (1.3 * row[1 + axis] - 0.25) * static_cast<double>(map[3 - axis]);
        row[1 + axis] = start / options.spatial_scale;
        row[3 + axis] =
            (start + (1.15 * row[3 + axis] - 0.15) * largest_side) / options.spatial_scale;
      }
    }
    return Array::of({boxes, 5}, rows, dtype, placement);
  }
};

const std::vector<Case> kCases{
    {"one channel", {2, 1, 9, 11}, 9, 8, {{3, 2}, 0.5, 2}},
    {"three channels, adaptive", {3, 3, 13, 37}, 12, 30, {{2, 3}}},
    {"a tail of channels", {2, 19, 11, 18}, 7, 10, {{5, 4}, 0.25, 2, false}},
    {"wide channel blocks", {1, 70, 6, 7}, 3, 6, {{2, 2}, 1, 1}},
    {"one bin", {1, 8, 20, 20}, 6, 30, {1, 1, 0, false}},
    {"one pixel", {2, 5, 1, 1}, 8, 2, {{2, 3}, 1, 3}},
    {"sparse samples", {1, 2, 40, 150}, 5, 140, {{3, 3}, 1, 2}},
    {"no boxes", {2, 3, 4, 4}, 0, 1, {2}},
    {"no channels", {2, 0, 4, 4}, 3, 4, {2}},
    {"no pixels", {2, 3, 0, 4}, 3, 4, {2}},
    {"several bands and strips", {1, 5, 30, 1100}, 10, 500, {{7, 5}}, true},
    {"a ring that wraps", {2, 17, 150, 70}, 120, 7, {{3, 3}, 1, 2}, true},
    {"a ring with gaps", {1, 66, 200, 40}, 12, 9, {{2, 2}}, true},
    {"a shallow ring", {1, 3, 150, 130}, 150, 6, {{3, 3}, 1, 2}, true},
    {"several passes of channels", {1, 150, 5, 70}, 3, 80, {{2, 3}}, true},
    {"more plans than are kept", {1, 2, 12, 12}, 5000, 12, {{1, 2}, 1, 1}, true},
    {"a ring beyond the cache", {1, 5, 60, 3000}, 400, 80, {{3, 1}}, true},
    {"too large for a ring", {1, 5, 300, 300}, 6, 900, {{2, 2}, 1, 2}, true},
};

void for_each_variant(const std::function<void(const Case&, DType, Placement)>& check) {
  for (const Case& test : kCases) {
    for (const DType dtype : kFloats) {
      for (const Placement placement : kPlacements) {
        const bool is_usual = placement == Placement::Dense || placement == Placement::ChannelsLast;
        if (test.is_large && !(is_usual && dtype == DType::Float32)) continue;
        SCOPED_TRACE(text(test.name, ", ", dtype, ", ", name_of(placement)));
        check(test, dtype, placement);
      }
    }
  }
}

TEST(RoiAlign, ForwardMatchesTheReference) {
  size_t variant = 0;
  for_each_variant([&](const Case& test, DType dtype, Placement placement) {
    const Array x = Array::random(test.map, dtype, placement, 2);
    const Array boxes = test.rois(kFloats[variant++ % 4], placement);
    expect_parity(
        test.pooled(), dtype, placement,
        [&](const Context& context, const View& out) {
          roi_align(context, x, boxes, test.options, out);
        },
        tolerance_of(dtype));
  });
}

TEST(RoiAlign, BackwardMatchesTheReference) {
  for_each_variant([](const Case& test, DType dtype, Placement placement) {
    const Array grad = Array::random(test.pooled(), dtype, placement, 3);
    const Array boxes = test.rois(DType::Float32, Placement::Dense);
    expect_parity(
        test.map, dtype, placement,
        [&](const Context& context, const View& out) {
          roi_align_backward(context, grad, boxes, test.map, test.options, out);
        },
        tolerance_of(dtype));
  });
}

TEST(RoiAlign, LayoutsOfInputAndResultMayDiffer) {
  const Case& test = kCases[3];
  const Array boxes = test.rois(DType::Float32, Placement::Dense);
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
    expect_parity([&](const Context& context) { return roi_align(context, x, boxes, options); },
                  1e-5);
    expect_parity(
        [&](const Context& context) {
          return roi_align_backward(context, grad, boxes, test.map, options);
        },
        1e-5);
  }
}

TEST(RoiAlign, BackwardIsTheAdjointOfForward) {
  for (const Case& test : kCases) {
    SCOPED_TRACE(test.name);
    const Array x = Array::random(test.map, DType::Float64, Placement::Dense, 2);
    const Array grad = Array::random(test.pooled(), DType::Float64, Placement::Dense, 3);
    const Array boxes = test.rois(DType::Float64, Placement::Dense);
    on_every_backend([&](const Context& context) {
      EXPECT_NEAR(dot(roi_align(context, x, boxes, test.options), grad),
                  dot(x, roi_align_backward(context, grad, boxes, test.map, test.options)), 1e-11);
    });
  }
}

Array counting_map() {
  Values values(16);
  std::iota(values.begin(), values.end(), 0);
  return Array::of({1, 1, 4, 4}, values);
}

void expect_pooled(const Values& box, const RoiAlignOptions& options, double pooled,
                   const Values& gradient = {}) {
  const Array boxes = Array::of({1, 5}, box);
  on_every_backend([&](const Context& context) {
    EXPECT_FLOAT_EQ(values_of(roi_align(context, counting_map(), boxes, options))[0], pooled);
    if (gradient.empty()) return;
    const Tensor dx =
        roi_align_backward(context, Array::of({1, 1, 1, 1}, {16}), boxes, {1, 1, 4, 4}, options);
    EXPECT_TRUE(is_close(dx, gradient, 1e-6));
  });
}

TEST(RoiAlign, GivesTheWorkedExamples) {
  for (const int64_t ratio : {0, 2}) {
    expect_pooled({0, 1, 1, 3, 3}, {1, 1, ratio}, 7.5,
                  {0, 0, 0, 0, 0, 4, 4, 0, 0, 4, 4, 0, 0, 0, 0, 0});
    expect_pooled({0, 1, 1, 3, 3}, {1, 1, ratio, false}, 10,
                  {0, 0, 0, 0, 0, 1, 2, 1, 0, 2, 4, 2, 0, 1, 2, 1});
  }
  expect_pooled({0, 1.5, 1.5, 2, 2}, {1}, 6.25, {0, 0, 0, 0, 0, 9, 3, 0, 0, 3, 1, 0, 0, 0, 0, 0});
  expect_pooled({0, 3, 3, 6, 6}, {1}, 60.0 / 9);
}

TEST(RoiAlign, InvertedBoxIsZeroOrMirrored) {
  expect_pooled({0, 3, 1, 1, 3}, {1}, 0, Values(16, 0));
  expect_pooled({0, 2, 2, 2, 2}, {1}, 0, Values(16, 0));
  on_every_backend([](const Context& context) {
    const Tensor out =
        roi_align(context, counting_map(), Array::of({1, 5}, {0, 3, 3, 1, 1}), {2, 1, 1});
    EXPECT_TRUE(is_close(out, {10, 9, 6, 5}, 0));
  });
}

TEST(RoiAlign, HugeBoxesCostNoMoreThanTheMap) {
  expect_pooled({0, 0, 0, 65536, 65536}, {1}, 225 * 0x1p-32);
  expect_pooled({0, -65536, -65536, 65536, 65536}, {1}, 270 * 0x1p-34);
  expect_pooled({0, 0, 0, 3e38, 3e38}, {1, 1, 2}, 0);
  for (const double far : {1e12, 1e30, 3e38}) {
    on_every_backend([&](const Context& context) {
      const Array boxes = Array::of({2, 5}, {0, -far, -far, far, far, 0, 0, 0, far, far});
      EXPECT_TRUE(is_close(roi_align(context, counting_map(), boxes, {3}), Values(18, 0), 1e-12));
    });
  }
  on_every_backend([](const Context& context) {
    const Tensor dx = roi_align_backward(context, Array::of({1, 1, 1, 1}, {1e12}),
                                         Array::of({1, 5}, {0, 0, 0, 1e6, 1e6}), {1, 1, 4, 4}, {});
    EXPECT_TRUE(is_close(dx, {1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1, 2, 2, 2, 2, 4}, 1e-5));
  });
}

TEST(RoiAlign, NarrowFeaturesKeepWideGeometry) {
  Values stripes(8192);
  for (size_t i = 0; i < stripes.size(); ++i) stripes[i] = static_cast<double>(i % 2);
  for (const DType dtype : kFloats) {
    on_every_backend([&](const Context& context) {
      const Tensor out = roi_align(context, Array::of({1, 1, 2, 4096}, stripes, dtype),
                                   Array::of({1, 5}, {0, 3001, 0, 3002, 1}), {1, 1, 1});
      EXPECT_TRUE(is_close(out, {1}, 0));
    });
  }
}

TEST(RoiAlign, UntouchedPixelsHaveNoEffect) {
  Values values(18, kNan);
  values[4] = kInf;
  values[13] = 5;
  // The first box samples the centre pixel exactly, and the second lies outside.
  const Array boxes = Array::of({2, 5}, {0, 1, 1, 2, 2, 0, -9, -9, -5, -5});
  for (const Placement placement : {Placement::Dense, Placement::ChannelsLast}) {
    on_every_backend([&](const Context& context) {
      const Array x = Array::of({1, 2, 3, 3}, values, DType::Float32, placement);
      EXPECT_TRUE(is_close(roi_align(context, x, boxes, {1, 1, 1}), {kInf, 5, 0, 0}, 0));
    });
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

TEST(RoiAlign, CountsOffsetsAndIndicesAgree) {
  const Array x = Array::random({3, 2, 6, 6}, DType::Float32, Placement::Dense, 1);
  const Array indexed = Array::of({3, 5}, {0, 1, 1, 4, 4, 2, 0, 1, 5, 3, 2, 2, 2, 6, 6});
  const ConstView corners = indexed.view().sliced(1, 1, 5);
  on_every_backend([&](const Context& context) {
    const auto expected = bytes_in(roi_align(context, x, indexed, {2}));
    for (const DType dtype : {DType::Int32, DType::Int64}) {
      const Array counts = Array::of({3}, {1, 0, 2}, dtype);
      const Array offsets = Array::of({4}, {0, 1, 1, 3}, dtype, Placement::Strided);
      EXPECT_TRUE(bytes_in(roi_align(context, x, RaggedView::from_lengths(corners, counts), {2})) ==
                  expected);
      EXPECT_TRUE(bytes_in(roi_align(context, x, {corners, offsets}, {2})) == expected);
    }
  });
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
      EXPECT_TRUE(is_refused([&] { roi_align(context, counting_map(), boxes, {1}, out); },
                             {"roi_align: boxes", fault.second, "in box 1"}));
      EXPECT_TRUE(is_close(out, {-7, -7}, 0));
      EXPECT_TRUE(is_refused(
          [&] {
            roi_align_backward(context, out, boxes, {1, 1, 4, 4}, {});
          },
          {"in box 1"}));
      context.check_values = false;
      EXPECT_TRUE(is_close(roi_align(context, counting_map(), boxes, {1}), {7.5, 0}, 0));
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
  EXPECT_TRUE(
      is_refused([&] { roi_align({}, box, box, {1}); }, {"x must be [N, C, H, W]", "[1, 5]"}));
  EXPECT_TRUE(is_refused([&] { roi_align({}, x, corners, {1}); }, {"boxes", "[R, 5]", "[1, 4]"}));
  EXPECT_TRUE(is_refused([&] { roi_align({}, x, {corners, offsets}, {1}); }, {"1 images, got 2"}));
  EXPECT_TRUE(is_refused([&] { roi_align({}, x, box, {{2, 0}}); }, {"output_size", "at least 1"}));
  EXPECT_TRUE(is_refused([&] { roi_align({}, x, box, {1, kNan}); }, {"spatial_scale"}));
  EXPECT_TRUE(is_refused([&] { roi_align({}, x, box, {1, 1, 1 << 20}); }, {"sampling_ratio"}));
  EXPECT_TRUE(
      is_refused([&] { roi_align({}, x, box, {4}, x); }, {"out must not share memory with x"}));
  EXPECT_TRUE(is_refused(
      [&] {
        roi_align_backward({}, x, box, {1, 2, 4, 4}, {});
      },
      {"grad", "[1, 2, 4, 4]"}));
  for (const int64_t side : {1 << 20, 1 << 29, (1 << 30) - 1}) {
    EXPECT_TRUE(is_refused([&] { roi_align({}, x, box, {side}); }, {"roi_align:", "the result"},
                           ErrorKind::OutOfMemory));
  }
}

TEST(RoiAlign, ScratchStaysWithinItsBound) {
  // Many boxes over a long, thin map have plans far larger than the arrays.
  const Case thin{"", {1, 2, 2, 30000}, 400, 30000, {1}};
  for (const Case& test : {thin, kCases[10], kCases[12], kCases[13]}) {
    const Array x = Array::random(test.map, DType::Float16, Placement::Dense, 2);
    const Array boxes = test.rois(DType::Float32, Placement::Dense);
    MeteredAllocator meter;
    EagerExecutor one(1);
    const Context context{.executor = &one, .scratch = &meter};
    if (backends()[0] != "cpu") GTEST_SKIP() << "built without Highway";
    roi_align_backward(context, roi_align(context, x, boxes, test.options), boxes, test.map,
                       test.options);
    const int64_t arrays = bytes_of(test.map, DType::Float16) +
                           bytes_of(test.pooled(), DType::Float16) + 20 * test.boxes;
    EXPECT_LT(meter.peak_bytes(), 6 * arrays + (8 << 20)) << test.name;
  }
}

}  // namespace
}  // namespace foveal::testing
