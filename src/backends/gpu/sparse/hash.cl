#pragma once

// A hash table with linear probing, whose slots hold indices into an array of keys. Of equal keys,
// the lowest index is found, whichever thread came first. The slots are a power of two.

#include "backends/gpu/sparse/keys.cl"

/// What the host may need to know of a set of sites, so that one wait reads it all.
typedef struct {
  u32 first_outside;  ///< A row, or NO_ROW.
  u32 first_repeat;
  u32 output_cells;
} Findings;

/// Two rounds of Fibonacci hashing. With one, the keys of a grid would collide at some widths.
FUNCTION i64 home_slot(u64 key, i64 slot_count) {
  UNROLL for (i32 pass = 0; pass < 2; ++pass) {
    key *= 0x9E3779B97F4A7C15UL;
    key ^= key >> 32;
  }
  return (i64)key & (slot_count - 1);
}

/// The lower index keeps a slot, and the higher moves on. So a probe meets ascending indices, which
/// puts a key's lowest first.
FUNCTION void insert_key(GLOBAL const u64* keys, GLOBAL u32* slots, i64 slot_count, u32 index) {
  for (i64 slot = home_slot(keys[index], slot_count);; slot = (slot + 1) & (slot_count - 1)) {
    const u32 other = atomicMin(slots + slot, index);
    if (other == NO_ROW || keys[other] == keys[index]) return;
    index = max_of(index, other);
  }
}

/// The key's lowest index, or NO_ROW.
FUNCTION u32 find_key(GLOBAL const u64* keys, GLOBAL const u32* slots, i64 slot_count, u64 key) {
  if (key == NO_KEY) return NO_ROW;
  for (i64 slot = home_slot(key, slot_count);; slot = (slot + 1) & (slot_count - 1)) {
    const u32 index = slots[slot];
    if (index == NO_ROW || keys[index] == key) return index;
  }
}

/// The words that a thread of `clear_words` sets.
#define CLEARED_WORDS 4

/// Sets words to NO_ROW beside a kernel's own work, which saves a launch.
FUNCTION void clear_words(GLOBAL u32* words, i64 count) {
  UNROLL for (i32 k = 0; k < CLEARED_WORDS; ++k) {
    const i64 i = (CLEARED_WORDS * block_index() + k) * BLOCK_THREADS + thread_index();
    if (i < count) words[i] = NO_ROW;
  }
}
