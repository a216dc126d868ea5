#include "foveal/masks.h"

#include "foveal/yolo_masks.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

/// These operators have no GPU kernels.
Array on_host(const Dims& shape, const Values& values, DType dtype = DType::Float32) {
  return Array::of(shape, values, dtype, Placement::Dense, Device{});
}

TEST(Masks, OnesFillTheirBoxes) {
  const Masks pasted = paste_masks({}, on_host({2, 28, 28}, Values(size_t{2} * 28 * 28, 1)),
                                   on_host({2, 4}, {2, 2, 10, 10, -30, 0, -10, 4}), {16, 16});
  EXPECT_EQ(pasted.size(), 2);
  EXPECT_VALUES(pasted.windows, {2, 2, 10, 10, 0, 0, 0, 0});
  EXPECT_VALUES(masks::areas({}, pasted), {64, 0});
}

TEST(Masks, LogitsArePositiveLeftOfTheMiddle) {
  const Masks assembled =
      yolo::assemble_masks({}, on_host({2, 1, 2}, {1, 0, 0, 1}), on_host({1, 2}, {3, -3}),
                           on_host({1, 4}, {0.5, 0, 7, 1}), Size2d{2, 8});
  EXPECT_VALUES(masks::dense({}, assembled), {0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
}

TEST(Masks, RunsGoOnFromOneColumnToTheNext) {
  const Array windows = on_host({2, 4}, {0, 2, 1, 3, 1, 0, 3, 3}, DType::Int32);
  const Array pixels = on_host({7}, {1, 0, 9, 0, 1, 1, 0}, DType::UInt8);
  const MasksView given{{3, 4}, windows, pixels};
  // Runs of 2, 1, 9 and of 5, 3, 4.
  EXPECT_EQ(masks::rle({}, given), (std::vector<std::string>{"219", "534"}));
  const std::vector<ConstView> crops = masks::crops({}, given);
  EXPECT_EQ(crops[1].shape, (Dims{3, 2}));
  EXPECT_VALUES(crops[1], {0, 9, 0, 1, 1, 0});
}

TEST(Masks, PartsThatDoNotFitAreRefused) {
  const Array windows = on_host({1, 4}, {0, 0, 2, 3}, DType::Int64);
  const Array pixels = on_host({5}, Values(5, 1), DType::UInt8);
  EXPECT_REFUSED(masks::dense({}, {{3, 2}, windows, pixels}), {"pixels must have the 6"});
  EXPECT_REFUSED(masks::crops({}, {{2, 3}, windows, pixels}), {"windows must be", "row 0"});
}

}  // namespace
}  // namespace foveal::testing
