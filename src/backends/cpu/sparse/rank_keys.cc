#include <bit>
#include <numeric>

#include "backends/cpu/sparse/rulebook.h"
#include "backends/cpu/sparse/select.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/rank_keys.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

// Compiled per target to use its popcount instruction.
HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// With a bit for each cell, a key's rank is the number of bits before its own.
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
  for_each_where(
      words, [&](int64_t word) HWY_ATTR { return bitmap[word] != 0; },
      [&](int64_t word) HWY_ATTR {
        occupied[occupied_count++] = static_cast<uint32_t>(word);
        before[word] = static_cast<uint32_t>(distinct);
        distinct += std::popcount(bitmap[word]);
      });

  constexpr int64_t kTaskKeys = 16384;  // A rough estimate: overhead against load balance.
  const int64_t count = std::ssize(keys);
  const int64_t tasks = ceil_div(count, kTaskKeys);
  const auto rank_part = [=](int64_t task, int /*worker*/) HWY_ATTR {
    for (int64_t i = task * kTaskKeys, end = std::min(i + kTaskKeys, count); i < end; ++i) {
      const int64_t word = keys[i] >> 6;
      const uint64_t lower = bitmap[word] & ((uint64_t{1} << (keys[i] & 63)) - 1);
      ranks[i] = static_cast<int32_t>(before[word] + std::popcount(lower));
    }
  };
  parallel_for(context, workers_for(context, tasks, 24 * count), tasks, rank_part);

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
