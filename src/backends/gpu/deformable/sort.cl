// One pass of a stable radix sort, of many lists of equal length at once. Each list is cut into a
// few tiles, so that a block can add up the counts of all of them, and no scan is needed.

#include "backends/gpu/common/block_scan.cl"

/// A thread for each digit.
#define CELL_DIGIT_BITS 8
#define MASK_WORDS (BLOCK_THREADS / 32)

typedef struct {
  i32 length;  ///< Of a list.
  i32 tiles;   ///< Per list.
  i32 tile_length;
  i32 shift;  ///< Of the digit in a key.
} ListTiles;

FUNCTION i32 digit_of_key(u64 key, ListTiles lists) {
  return (i32)(key >> lists.shift) & (BLOCK_THREADS - 1);
}

/// `counts` is [list][tile][digit].
KERNEL count_cell_digits(GLOBAL const u64* keys, ListTiles lists, GLOBAL i32* counts) {
  SHARED i32 histogram[BLOCK_THREADS];
  const i64 list = (u32)block_index() / lists.tiles;
  const i64 begin = (i64)((u32)block_index() % lists.tiles) * lists.tile_length;
  const i64 end = min_of(begin + lists.tile_length, lists.length);
  histogram[thread_index()] = 0;
  SYNC_THREADS();
  for (i64 i = begin + thread_index(); i < end; i += BLOCK_THREADS) {
    atomicAdd(&histogram[digit_of_key(keys[list * lists.length + i], lists)], 1);
  }
  SYNC_THREADS();
  counts[global_thread_index()] = histogram[thread_index()];
}

/// The keys among 32 neighbours that have one digit, and where the first of them goes.
typedef struct __attribute__((aligned(8))) {
  u32 mask;
  i32 start;
} DigitRun;

KERNEL scatter_cell_digits(GLOBAL const u64* keys, ListTiles lists, GLOBAL const i32* counts,
                           GLOBAL u64* sorted) {
  SHARED u32 masks[MASK_WORDS][BLOCK_THREADS];
  SHARED DigitRun runs[MASK_WORDS][BLOCK_THREADS];
  SHARED i32 scan_words[SCAN_WORDS];
  const i32 thread = thread_index();
  const i64 list = (u32)block_index() / lists.tiles;
  const i32 tile = (u32)block_index() % lists.tiles;
  const i64 begin = (i64)tile * lists.tile_length;
  const i32 size = (i32)min_of(lists.length - begin, lists.tile_length);
  GLOBAL const u64* own = keys + list * lists.length + begin;
  u64 next = thread < size ? own[thread] : 0;

  i32 start = 0;  // Of the next key whose digit is this thread's.
  i32 in_list = 0;
  for (i32 other = 0; other < lists.tiles; ++other) {
    const i32 count = counts[(list * lists.tiles + other) * BLOCK_THREADS + thread];
    start += other < tile ? count : 0;
    in_list += count;
  }
  UNROLL for (i32 word = 0; word < MASK_WORDS; ++word) masks[word][thread] = 0;
  i32 total;
  start += block_exclusive_sum(scan_words, in_list, &total);

  const u32 bit = 1U << thread % 32;
  for (i32 left = size; left > 0; left -= BLOCK_THREADS) {
    const u64 key = next;
    if (thread + BLOCK_THREADS < left) next = own[size - left + thread + BLOCK_THREADS];
    const i32 digit = digit_of_key(key, lists);
    if (thread < left) atomicOr(&masks[thread / 32][digit], bit);
    SYNC_THREADS();
    UNROLL for (i32 word = 0; word < MASK_WORDS; ++word) {
      const DigitRun run = {masks[word][thread], start};
      runs[word][thread] = run;
      masks[word][thread] = 0;
      start += count_bits(run.mask);
    }
    SYNC_THREADS();
    if (thread < left) {
      const DigitRun run = runs[thread / 32][digit];
      sorted[list * lists.length + run.start + count_bits(run.mask & (bit - 1))] = key;
    }
  }
}
