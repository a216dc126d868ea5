#pragma once

// Pairs are cut into runs at every multiple of a length, and wherever the tap changes. So the host
// knows a bound on the runs, pairs / length + taps, without knowing any tap's size.

/// The pairs that a block multiplies by a tap's weights: one per thread.
#define CONV_PAIR_BITS 8
#define CONV_PAIRS (1 << CONV_PAIR_BITS)

typedef struct {
  i64 tap;
  i64 begin;
  i64 end;  ///< May equal `begin`.
} PairRun;

FUNCTION i64 first_run(GLOBAL const i64* tap_offsets, i64 tap, i32 length_bits) {
  return (tap_offsets[tap] >> length_bits) + tap;
}

FUNCTION PairRun run_at(GLOBAL const i64* tap_offsets, i64 taps, i32 length_bits, i64 index) {
  i64 tap = 0;
  PARTITION_POINT(i64, tap, taps - 1, first_run(tap_offsets, middle + 1, length_bits) <= index);
  const PairRun run = {tap, max_of((index - tap) << length_bits, tap_offsets[tap]),
                       min_of((index - tap + 1) << length_bits, tap_offsets[tap + 1])};
  return run;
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
