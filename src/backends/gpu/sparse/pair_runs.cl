#pragma once

// Pairs are cut into runs at every multiple of a length, and wherever the tap changes. So the host
// knows a bound on the runs, pairs / length + taps, without knowing any tap's size.

/// The pairs that a block multiplies by a tap's weights.
#define CONV_PAIRS 256

typedef struct {
  i32 tap;
  i32 begin;
  i32 end;  ///< May equal `begin`.
} PairRun;

FUNCTION u32 first_run(GLOBAL const i64* tap_offsets, i32 tap, u32 length) {
  return (u32)tap_offsets[tap] / length + tap;
}

FUNCTION PairRun run_at(GLOBAL const i64* tap_offsets, i32 taps, u32 length, u32 index) {
  i32 tap = 0;
  PARTITION_POINT(i32, tap, taps - 1, first_run(tap_offsets, middle + 1, length) <= index);
  const i64 start = (i64)(index - tap) * length;
  const i64 end = tap_offsets[tap + 1];
  const PairRun run = {tap, (i32)clamped(start, tap_offsets[tap], end),
                       (i32)min_of(start + length, end)};
  return run;
}

// A thread's place in a patch grid that is 4 or 8 threads across. Neighbouring threads go down in
// twos, so that both operands' quads repeat among neighbours, which shared memory can broadcast.
FUNCTION i32 place_across(i32 thread, i32 threads_across) { return thread / 2 % threads_across; }
FUNCTION i32 place_down(i32 thread, i32 threads_across) {
  return thread / (2 * threads_across) * 2 + thread % 2;
}

/// sums[row][quad] += left * right, for a thread's patch of a matrix product: up to two quads each
/// way, in registers. A patch's second quads lie `gap` quads after its first.
FUNCTION void add_outer_product(RealQuad sums[8][2], SHARED_POINTER const RealQuad* left,
                                i32 left_gap, i32 quads_down, SHARED_POINTER const RealQuad* right,
                                i32 right_gap, i32 quads_across) {
  RealQuad across[2];
  UNROLL for (i32 q = 0; q < quads_across; ++q) across[q] = right[q * right_gap];
  UNROLL for (i32 p = 0; p < quads_down; ++p) {
    const RealQuad down = left[p * left_gap];
    UNROLL for (i32 i = 0; i < 4; ++i) {
      UNROLL for (i32 j = 0; j < 4 * quads_across; ++j) {
        sums[4 * p + i][j / 4].at[j % 4] =
            fma(down.at[i], across[j / 4].at[j % 4], sums[4 * p + i][j / 4].at[j % 4]);
      }
    }
  }
}
