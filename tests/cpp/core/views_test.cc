#include <cmath>

#include "foveal/dlpack.h"
#include "foveal/foveal.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

TEST(View, KnowsItsLayout) {
  float data[24] = {};
  const View planar = view(data, {1, 2, 3, 4});
  const View packed = view(data, {1, 2, 3, 4}, Layout::ChannelsLast);
  EXPECT_TRUE(planar.strides == (Dims{24, 12, 4, 1}));
  EXPECT_TRUE(packed.strides == (Dims{24, 1, 8, 2}));
  EXPECT_TRUE(planar.is_dense() && !planar.is_dense(Layout::ChannelsLast));
  EXPECT_TRUE(packed.is_dense(Layout::ChannelsLast) && packed.permuted({0, 2, 3, 1}).is_dense());
  EXPECT_FALSE(planar.sliced(3, 1, 3).is_dense());
  EXPECT_REFUSED(planar.permuted({0, 1, 1, 2}), {"each axis once"});
  EXPECT_REFUSED(planar.sliced(1, 0, 3), {"sliced"});
}

TEST(View, ComesFromADlpackTensor) {
  int32_t data[7] = {9, 0, 1, 2, 3, 4, 5};
  int64_t shape[2] = {2, 3};
  int64_t strides[2] = {1, 2};
  DLTensor tensor{data, {kDLCPU, 0}, 2, {kDLInt, 32, 1}, shape, nullptr, 4};
  EXPECT_VALUES(view(tensor), {0, 1, 2, 3, 4, 5});
  tensor.strides = strides;
  EXPECT_VALUES(view(tensor), {0, 2, 4, 1, 3, 5});
  tensor.dtype.lanes = 2;
  EXPECT_REFUSED(view(tensor), {"DLPack type"}, ErrorKind::InvalidType);
}

TEST(View, IsRefusedWhenMalformed) {
  const Array size = Array::of({2}, {4, 4});
  const Array good({3, 4}, DType::Float32);
  const auto refuses = [&](const std::function<void(ConstView&)>& damage, const std::string& part) {
    ConstView boxes = good;
    damage(boxes);
    return is_refused([&] { box_clip({}, boxes, size); }, {"box_clip: boxes", part});
  };
  EXPECT_TRUE(refuses([](ConstView& v) { v.buffer = nullptr; }, "null buffer"));
  EXPECT_TRUE(refuses([](ConstView& v) { v.shape[0] = -3; }, "impossible shape"));
  EXPECT_TRUE(refuses([](ConstView& v) { v.shape[0] = int64_t{1} << 62; }, "impossible shape"));
  EXPECT_TRUE(refuses([](ConstView& v) { v.strides[0] = int64_t{1} << 62; }, "impossible strides"));
  EXPECT_TRUE(refuses([](ConstView& v) { v.strides = {1}; }, "impossible strides"));
  for (const int64_t rows : {0, 1}) {
    const auto unreached = [&](ConstView& v) {
      v.shape[0] = rows;
      v.strides[0] = INT64_MIN;
    };
    EXPECT_TRUE(refuses(unreached, "impossible strides"));
  }
  const Array target({3, 4}, DType::Float32);
  View repeating = target;
  repeating.strides[0] = 2;
  EXPECT_REFUSED(box_clip({}, good, size, {}, repeating), {"out must not overlap itself"});
}

TEST(Ragged, IsRefusedUnlessItCoversItsRows) {
  const Array boxes({3, 4}, DType::Float32);
  const Array sizes = Array::of({2, 2}, {4, 4, 4, 4});
  const auto refuses = [&](const Values& numbers, bool are_lengths, const std::string& part) {
    const Array given = Array::of({std::ssize(numbers)}, numbers, DType::Int64);
    const RaggedView batch =
        are_lengths ? RaggedView::from_lengths(boxes, given) : RaggedView(boxes, given);
    return is_refused([&] { box_clip({}, batch, sizes); }, {"of boxes", part});
  };
  EXPECT_TRUE(refuses({}, false, "start with 0"));
  EXPECT_TRUE(refuses({1, 2, 3}, false, "start with 0, got 1"));
  EXPECT_TRUE(refuses({0, 5, 3}, false, "not fall, got 3 after 5"));
  EXPECT_TRUE(refuses({0, 1, 2}, false, "its 3 rows, got 2"));
  EXPECT_TRUE(refuses({4, -1}, true, "not be negative"));
  EXPECT_TRUE(refuses({0x1p62, 0x1p62}, true, "add up to its 3 rows"));
  EXPECT_REFUSED(box_clip({}, {boxes, Array::of({3}, {0, 1, 3})}, sizes),
                 {"offsets must be int32 or int64"}, ErrorKind::InvalidType);
}

/// Each finite value survives a round trip, and the midpoint after it goes to the even neighbour.
template <class Narrow>
void expect_nearest_even(uint16_t infinity) {
  const auto value_of = [](int bits) {
    return static_cast<float>(std::bit_cast<Narrow>(static_cast<uint16_t>(bits)));
  };
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const float middle = value_of(bits) + (value_of(bits + 1) - value_of(bits)) / 2;
    ASSERT_EQ(Narrow(-value_of(bits)).bits, bits | 0x8000);
    ASSERT_EQ(Narrow(middle).bits, bits + bits % 2);
    ASSERT_EQ(Narrow(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Narrow(std::nextafter(middle, HUGE_VALF)).bits, bits + 1);
  }
  EXPECT_EQ(value_of(infinity), HUGE_VALF);
  EXPECT_EQ(Narrow(std::numeric_limits<float>::max()).bits, infinity);
  EXPECT_TRUE(std::isnan(static_cast<float>(Narrow(std::bit_cast<float>(0x7F800001)))));
}

TEST(NarrowFloats, RoundToNearestEven) {
  EXPECT_EQ(Float16(1.0F).bits, 0x3C00);
  EXPECT_EQ(Float16(0x1p-24F).bits, 1);
  EXPECT_EQ(Float16(65519.0F).bits, 0x7BFF);
  EXPECT_EQ(Float16(65520.0F).bits, 0x7C00);
  EXPECT_EQ(BFloat16(1.0F).bits, 0x3F80);
  expect_nearest_even<Float16>(0x7C00);
  expect_nearest_even<BFloat16>(0x7F80);
}

}  // namespace
}  // namespace foveal::testing
