#pragma once

/// The shared memory that block_exclusive_sum needs, in words.
#define SCAN_WORDS (BLOCK_THREADS + 16)

/// The sum of the values of the threads before this one, and of all in `total`. It sums within 16
/// runs of 16 threads, and then across the runs. The whole block must call it, and synchronise
/// before `words` is used again.
FUNCTION i32 block_exclusive_sum(SHARED_POINTER i32* words, i32 value, i32* total) {
  const i32 thread = thread_index();
  words[thread] = value;
  SYNC_THREADS();
  i32 before = 0;
  UNROLL for (i32 i = 0; i < 15; ++i) before += i < thread % 16 ? words[thread / 16 * 16 + i] : 0;
  if (thread % 16 == 15) words[BLOCK_THREADS + thread / 16] = before + value;
  SYNC_THREADS();
  *total = 0;
  UNROLL for (i32 i = 0; i < BLOCK_THREADS / 16; ++i) {
    before += i < thread / 16 ? words[BLOCK_THREADS + i] : 0;
    *total += words[BLOCK_THREADS + i];
  }
  return before;
}
