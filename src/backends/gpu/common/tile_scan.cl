#pragma once

// A prefix sum of any length takes two launches, with one block per chunk of the array. The first
// stores the totals of all chunks but the last. In the second, a block starts from the sum of the
// totals before its own, and scans its chunk tile by tile. The whole block calls these functions.

#include "backends/gpu/common/block_scan.cl"

/// Values per thread. A rough estimate: more save barriers, and take more shared memory.
#define SCAN_RUN 8
#define SCAN_TILE (SCAN_RUN * BLOCK_THREADS)
// One word of padding in 32 keeps the threads' runs in different banks.
#define SKEWED(i) ((i) + ((i) >> 5))

typedef struct {
  i32 tile[SKEWED(SCAN_TILE)];
  i32 words[SCAN_WORDS];
} TileScan;

/// The position of this thread's value k in the tile that starts at `first`.
FUNCTION i64 tile_position(i64 first, i32 k) { return first + k * BLOCK_THREADS + thread_index(); }

FUNCTION void store_chunk_total(SHARED_POINTER i32* words, i32 own, GLOBAL i32* totals) {
  i32 total;
  block_exclusive_sum(words, own, &total);
  if (thread_index() == 0) totals[block_index()] = total;
}

FUNCTION i32 sum_before_chunk(SHARED_POINTER TileScan* shared, GLOBAL const i32* totals) {
  i32 own = 0;
  for (i32 chunk = thread_index(); chunk < block_index(); chunk += BLOCK_THREADS) {
    own += totals[chunk];
  }
  i32 total;
  block_exclusive_sum(shared->words, own, &total);
  return total;
}

/// Replaces each of the thread's values by `start` plus those before it in the tile. Returns the
/// next tile's start.
FUNCTION i32 scan_tile(SHARED_POINTER TileScan* shared, i32 start, i32 values[SCAN_RUN]) {
  const i32 thread = thread_index();
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
    shared->tile[SKEWED(k * BLOCK_THREADS + thread)] = values[k];
  }
  SYNC_THREADS();
  i32 own = 0;
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
    values[k] = own;
    own += shared->tile[SKEWED(thread * SCAN_RUN + k)];
  }
  i32 total;
  const i32 before = start + block_exclusive_sum(shared->words, own, &total);
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
    shared->tile[SKEWED(thread * SCAN_RUN + k)] = before + values[k];
  }
  SYNC_THREADS();
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
    values[k] = shared->tile[SKEWED(k * BLOCK_THREADS + thread)];
  }
  return start + total;
}
