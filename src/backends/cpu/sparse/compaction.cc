// Stream compaction for rulebooks, of rows and of keys, without a branch for each item.

#include <bit>
#include <numeric>

#include "backends/cpu/sparse/rulebook.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/compaction.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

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

/// With a bit for each cell, a key's rank is the number of bits before its own. It is compiled per
/// target for the popcount instruction.
int64_t rank_in_bitmap(const Context& context, std::span<int64_t> keys, int64_t words,
                       int32_t* ranks) {
  Scratch scratch(context);
  auto* const bitmap = scratch.take<uint64_t>(words);
  auto* const before = scratch.take<uint32_t>(words);
  auto* const occupied = scratch.take<uint32_t>(words);
  std::fill_n(bitmap, words, 0);
  for (const int64_t key : keys) bitmap[key >> 6] |= uint64_t{1} << (key & 63);

  int64_t occupied_count = 0;
  int64_t distinct = 0;
  // Words are tested 64 at a time, since a branch for each would be mispredicted.
  for (int64_t first = 0; first < words; first += 64) {
    uint64_t nonzero = 0;
    for (int64_t word = std::min(first + 64, words) - 1; word >= first; --word)
      nonzero = 2 * nonzero + (bitmap[word] != 0 ? 1 : 0);
    for (; nonzero != 0; nonzero &= nonzero - 1) {
      const int64_t word = first + std::countr_zero(nonzero);
      occupied[occupied_count++] = static_cast<uint32_t>(word);
      before[word] = static_cast<uint32_t>(distinct);
      distinct += std::popcount(bitmap[word]);
    }
  }

  constexpr int64_t kTaskKeys = 16384;  // A rough estimate: overhead against load balance.
  const auto rank_range = [=](int64_t first, int64_t count) HWY_ATTR {
    for (int64_t i = first; i < first + count; ++i) {
      const int64_t word = keys[i] >> 6;
      const uint64_t lower = bitmap[word] & ((uint64_t{1} << (keys[i] & 63)) - 1);
      ranks[i] = static_cast<int32_t>(before[word] + std::popcount(lower));
    }
  };
  parallel_for_ranges(context, std::ssize(keys), kTaskKeys, 24 * std::ssize(keys), rank_range);

  int64_t* next = keys.data();
  for (int64_t i = 0; i < occupied_count; ++i) {
    const int64_t word = occupied[i];
    for (uint64_t bits = bitmap[word]; bits != 0; bits &= bits - 1) {
      *next++ = word * 64 + std::countr_zero(bits);
    }
  }
  return distinct;
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(compress_rows);
HWY_EXPORT(rank_in_bitmap);

namespace {

int64_t rank_by_sorting(const Context& context, std::span<int64_t> keys, int64_t limit,
                        int32_t* ranks) {
  Scratch scratch(context);
  const std::span<int32_t> origins = scratch.take_span<int32_t>(std::ssize(keys));
  std::iota(origins.begin(), origins.end(), 0);
  sort_keys(context, keys, origins.data(), limit);
  int32_t rank = -1;
  int64_t previous = -1;
  for (size_t i = 0; i < keys.size(); ++i) {
    rank += keys[i] != previous;
    keys[rank] = previous = keys[i];
    ranks[origins[i]] = rank;
  }
  return rank + 1;
}

}  // namespace

int64_t select_rows(const int32_t* candidates, int64_t count, int32_t first, int32_t* indices,
                    int32_t* rows) {
  return HWY_DYNAMIC_DISPATCH(compress_rows)(candidates, count, first, indices, rows);
}

std::span<const int64_t> rank_keys(const Context& context, std::span<int64_t> keys, int64_t limit,
                                   int32_t* ranks) {
  const int64_t count = std::ssize(keys);
  // The bitmap is used only where it takes no more memory than sorting would.
  const int64_t words = ceil_div(limit, 64);
  return keys.first(words <= 2 * count
                        ? HWY_DYNAMIC_DISPATCH(rank_in_bitmap)(context, keys, words, ranks)
                        : rank_by_sorting(context, keys, limit, ranks));
}

}  // namespace foveal::cpu
#endif
