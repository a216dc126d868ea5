// What the operators' own tests cannot see of a GPU backend: memory, waiting and failure.

#include <numeric>
#include <thread>

#include "foveal/foveal.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

class OnDevice : public ::testing::Test {
 protected:
  void SetUp() override {
    if (tested_device_name().empty()) GTEST_SKIP() << "FOVEAL_TEST_DEVICE is not set";
  }
};

Array on_host(const Dims& shape, const Values& values, DType dtype = DType::Float32,
              Placement placement = Placement::Dense) {
  return Array::of(shape, values, dtype, placement, Device{});
}

Tensor sent(const ConstView& array) { return to({}, array, tested_device()); }

TEST_F(OnDevice, ArraysSurviveTheRoundTrip) {
  for (const Placement placement : kPlacements) {
    const Array array = on_host({2, 3, 4, 5}, random_values(120, 1), DType::Float16, placement);
    EXPECT_EQ(values_of(sent(array)), values_of(array));
  }
  EXPECT_VALUES(sent(on_host({3}, {1, 2, 3})).rows(1, 3), {2, 3});
  EXPECT_EQ(values_of(sent(on_host({0, 4}, {}))), Values{});
}

TEST_F(OnDevice, RefusesWhatItCannotDo) {
  const Array host = on_host({1, 4}, {0, 0, 1, 1});
  const Tensor boxes = sent(host);
  EXPECT_REFUSED(nms({}, boxes, on_host({1}, {1}), {}), {"scores must be on"});
  EXPECT_REFUSED(to({}, host, {tested_device().type, 99}), {"no device", ":99"});
}

TEST_F(OnDevice, TooLargeAResultIsAnErrorToRecoverFrom) {
  const Array x = Array::of({1, 1, 1, 1}, {5});
  const Array box = Array::of({1, 5}, {0, 0, 0, 1, 1});
  EXPECT_REFUSED(roi_align({}, x, box, {1 << 20}), {"roi_align", "the result"},
                 ErrorKind::OutOfMemory);
  release_device_memory();
  EXPECT_VALUES(roi_align({}, x, box, {1}), {5});
}

TEST_F(OnDevice, RunningOutOfScratchWritesNothing) {
  const Array boxes = Array::random({1500, 4});
  const Array scores = Array::random({1500}, DType::Float32, Placement::Dense, 2);
  const Array indices = Array::of({1, 2}, {-7, -7}, DType::Int64);
  const Array counts = Array::of({1}, {-7}, DType::Int64);
  const auto run = [&](const Context& context) {
    nms_padded(context, boxes, scores, {.max_detections = 2}, indices, counts);
  };
  EXPECT_GT(expect_clean_failures({indices, counts}, run, "nms_padded: cannot allocate"), 5);
  EXPECT_VALUES(counts, {2});
}

TEST_F(OnDevice, NmsTakesLinearMemory) {
  const int64_t count = 40000;
  const Array boxes = Array::of({count, 4}, Values(4 * count, 1));
  MeteredAllocator scratch(INT64_MAX, tested_device());
  const Tensor kept =
      nms({.scratch = &scratch}, boxes, Array::of({count}, Values(count)), {.max_detections = 1});
  EXPECT_VALUES(kept, {0});
  EXPECT_LT(scratch.peak_bytes(), 80 * count);
}

TEST_F(OnDevice, LargeTablesReachTheDevice) {
  for (const int64_t images : {300, 9000}) {
    Values sizes(2 * images);
    std::iota(sizes.begin(), sizes.end(), 1);
    const Array lengths = on_host({images}, Values(images, 1), DType::Int32);
    const Array boxes = on_host({images, 4}, Values(4 * images, 1e6));
    const Array info = on_host({images, 2}, sizes);
    EXPECT_EQ(values_of(box_clip({}, RaggedView::from_lengths(sent(boxes), lengths), info).values),
              values_of(box_clip({}, RaggedView::from_lengths(boxes, lengths), info).values));
  }
}

TEST_F(OnDevice, ThreadsMayShareAStream) {
  const Array x = on_host({1, 3, 9, 9}, random_values(243, 1));
  const Tensor map = sent(x);
  std::vector<std::jthread> threads;
  for (const double side : {3.0, 5.0, 7.0}) {
    threads.emplace_back([&, side] {
      const Array box = on_host({1, 5}, {0, 1, 1, side, side});
      for (int round = 0; round < 20; ++round) {
        EXPECT_TRUE(is_close(roi_align({}, x, box, {2}),
                             values_of(roi_align({}, map, sent(box), {2})), 1e-5));
      }
    });
  }
}

}  // namespace
}  // namespace foveal::testing
