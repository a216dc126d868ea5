#include "core/strides.h"
#include "foveal/foveal.h"
#include "support/checks.h"
#include "support/platform.h"

namespace foveal::testing {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

bool has_cpu_backend() { return std::ranges::count(backends(), "cpu") == 1; }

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
  EXPECT_TRUE(is_refused([] { set_cache_limit(-1); }, {"set_cache_limit"}));
  set_cache_limit(original);
}

TEST(Tensor, RefusesWhatItCannotHold) {
  for (const int64_t side : {int64_t{1} << 23, int64_t{1} << 40}) {
    EXPECT_TRUE(is_refused(
        [&] {
          Tensor({}, {side, side}, DType::Float32);
        },
        {"cannot allocate"}, ErrorKind::OutOfMemory));
  }
  EXPECT_TRUE(is_refused([] { Tensor({}, {-1}, DType::Float32); }, {"negative"}));
  const Tensor floats({}, {2}, DType::Float32);
  EXPECT_TRUE(
      is_refused([&] { floats.elements<int32_t>(); }, {"holds float32"}, ErrorKind::InvalidType));
}

/// Calls that take scratch: with strided arrays, most of all.
struct Calls {
  Array x = Array::random({2, 20, 30, 30}, DType::Float16, Placement::Strided, 1);
  Array rois = Array::of({2, 5}, {0, 1, 1, 20, 20, 1, 3, 3, 29, 9});
  Array pooled = Array::random({2, 20, 7, 7}, DType::Float16, Placement::Strided, 2);
  Array windows = Array::random({1568, 180}, DType::Float16, Placement::Strided, 3);
  Array boxes = Array::random({900, 4}, DType::Float16, Placement::Strided, 4);
  Array pair = Array::of({2}, {8, 8});

  using Run = std::function<void(const Context&, const View&)>;

  /// Each call, and an array like its output.
  std::vector<std::pair<Run, ConstView>> all() const {
    const Dims shape = x.view().shape;
    return {
        {[this](auto& context, auto& out) { roi_align(context, x, rois, {7}, out); }, pooled},
        {[=, this](auto& context, auto& out) {
           roi_align_backward(context, pooled, rois, shape, {}, out);
         },
         x},
        {[this](auto& context, auto& out) { im2sequence(context, x, {3}, out); }, windows},
        {[=, this](auto& context, auto& out) {
           im2sequence_backward(context, windows, shape, {3}, out);
         },
         x},
        {[this](auto& context, auto& out) { box_clip(context, boxes, pair, {}, out); }, boxes},
        {[this](auto& context, auto& out) { yolo_decode(context, x, pair, pair, pair, {}, out); },
         x},
    };
  }
};

TEST(Scratch, RunningOutWritesNothingAndLeaksNothing) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  const Calls calls;
  for (const auto& [run, like] : calls.all()) {
    for (const Placement placement : {Placement::Dense, Placement::Strided}) {
      const Array out(like.shape, like.dtype, placement);
      const auto untouched = bytes_in(out);
      int64_t allowed = 0;
      for (bool done = false; !done; ++allowed) {
        MeteredAllocator meter(allowed);
        try {
          run({.scratch = &meter}, out);
          done = true;
        } catch (const Error& error) {
          ASSERT_EQ(error.kind(), ErrorKind::OutOfMemory);
          EXPECT_TRUE(bytes_in(out) == untouched);
        }
        EXPECT_EQ(meter.live_bytes(), 0);
      }
      EXPECT_GT(allowed, 1) << "the call took no scratch from the context";
    }
  }
}

TEST(Scratch, StaysWithinItsStatedBound) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  // One vast window, and one vast row, leave the least room for tiles.
  for (const Dims& shape :
       {Dims{1, 1, 1500, 1500}, Dims{1, 1, 1, 1500000}, Dims{1, 1, 1500000, 1}}) {
    const Array x = Array::random(shape, DType::Float16, Placement::Dense, 1);
    for (const Size2d kernel : {Size2d{shape[2], shape[3]}, Size2d{shape[2], 1}, Size2d{1, 1}}) {
      MeteredAllocator meter;
      EagerExecutor threads(4);
      const Context context{.executor = &threads, .scratch = &meter};
      im2sequence_backward(context, im2sequence(context, x, {kernel}), shape, {kernel});
      EXPECT_LT(meter.peak_bytes(), 6 * 2 * bytes_of(shape, DType::Float16) + 4 * 8 * kMebibyte);
    }
  }
}

TEST(Scratch, RingsForHighBoxesStayWithinTheBound) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  const Dims shape{1, 1, 600, 8000};
  std::vector<double> rows;
  for (int x = 0; x < 2000; ++x) rows.insert(rows.end(), {0, 4.0 * x, 0, 4.0 * x + 2, 600});
  const Array boxes = Array::of({2000, 5}, rows);
  const Array grad = Array::random({2000, 1, 2, 2}, DType::Float16, Placement::Dense, 1);
  MeteredAllocator meter;
  EagerExecutor threads(4);
  roi_align_backward({.executor = &threads, .scratch = &meter}, grad, boxes, shape, {});
  EXPECT_LT(meter.peak_bytes(), 6 * bytes_of(shape, DType::Float16) + 4 * kMebibyte);
}

}  // namespace
}  // namespace foveal::testing
