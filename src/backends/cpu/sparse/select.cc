#include "backends/cpu/sparse/select.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/select.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/compress-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

int64_t compress_rows(const int32_t* candidates, int64_t count, int32_t first, int32_t* indices,
                      int32_t* rows) {
  using D = hn::CappedTag<int32_t, kSelectPadding>;
  const D d;
  const auto end = Set(d, static_cast<int32_t>(first + count));
  auto index = Iota(d, first);
  int64_t kept = 0;
  for (int64_t i = 0; i < count; i += kLanes<D>) {
    const auto row = LoadU(d, candidates + i);
    const auto keep = And(Gt(row, Set(d, -1)), Lt(index, end));
    // CompressStore is many times slower on some processors.
    StoreU(compress(d, index, keep), d, indices + kept);
    StoreU(compress(d, row, keep), d, rows + kept);
    kept += CountTrue(d, keep);
    index = Add(index, Set(d, kLanes<D>));
  }
  return kept;
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(compress_rows);

int64_t select_rows(const int32_t* candidates, int64_t count, int32_t first, int32_t* indices,
                    int32_t* rows) {
  return HWY_DYNAMIC_DISPATCH(compress_rows)(candidates, count, first, indices, rows);
}

}  // namespace foveal::cpu
#endif
