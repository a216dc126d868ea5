#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

namespace foveal::cpu {

template <class Key>
struct Keyed {
  Key key;
  uint32_t index;
};

/// An unsigned key that sorts floats, other than NaN, in descending order. -0 and +0 are equal.
template <class Float>
auto falling_key(Float value) {
  using Key = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;
  constexpr Key kMagnitude = ~Key{0} >> 1;
  const auto bits = std::bit_cast<Key>(value + Float{0});
  return bits > kMagnitude ? bits : bits ^ kMagnitude;
}

/// A stable sort of fewer than 2^32 items by their unsigned `key`. An LSD radix sort over only
/// the bits that differ between keys. Returns the sorted items, which are in `items` or in `spare`.
template <class Item>
std::span<Item> radix_sort(std::span<Item> items, Item* spare) {
  // Two tables of 2^11 counters take 16 KiB, half of a typical L1 cache.
  constexpr int kMaxDigitBits = 11;
  // A rough estimate of where insertion sort stops being faster than filling those tables.
  constexpr size_t kMaxInsertionSortItems = 32;
  if (items.size() <= kMaxInsertionSortItems) {
    for (size_t i = 1; i < items.size(); ++i) {
      const Item item = items[i];
      size_t j = i;
      for (; j > 0 && item.key < items[j - 1].key; --j) items[j] = items[j - 1];
      items[j] = item;
    }
    return items;
  }
  decltype(Item::key) varying = 0;
  for (const Item& item : items) varying |= item.key ^ items[0].key;
  if (varying == 0) return items;

  const int low = std::countr_zero(varying);
  const int bits = static_cast<int>(std::bit_width(varying)) - low;
  const int widest = std::min(static_cast<int>(std::bit_width(items.size())), kMaxDigitBits);
  const int passes = (bits + widest - 1) / widest;
  const int digit_bits = (bits + passes - 1) / passes;
  const uint32_t digits = 1U << digit_bits;

  // Neighbours often share a digit, which makes the increments of its counter a dependency chain.
  // Counting the next digit while scattering by this one lets two such chains overlap.
  std::array<uint32_t, 1 << kMaxDigitBits> starts;
  std::array<uint32_t, 1 << kMaxDigitBits> counts;
  const auto digit_of = [&](const Item& item, int shift) {
    return (item.key >> shift) & (digits - 1);
  };
  std::fill_n(counts.begin(), digits, 0);
  for (const Item& item : items) ++counts[digit_of(item, low)];
  for (int shift = low, next = 0; shift < low + bits; shift = next) {
    for (uint32_t digit = 0, total = 0; digit < digits; ++digit) {
      starts[digit] = total;
      total += std::exchange(counts[digit], 0);
    }
    next = shift + digit_bits;
    if (next < low + bits) {
      next += std::countr_zero(varying >> next);
      for (const Item item : items) {
        spare[starts[digit_of(item, shift)]++] = item;
        ++counts[digit_of(item, next)];
      }
    } else {
      for (const Item item : items) spare[starts[digit_of(item, shift)]++] = item;
    }
    spare = std::exchange(items, std::span(spare, items.size())).data();
  }
  return items;
}

extern template std::span<Keyed<uint32_t>> radix_sort(std::span<Keyed<uint32_t>>, Keyed<uint32_t>*);
extern template std::span<Keyed<uint64_t>> radix_sort(std::span<Keyed<uint64_t>>, Keyed<uint64_t>*);

}  // namespace foveal::cpu
