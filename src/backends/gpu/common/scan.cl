// An exclusive prefix sum: each block scans a tile, and the tiles' totals are scanned in turn.

#include "backends/gpu/common/block_scan.cl"

/// Values per thread. A rough estimate: more make fewer levels, and take more shared memory.
#define SCAN_RUN 8
#define SCAN_TILE (SCAN_RUN * BLOCK_THREADS)
// One word of padding in 32 keeps the threads' runs in different banks.
#define SKEWED(i) ((i) + ((i) >> 5))

/// Replaces each value by the sum of those before it in its tile. The last is not read.
KERNEL scan_tiles(GLOBAL i32* values, i64 count, GLOBAL i32* tile_totals) {
  SHARED i32 tile[SKEWED(SCAN_TILE)];
  SHARED i32 scan_words[SCAN_WORDS];
  const i32 thread = thread_index();
  const i64 first = block_index() * SCAN_TILE;
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
    const i32 i = k * BLOCK_THREADS + thread;
    tile[SKEWED(i)] = first + i < count - 1 ? values[first + i] : 0;
  }
  SYNC_THREADS();
  i32 own = 0;
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) own += tile[SKEWED(thread * SCAN_RUN + k)];
  i32 total;
  i32 sum = block_exclusive_sum(scan_words, own, &total);
  if (thread == 0) tile_totals[block_index()] = total;
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
    const i32 value = tile[SKEWED(thread * SCAN_RUN + k)];
    tile[SKEWED(thread * SCAN_RUN + k)] = sum;
    sum += value;
  }
  SYNC_THREADS();
  UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
    const i32 i = k * BLOCK_THREADS + thread;
    if (first + i < count) values[first + i] = tile[SKEWED(i)];
  }
}

KERNEL add_tile_starts(GLOBAL i32* values, i64 count, GLOBAL const i32* tile_starts) {
  if (global_thread_index() < count)
    values[global_thread_index()] += tile_starts[global_thread_index() / SCAN_TILE];
}
