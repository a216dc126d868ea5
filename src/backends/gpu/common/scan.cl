// An exclusive prefix sum in place. Nothing need have written the last value.

#include "backends/gpu/common/tile_scan.cl"

KERNEL sum_chunks(GLOBAL const i32* values, i64 chunk_size, GLOBAL i32* totals) {
  SHARED i32 words[SCAN_WORDS];
  const i64 begin = block_index() * chunk_size;
  i32 own = 0;
  for (i64 first = begin; first < begin + chunk_size; first += SCAN_TILE) {
    UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) own += values[tile_position(first, k)];
  }
  store_chunk_total(words, own, totals);
}

KERNEL scan_chunks(GLOBAL i32* values, i64 count, i64 chunk_size, GLOBAL const i32* totals) {
  SHARED TileScan shared;
  const i64 begin = block_index() * chunk_size;
  i32 start = sum_before_chunk(&shared, totals);
  for (i64 first = begin; first < min_of(begin + chunk_size, count); first += SCAN_TILE) {
    i32 own[SCAN_RUN];
    UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
      own[k] = tile_position(first, k) < count - 1 ? values[tile_position(first, k)] : 0;
    }
    start = scan_tile(&shared, start, own);
    UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
      if (tile_position(first, k) < count) values[tile_position(first, k)] = own[k];
    }
  }
}

/// For a vendor's scan, which reads every value.
KERNEL clear_last(GLOBAL i32* values, i64 count) {
  if (global_thread_index() == 0) values[count - 1] = 0;
}
