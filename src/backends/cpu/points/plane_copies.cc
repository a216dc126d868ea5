#include "backends/cpu/points/plane_copies.h"

#define HWY_TARGET_INCLUDE "backends/cpu/points/plane_copies.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <int64_t kChannels>
HWY_NOINLINE void copy_one_by_one(const float* table, const int32_t* rows, int64_t count,
                                  float* out, int64_t plane_stride) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = rows[i];
    for (int64_t c = 0; c < kChannels; ++c)
      out[c * plane_stride + i] = row >= 0 ? table[row * kChannels + c] : 0;
  }
}

/// Loads each row as one vector, and transposes a tile of them in registers.
template <int64_t kChannels>
void copy_in_tiles(const RowTable& from, const int32_t* rows, int64_t count, float* out,
                   int64_t plane_stride) {
  using D = hn::CappedTag<float, 8>;
  constexpr int64_t kWidth = kTileWidth<D>;
  const auto* const table = static_cast<const float*>(from.first);
  int64_t i = 0;
  if constexpr (kChannels <= kWidth) {
    const hn::RebindToSigned<D> di;
    // The vectors of later rows would pass the table's end.
    const auto last = Set(di, static_cast<int32_t>(from.rows - 1 - (kWidth - 1) / kChannels));
    for (; i + kLanes<D> <= count; i += kLanes<D>) {
      const auto listed = LoadU(di, rows + i);
      if (HWY_UNLIKELY(!AllFalse(di, Lt(Or(listed, Sub(last, listed)), Zero(di))))) {
        copy_one_by_one<kChannels>(table, rows + i, kLanes<D>, out + i, plane_stride);
        continue;
      }
      const auto row = [&](int k) HWY_ATTR {
        return LoadU(TileRowTag<D>(), table + rows[i + k] * kChannels);
      };
      hn::Vec<D> columns[kWidth];
      load_columns(D(), row, columns);
#pragma GCC unroll 4
      for (int64_t c = 0; c < kChannels; ++c) StoreU(columns[c], D(), out + c * plane_stride + i);
    }
  }
  copy_one_by_one<kChannels>(table, rows + i, count - i, out + i, plane_stride);
}

}  // namespace

void copy_planes(const RowTable& table, const int32_t* rows, int64_t count, float* out,
                 int64_t plane_stride) {
  constexpr std::array kLoops{copy_in_tiles<1>, copy_in_tiles<2>, copy_in_tiles<3>,
                              copy_in_tiles<4>};
  kLoops[table.channels - 1](table, rows, count, out, plane_stride);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(copy_planes);

void copy_to_planes(const RowTable& table, const int32_t* rows, int64_t count, void* out,
                    int64_t plane_stride) {
  HWY_DYNAMIC_DISPATCH(copy_planes)(table, rows, count, static_cast<float*>(out), plane_stride);
}

}  // namespace foveal::cpu
#endif
