// The smallest calls that reach every GPU kernel and cross its tiles: few enough for Oclgrind.

#include <iostream>

#include "foveal/foveal.h"
#include "support/checks.h"
#include "support/devices.h"

namespace foveal::testing {
namespace {

using Values = std::vector<double>;

Array floats(const Dims& shape, unsigned seed, double low = -1, double high = 1,
             Placement placement = Placement::Dense) {
  return Array::random(shape, DType::Float32, placement, seed, low, high);
}

class EveryKernel : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    for (const BackendInfo& info : describe_backends()) {
      if (info.name == tested_device_name()) std::cout << "Running on " << info.detail << '\n';
    }
  }

  void SetUp() override {
    if (tested_device_name().empty()) GTEST_SKIP() << "FOVEAL_TEST_DEVICE is not set";
  }

  /// Compares the arrays that `run` gives on the device and on the reference backend.
  static void compare(const std::function<std::vector<Tensor>(const Context&)>& run,
                      double tolerance = 0) {
    const std::vector<Tensor> expected = run({.backend = "reference"});
    const std::vector<Tensor> got = run(through_device());
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_GT(expected[i].size(), 0) << "array " << i;
      EXPECT_TRUE(is_close(got[i], values_of(expected[i]), tolerance)) << "array " << i;
    }
  }
};

TEST_F(EveryKernel, ElementwiseOperators) {
  const Array boxes = floats({5, 4}, 1, -5, 20, Placement::Misaligned);
  const Array x = Array::random({150, 7}, DType::Float16, Placement::Padded, 2);
  const Array pair = Array::of({2}, {3, 2});
  compare(
      [&](const Context& context) {
        Tensor largest(context, {}, DType::Float32);
        const Tensor decoded = yolo_decode(context, x, pair, pair, pair, {0.5, true, largest});
        return std::vector{box_clip(context, boxes, Array::of({2}, {9, 12})), decoded, largest,
                           box_iou(context, boxes, boxes)};
      },
      tolerance_of(DType::Float16));
}

TEST_F(EveryKernel, RoiAlign) {
  const Array boxes =
      Array::of({4, 5}, {1, 1, 1, 5, 4, 0, -30, -9, 40, 50, 0, 4, 4, 1, 1, 7, 0, 0, kNan, 2});
  for (const int64_t ratio : {0, 2}) {
    const int64_t channels = ratio == 0 ? 9 : 12;
    const Array x = floats({2, channels, 5, 6}, 1, -1, 1, kPlacements[ratio / 2]);
    compare(
        [&](Context context) {
          EXPECT_TRUE(is_refused([&] { roi_align(context, x, boxes, {1}); }, {"in box 3"}));
          context.check_values = false;
          const Tensor y = roi_align(context, x, boxes, {{2, 3}, 1, ratio});
          return std::vector{y,
                             roi_align_backward(context, y, boxes, x.view().shape, {{}, 1, ratio})};
        },
        1e-5);
  }
}

TEST_F(EveryKernel, Im2Sequence) {
  const Array sizes = Array::of({2, 2}, {5, 6, 3, 4});
  const Im2SequenceOptions options{.kernel_size = 3, .padding = 1, .sizes = sizes};
  for (const Placement placement : {Placement::Dense, Placement::ChannelsLast}) {
    const Array x = floats({2, 8, 5, 6}, 1, -1, 1, placement);
    compare(
        [&](const Context& context) {
          const Tensor rows = im2sequence(context, x, options).values;
          return std::vector{rows, im2sequence_backward(context, rows, {2, 8, 5, 6}, options)};
        },
        1e-5);
  }
}

TEST_F(EveryKernel, NmsOverTwoRounds) {
  const int64_t count = 1110;
  Values fields = random_values(4 * count, 1, 4, 20);
  for (int64_t box = 0; box < count; ++box) fields[4 * box] *= 40;
  fields[0] = kNan;
  const Array boxes = Array::of({count, 4}, fields);
  const Array scores = Array::random({count}, DType::Float64, Placement::Dense, 2);
  const Array offsets = Array::of({3}, {0, 10, count}, DType::Int32);
  compare([&](const Context& context) {
    const auto [indices, counts] = nms_padded(
        context, {boxes, offsets}, scores, {.max_detections = 1100, .box_format = BoxFormat::Xywh});
    return std::vector{indices, counts};
  });
}

TEST_F(EveryKernel, Yolo) {
  const Array image = Array::random({5, 9, 3}, DType::UInt8, Placement::Dense, 1, 0, 255);
  const yolo::Preset preset = yolo::preset("yolov8", 32, 2);
  const std::vector heads{floats({1, 66, 4, 4}, 2), floats({1, 66, 2, 2}, 3),
                          floats({1, 66, 1, 1}, 4)};
  const std::vector<ConstView> outputs(heads.begin(), heads.end());
  for (const bool check_values : {true, false}) {
    compare([&](Context context) {
      context.check_values = check_values;
      const auto [batch, letterboxes] = yolo::preprocess(context, image, preset);
      const auto found =
          yolo::postprocess(context, outputs, preset, letterboxes, {.multi_label = true})[0];
      return std::vector{batch, found.boxes, found.scores, found.classes, found.rows};
    });
  }
}

TEST_F(EveryKernel, SparseOperators) {
  const Array points = floats({150, 4}, 1, -0.5, 6);
  const Array weight = floats({3, 3, 3, 4, 5}, 2);
  compare(
      [&](const Context& context) {
        const sparse::Voxels voxels =
            sparse::voxelize(context, points, {{1, 1, 1}, {0, 0, 0, 6, 6, 6}, 2, 80});
        const SparseTensor& x = voxels.tensor;
        const sparse::Rulebook book =
            sparse::rulebook(context, x, {.kernel_size = {3}, .stride = {2}});
        const SparseTensor pooled = sparse::max_pool(context, x, book);
        const SparseTensor y = sparse::conv(context, x, book, weight);
        const auto gradients = sparse::conv_backward(context, y.values, x, book, weight);
        return std::vector{x.coords,
                           x.values,
                           voxels.point_voxel,
                           voxels.points.value_or(Tensor()),
                           sparse::export_pairs(context, book).pairs,
                           sparse::max_pool_backward(context, pooled.values, x, pooled, book,
                                                     {sparse::Ties::First}),
                           y.values,
                           sparse::from_dense(context, sparse::to_dense(context, y)).values,
                           gradients.input.value_or(Tensor()),
                           gradients.weight.value_or(Tensor()),
                           gradients.bias.value_or(Tensor())};
      },
      1e-4);
}

TEST_F(EveryKernel, WideConvolutions) {
  const Array coords = Array::of({3, 3}, {0, 0, 0, 0, 0, 1, 0, 0, 3}, DType::Int32);
  for (const int64_t channels : {20, 36}) {
    const Array values = floats({3, channels}, 1);
    const Array weight = floats({1, 1, channels, channels}, 2);
    compare(
        [&](const Context& context) {
          const SparseView x{coords, values, {1, 1, 4}};
          const sparse::Rulebook book = sparse::rulebook(context, x, {.kernel_size = {1}});
          const auto gradients = sparse::conv_backward(context, values, x, book, weight);
          return std::vector{gradients.input.value_or(Tensor()),
                             gradients.weight.value_or(Tensor())};
        },
        1e-5);
  }
}

}  // namespace
}  // namespace foveal::testing
