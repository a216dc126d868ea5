// A rulebook on a GPU has one list of pairs, by tap and then output, and for each direction a table
// [taps][rows] of a row's pair, or -1. Only the device knows how many pairs there are, so nothing
// waits for that. The list is the compacted table of the outputs.

#include "backends/gpu/common/tile_scan.cl"
#include "backends/gpu/sparse/keys.cl"

KERNEL count_links(GLOBAL const i32* links, i64 chunk_size, GLOBAL i32* totals) {
  SHARED i32 words[SCAN_WORDS];
  const i64 begin = block_index() * chunk_size;
  i32 own = 0;
  for (i64 first = begin; first < begin + chunk_size; first += SCAN_TILE) {
    UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) own += links[tile_position(first, k)] >= 0;
  }
  store_chunk_total(words, own, totals);
}

/// Lists the pairs of `output_table`, and replaces the input rows that it holds by their pairs.
KERNEL number_pairs(GLOBAL i32* output_table, i64 taps, i64 outputs, i64 chunk_size,
                    GLOBAL const i32* totals, GLOBAL i32* input_table, i64 inputs,
                    GLOBAL i64* tap_offsets, GLOBAL i32* input_rows, GLOBAL i32* output_rows) {
  SHARED TileScan shared;
  const i64 begin = block_index() * chunk_size;
  const i64 end = min_of(begin + chunk_size, taps * outputs);
  i32 start = sum_before_chunk(&shared, totals);
  for (i64 first = begin; first < end; first += SCAN_TILE) {
    i32 links[SCAN_RUN];
    i32 pairs[SCAN_RUN];
    UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
      links[k] = tile_position(first, k) < end ? output_table[tile_position(first, k)] : -1;
      pairs[k] = links[k] >= 0;
    }
    start = scan_tile(&shared, start, pairs);
    UNROLL for (i32 k = 0; k < SCAN_RUN; ++k) {
      const u32 i = (u32)tile_position(first, k);
      const u32 tap = i / (u32)outputs;
      const u32 output = i % (u32)outputs;
      if (output == 0 && i < end) tap_offsets[tap] = pairs[k];
      if (links[k] < 0) continue;
      output_table[i] = input_table[tap * inputs + links[k]] = pairs[k];
      input_rows[pairs[k]] = links[k];
      output_rows[pairs[k]] = (i32)output;
    }
  }
  if (end == taps * outputs && thread_index() == 0) tap_offsets[taps] = start;
}

/// The first of each fault in a caller's pairs, or NO_ROW. The first three are pairs, and the
/// repeats are positions in a table.
typedef struct {
  u32 wrong_tap;
  u32 no_such_input;
  u32 no_such_output;
  u32 repeated_input;
  u32 repeated_output;
} PairFindings;

/// Enters each pair's rows in the other row's table. Both tables start as NO_ROW.
KERNEL tabulate_pairs(INPUT(void, pairs), GLOBAL const i64* tap_offsets, i64 taps, i64 inputs,
                      i64 outputs, GLOBAL u32* input_table, GLOBAL u32* output_table,
                      GLOBAL PairFindings* findings) {
  const i64 i = global_thread_index();
  if (i >= SHAPE(pairs, 1)) return;
  const i64 tap = segment_of(tap_offsets, taps, i);
  const i64 input = INDEX2(pairs, SHAPE(pairs, 0) - 2, i);
  const i64 output = INDEX2(pairs, SHAPE(pairs, 0) - 1, i);
  if (SHAPE(pairs, 0) == 3 && INDEX2(pairs, 0, i) != tap) {
    atomicMin(&findings->wrong_tap, (u32)i);
  } else if (input < 0 || input >= inputs) {
    atomicMin(&findings->no_such_input, (u32)i);
  } else if (output < 0 || output >= outputs) {
    atomicMin(&findings->no_such_output, (u32)i);
  } else {
    const u32 input_at = (u32)(tap * inputs + input);
    const u32 output_at = (u32)(tap * outputs + output);
    if (atomicMin(input_table + input_at, (u32)output) != NO_ROW) {
      atomicMin(&findings->repeated_input, input_at);
    }
    if (atomicMin(output_table + output_at, (u32)input) != NO_ROW) {
      atomicMin(&findings->repeated_output, output_at);
    }
  }
}

KERNEL flag_links(GLOBAL const i32* table, i64 size, GLOBAL i32* positions) {
  const i64 i = global_thread_index();
  if (i < size) positions[i] = table[i] >= 0;
}

/// Lists the pairs in the order of the inputs' table. `positions` is the scan of its flags.
KERNEL export_pairs(GLOBAL const i32* table, i64 inputs, GLOBAL const i32* positions,
                    GLOBAL const i32* output_rows, OUTPUT(i32, pairs), OUTPUT(i32, counts)) {
  const i64 i = global_thread_index();
  if (i < SHAPE(counts, 0)) AT1(counts, i) = positions[(i + 1) * inputs] - positions[i * inputs];
  if (i >= SHAPE(counts, 0) * inputs || table[i] < 0) return;
  AT2(pairs, 0, positions[i]) = (i32)(i / inputs);
  AT2(pairs, 1, positions[i]) = (i32)(i % inputs);
  AT2(pairs, 2, positions[i]) = output_rows[table[i]];
}
