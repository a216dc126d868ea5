#include "core/strides.h"
#include "foveal/foveal.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

TEST(BufferCache, ReusesFreedMemoryUpToItsCap) {
  if (kAddressSanitizer) GTEST_SKIP() << "the cache is off under AddressSanitizer";
  const int64_t original = get_cache_limit();
  set_cache_limit(0);
  set_cache_limit(10 * kMebibyte);
  const auto address_for = [](int64_t bytes) {
    return Tensor({}, {bytes}, DType::UInt8).view().buffer;
  };
  EXPECT_EQ(address_for(4 * kMebibyte), address_for(4 * kMebibyte - 1000));
  EXPECT_EQ(cached_bytes(), 4 * kMebibyte);
  for (int64_t size = 1; size < 14; ++size) {
    address_for(size * kMebibyte);
    EXPECT_LE(cached_bytes(), 10 * kMebibyte);
  }
  set_cache_limit(0);
  EXPECT_EQ(cached_bytes(), 0);
  EXPECT_REFUSED(set_cache_limit(-1), {"set_cache_limit"});
  set_cache_limit(original);
}

TEST(Tensor, RefusesWhatItCannotHold) {
  for (const int64_t side : {int64_t{1} << 23, int64_t{1} << 40}) {
    EXPECT_REFUSED(Tensor({}, {side, side}, DType::Float32), {"cannot allocate"},
                   ErrorKind::OutOfMemory);
  }
  EXPECT_REFUSED(Tensor({}, {-1}, DType::Float32), {"negative"});
  const Tensor floats({}, {2}, DType::Float32);
  EXPECT_REFUSED(floats.elements<int32_t>(), {"holds float32"}, ErrorKind::InvalidType);
}

TEST(Scratch, StaysWithinItsStatedBound) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  // One vast window, and one vast row, are the hardest to split into tiles.
  for (const Dims& shape :
       {Dims{1, 1, 1500, 1500}, Dims{1, 1, 1, 1500000}, Dims{1, 1, 1500000, 1}}) {
    const Array x = Array::random(shape, DType::Float16);
    for (const Size2d kernel : {Size2d{shape[2], shape[3]}, Size2d{shape[2], 1}, Size2d{1, 1}}) {
      const auto run = [&](const Context& context) {
        im2sequence_backward(context, im2sequence(context, x, {kernel}), shape, {kernel});
      };
      EXPECT_LT(peak_scratch(run, 4), 6 * 2 * bytes_of(shape, DType::Float16) + 4 * 8 * kMebibyte);
    }
  }
}

TEST(Scratch, RingsForHighBoxesStayWithinTheBound) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  const Dims shape{1, 1, 600, 8000};
  Values rows;
  for (int x = 0; x < 2000; ++x) rows.insert(rows.end(), {0, 4.0 * x, 0, 4.0 * x + 2, 600});
  const Array boxes = Array::of({2000, 5}, rows);
  const Array grad = Array::random({2000, 1, 2, 2}, DType::Float16);
  const auto run = [&](const Context& c) { roi_align_backward(c, grad, boxes, shape, {}); };
  EXPECT_LT(peak_scratch(run, 4), 6 * bytes_of(shape, DType::Float16) + 4 * kMebibyte);
}

TEST(Scratch, RingsForCrowdedRotatedBoxesStayWithinTheBound) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  const Dims shape{1, 1, 800, 800};
  // One box asks for a high ring, and the specks for a second one, of doubles.
  Values rows{0, 400, 400, 800, 800, 0};
  for (int i = 0; i < 199; ++i) rows.insert(rows.end(), {0, 5, 5, 1, 1, 0});
  const Array boxes = Array::of({200, 6}, rows);
  const Array grad = Array::random({200, 1, 2, 2}, DType::Float16);
  const auto run = [&](const Context& c) {
    rotated::roi_align_backward(c, grad, boxes, shape, {});
  };
  EXPECT_LT(peak_scratch(run), 6 * bytes_of(shape, DType::Float16));
}

}  // namespace
}  // namespace foveal::testing
