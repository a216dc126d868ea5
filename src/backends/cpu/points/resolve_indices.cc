#include <atomic>

#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "foveal/backend/point_features.h"

#define HWY_TARGET_INCLUDE "backends/cpu/points/resolve_indices.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// The rows of an item.
struct Range {
  int32_t first;
  int32_t count;
};

/// For whole vectors of indices of kWords words each. AVX2 has few operations on 64-bit lanes.
template <int64_t kWords, class D>
HWY_INLINE bool resolve(D d, const int32_t* words, int64_t count, Range range, int32_t* rows) {
  static_assert(std::endian::native == std::endian::little);
  auto signs = Zero(d);
  auto high_bits = Zero(d);
  for (int64_t i = 0; i < count; i += kLanes<D>) {
    auto low = LoadU(d, words + kWords * i);
    if constexpr (kWords == 2) {
      auto high = LoadU(d, words + kWords * i + kLanes<D>);
      if constexpr (kLanes<D> != 1) {
        const auto even = ConcatEven(d, high, low);
        high = ConcatOdd(d, high, low);
        low = even;
      }
      high_bits = Or(high_bits, Xor(high, BroadcastSignBit(low)));
    }
    signs = Or(signs, Or(Add(low, Set(d, 1)), Sub(Set(d, range.count - 1), low)));
    StoreU(Or(Add(low, Set(d, range.first)), BroadcastSignBit(low)), d, rows + i);
  }
  return AllFalse(d, Lt(signs, Zero(d))) && AllTrue(d, Eq(high_bits, Zero(d)));
}

template <int64_t kWords>
bool resolve_all(const int32_t* words, int64_t count, Range range, int32_t* rows) {
  const int64_t whole = count - count % kLanes<Tag<int32_t>>;
  const bool are_in_range = resolve<kWords>(Tag<int32_t>(), words, whole, range, rows);
  return resolve<kWords>(hn::CappedTag<int32_t, 1>(), words + kWords * whole, count - whole, range,
                         rows + whole) &&
         are_in_range;
}

}  // namespace

/// Resolves some of an item's indices, and tells whether all are in range. Any other gives any row.
bool resolve_item(const ConstView& indices, int64_t first, int64_t count, int64_t first_row,
                  int64_t row_count, int32_t* rows) {
  const Range range{static_cast<int32_t>(first_row), static_cast<int32_t>(row_count)};
  const auto* const words = address_of<int32_t>(indices);
  return indices.dtype == DType::Int32 ? resolve_all<1>(words + first, count, range, rows)
                                       : resolve_all<2>(words + 2 * first, count, range, rows);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(resolve_item);

template <>
std::optional<int64_t> kernel(const Context& context, const backend::ResolveIndices& call) {
  constexpr int64_t kTaskIndices = 8192;
  constexpr int64_t kIndexCost = 16;  // In bytes of traffic.
  Scratch scratch(context);
  const ConstView indices = dense_input(context, call.indices, scratch);
  auto* const rows = address_of<int32_t>(call.rows);
  const std::span<const int64_t> starts = call.index_offsets;
  std::atomic<bool> are_in_range{true};
  const auto resolve = [&](int64_t first, int64_t count) {
    auto item = std::ranges::upper_bound(starts, first) - starts.begin() - 1;
    for (const int64_t end = first + count; first < end; first = starts[++item]) {
      const int64_t first_row = call.row_offsets[item];
      if (!HWY_DYNAMIC_DISPATCH(resolve_item)(indices, first,
                                              std::min(end, starts[item + 1]) - first, first_row,
                                              call.row_offsets[item + 1] - first_row, rows + first))
        are_in_range = false;
    }
  };
  parallel_for_ranges(context, indices.size(), kTaskIndices, kIndexCost * indices.size(), resolve);
  if (are_in_range) return std::nullopt;

  std::optional<int64_t> fault;
  for (size_t item = 0; item + 1 < starts.size(); ++item) {
    const int64_t row_count = call.row_offsets[item + 1] - call.row_offsets[item];
    for (int64_t i = starts[item]; i < starts[item + 1]; ++i) {
      const auto index = load_as<int64_t>(indices, i);
      if (index >= -1 && index < row_count) continue;
      rows[i] = -1;
      if (!fault) fault = i;
    }
  }
  return fault;
}

}  // namespace foveal::cpu
#endif
