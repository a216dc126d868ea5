#include "foveal/ocr.h"

#include "foveal/rotated.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

BACKEND_TEST(Ocr, CropsTheLineThatItFinds) {
  // A photo whose grey level is its x, and a map of twice its size with one line.
  Values levels;
  for (int i = 0; i < 16 * 32; ++i) levels.push_back(i % 32);
  const Array photo = Array::of({16, 32}, levels, DType::UInt8);
  const ocr::Preprocessed input = ocr::preprocess(context, photo, {.min_side = 32});
  ASSERT_EQ(input.batch.shape(), (Dims{1, 3, 32, 64}));
  Values map(32 * 64);
  for (int y = 10; y < 14; ++y) std::fill_n(map.begin() + y * 64 + 20, 12, 0.75);

  const ocr::Lines lines = ocr::find_lines(context, Array::of({1, 1, 32, 64}, map),
                                           input.letterboxes[0], {.unclip_ratio = 4.0 / 3});
  EXPECT_VALUES(lines.boxes, {13, 6, 8, 4, 0});
  EXPECT_VALUES(lines.scores, {0.75});
  const Tensor corners = rotated::corners(context, lines.boxes);
  EXPECT_VALUES(corners, {9, 4, 17, 4, 17, 8, 9, 8});
  EXPECT_VALUES(rotated::from_points(context, corners), {13, 6, 8, 4, 0});

  const ocr::Normalization raw{.mean = {0, 0, 0}, .std = {1, 1, 1}};
  const ocr::Crops crops = ocr::crop_lines(context, photo, lines.boxes,
                                           {.height = 1, .min_width = 3, .normalization = raw});
  EXPECT_VALUES(crops.widths, {2});
  EXPECT_VALUES(crops.batch, {10.5, 14.5, 0, 10.5, 14.5, 0, 10.5, 14.5, 0});
}

BACKEND_TEST(Ocr, ABlankSeparatesRepeats) {
  const Array scores = Array::of({1, 4, 2}, {0, 1, 0.4, 0.6, 1, 0, 0.25, 0.75});
  const ocr::Decoded decoded = ocr::ctc_decode(context, scores);
  EXPECT_VALUES(decoded.tokens[0], {1, 1});
  EXPECT_VALUES(decoded.confidences, {0.875});
}

}  // namespace
}  // namespace foveal::testing
