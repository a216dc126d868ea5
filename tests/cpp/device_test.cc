// What the operators' own tests cannot see of a GPU backend: memory, waiting and failure.

#include <numeric>
#include <thread>

#include "foveal/box_clip.h"
#include "foveal/boxes.h"
#include "foveal/nms.h"
#include "foveal/roi_align.h"
#include "foveal/runtime.h"
#include "support/checks.h"
#include "support/devices.h"

namespace foveal::testing {
namespace {

using Values = std::vector<double>;

class OnDevice : public ::testing::Test {
 protected:
  void SetUp() override {
    if (tested_device_name().empty()) GTEST_SKIP() << "FOVEAL_TEST_DEVICE is not set";
  }

  static Tensor sent(const ConstView& array) { return to({}, array, tested_device()); }
  static Values fetched(const ConstView& array) { return values_of(to({}, array, Device{})); }
};

TEST_F(OnDevice, ArraysSurviveTheRoundTrip) {
  for (const Placement placement : kPlacements) {
    const Array array = Array::random({2, 3, 4, 5}, DType::Float16, placement, 1);
    EXPECT_EQ(fetched(sent(array)), values_of(array));
  }
  EXPECT_EQ(fetched(sent(Array::of({3}, {1, 2, 3})).rows(1, 3)), (Values{2, 3}));
  EXPECT_EQ(fetched(sent(Array({0, 4}, DType::Float32))), Values{});
}

TEST_F(OnDevice, RefusesWhatItCannotDo) {
  const Array host = Array::of({1, 4}, {0, 0, 1, 1});
  const Tensor boxes = sent(host);
  EXPECT_TRUE(is_refused([&] { box_convert({}, boxes, BoxFormat::Xyxy, BoxFormat::Xywh); },
                         {"box_convert", tested_device_name()}, ErrorKind::Unsupported));
  EXPECT_TRUE(is_refused([&] { nms({}, boxes, Array::of({1}, {1}), {}); }, {"scores must be on"}));
  EXPECT_TRUE(is_refused([&] { to({}, host, {tested_device().type, 99}); }, {"no device", ":99"}));
}

TEST_F(OnDevice, TooLargeAResultIsAnErrorToRecoverFrom) {
  const Tensor x = sent(Array::of({1, 1, 1, 1}, {5}));
  const Tensor box = sent(Array::of({1, 5}, {0, 0, 0, 1, 1}));
  EXPECT_TRUE(is_refused([&] { roi_align({}, x, box, {1 << 20}); }, {"roi_align", "the result"},
                         ErrorKind::OutOfMemory));
  release_device_memory();
  EXPECT_EQ(fetched(roi_align({}, x, box, {1})), Values{5});
}

TEST_F(OnDevice, RunningOutOfScratchWritesNothing) {
  const Tensor boxes = sent(Array::random({1500, 4}, DType::Float32, Placement::Dense, 1));
  const Tensor scores = sent(Array::random({1500}, DType::Float32, Placement::Dense, 2));
  Tensor indices = sent(Array::of({1, 2}, {-7, -7}, DType::Int64));
  Tensor counts = sent(Array::of({1}, {-7}, DType::Int64));
  int64_t allowed = 0;
  for (;; ++allowed) {
    DeviceScratch scratch(allowed);
    const auto run = [&] {
      nms_padded({.scratch = &scratch}, boxes, scores, {.max_detections = 2}, indices, counts);
    };
    if (!is_refused(run, {"nms_padded: cannot allocate"}, ErrorKind::OutOfMemory)) break;
    ASSERT_EQ(scratch.live_bytes(), 0);
    ASSERT_EQ(fetched(indices), (Values{-7, -7}));
  }
  EXPECT_GT(allowed, 5);
  EXPECT_EQ(fetched(counts), Values{2});
}

TEST_F(OnDevice, NmsTakesLinearMemory) {
  const int64_t count = 40000;
  const Tensor boxes = sent(Array::of({count, 4}, Values(4 * count, 1)));
  DeviceScratch scratch;
  const Tensor kept = nms({.scratch = &scratch}, boxes, sent(Array::of({count}, Values(count))),
                          {.max_detections = 1});
  EXPECT_EQ(fetched(kept), Values{0});
  EXPECT_LT(scratch.peak_bytes(), 80 * count);
}

TEST_F(OnDevice, LargeTablesReachTheDevice) {
  for (const int64_t images : {300, 9000}) {
    Values sizes(2 * images);
    std::iota(sizes.begin(), sizes.end(), 1);
    const Array lengths = Array::of({images}, Values(images, 1), DType::Int32);
    const Array boxes = Array::of({images, 4}, Values(4 * images, 1e6));
    const Array info = Array::of({images, 2}, sizes);
    EXPECT_EQ(fetched(box_clip({}, RaggedView::from_lengths(sent(boxes), lengths), info).values),
              values_of(box_clip({}, RaggedView::from_lengths(boxes, lengths), info).values));
  }
}

TEST_F(OnDevice, ThreadsMayShareAStream) {
  const Array x = Array::random({1, 3, 9, 9}, DType::Float32, Placement::Dense, 1);
  const Tensor map = sent(x);
  std::vector<std::jthread> threads;
  for (const double side : {3.0, 5.0, 7.0}) {
    threads.emplace_back([&, side] {
      const Array box = Array::of({1, 5}, {0, 1, 1, side, side});
      for (int round = 0; round < 20; ++round) {
        EXPECT_TRUE(is_close(roi_align({}, x, box, {2}),
                             fetched(roi_align({}, map, sent(box), {2})), 1e-5));
      }
    });
  }
}

}  // namespace
}  // namespace foveal::testing
