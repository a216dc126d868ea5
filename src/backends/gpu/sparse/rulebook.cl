// Sites become sorted keys, and neighbours are found by search, so memory is linear in the
// number of sites, whatever the grid.
// A list of unknown length is made by stream compaction: one pass sets flags, a scan turns them
// into positions, and a second pass writes.

#include "backends/gpu/sparse/keys.cl"

/// How the cells of two grids are linked. Each triple is (z, y, x).
typedef struct {
  i64 size[3];
  i64 stride[3];
  i64 padding[3];
  i64 dilation[3];
  SiteGrid input;
  SiteGrid output;
} Stencil;

KERNEL key_sites(INPUT(void, coords), SiteGrid grid, GLOBAL u64* keys, GLOBAL u32* faults) {
  const i64 row = global_thread_index();
  if (row >= SHAPE(coords, 0)) return;
  const i64 last = SHAPE(coords, 1) - 1;
  const i64 site[4] = {INDEX2(coords, row, 0), last == 3 ? INDEX2(coords, row, 1) : 0,
                       INDEX2(coords, row, last - 1), INDEX2(coords, row, last)};
  const u64 key = key_of(site, grid);
  keys[row] = key;
  if (key == NO_KEY) atomicMin(faults, (u32)row);
}

/// Gives each row its key, or NO_KEY if it repeats an earlier row, which goes into `first_rows`.
KERNEL find_repeats(GLOBAL const u64* keys, GLOBAL const i32* rows, i64 count, GLOBAL u64* row_keys,
                    GLOBAL i32* first_rows, GLOBAL u32* faults) {
  const i64 i = global_thread_index();
  if (i >= count) return;
  row_keys[rows[i]] = starts_run(keys, i) ? keys[i] : NO_KEY;
  if (keys[i] == NO_KEY || starts_run(keys, i)) return;
  first_rows[rows[i]] = rows[lower_bound_of(keys, i, keys[i])];
  atomicMin(faults + 1, (u32)rows[i]);
}

KERNEL find_different_site(INPUT(void, coords), INPUT(void, expected), GLOBAL u32* first_row) {
  const i64 row = global_thread_index();
  if (row >= SHAPE(coords, 0)) return;
  for (i32 i = 0; i < SHAPE(coords, 1); ++i) {
    if (INDEX2(coords, row, i) != INDEX2(expected, row, i)) atomicMin(first_row, (u32)row);
  }
}

/// The cell at the other end of a tap: an input's output, or an output's input.
FUNCTION u64 linked_key(u64 key, i32 tap, Stencil stencil, bool is_input) {
  if (key == NO_KEY) return NO_KEY;
  i64 site[4];
  site_of(key, is_input ? stencil.input : stencil.output, site);
  UNROLL for (i32 axis = 2; axis >= 0; --axis) {
    const i32 size = (i32)stencil.size[axis];
    const i64 stride = stencil.stride[axis];
    const i64 shift = tap % size * stencil.dilation[axis] - stencil.padding[axis];
    tap /= size;
    if (is_input) {
      const i64 start = site[axis + 1] - shift;
      site[axis + 1] = start < 0 || start % stride ? -1 : start / stride;
    } else {
      site[axis + 1] = site[axis + 1] * stride + shift;
    }
  }
  return key_of(site, is_input ? stencil.output : stencil.input);
}

/// One thread per tap of an input. Lists the output cells that they reach, with repeats.
KERNEL list_output_cells(GLOBAL const u64* row_keys, i64 rows, i64 taps, Stencil stencil,
                         Flag writes, GLOBAL i32* positions, GLOBAL u64* cells) {
  const i64 i = global_thread_index();
  if (i >= rows * taps || (writes && positions[i] == positions[i + 1])) return;
  const u64 cell = linked_key(row_keys[i % rows], (i32)(i / rows), stencil, true);
  if (writes) {
    cells[positions[i]] = cell;
  } else {
    positions[i] = cell != NO_KEY;
  }
}

KERNEL flag_runs(GLOBAL const u64* keys, i64 count, GLOBAL i32* positions) {
  if (global_thread_index() < count)
    positions[global_thread_index()] = starts_run(keys, global_thread_index());
}

KERNEL list_runs(GLOBAL const u64* keys, i64 count, GLOBAL const i32* positions, SiteGrid grid,
                 GLOBAL u64* distinct, GLOBAL i32* rows, OUTPUT(void, coords)) {
  const i64 i = global_thread_index();
  if (i >= count || positions[i] == positions[i + 1]) return;
  distinct[positions[i]] = keys[i];
  rows[positions[i]] = positions[i];
  store_site(PASS(coords), positions[i], keys[i], grid);
}

/// One thread per tap of a target row, which is the order of a PairList.
KERNEL list_pairs(GLOBAL const u64* row_keys, i64 rows, i64 taps, Stencil stencil,
                  Flag targets_are_inputs, GLOBAL const u64* source_keys,
                  GLOBAL const i32* source_rows, i64 source_count, Flag writes,
                  GLOBAL i32* positions, GLOBAL i64* tap_offsets, GLOBAL i32* targets,
                  GLOBAL i32* sources) {
  const i64 i = global_thread_index();
  if (writes && i <= taps) tap_offsets[i] = positions[i * rows];
  if (i >= rows * taps || (writes && positions[i] == positions[i + 1])) return;
  const u64 key = linked_key(row_keys[i % rows], (i32)(i / rows), stencil, targets_are_inputs != 0);
  const i64 at = key == NO_KEY ? source_count : lower_bound_of(source_keys, source_count, key);
  if (writes) {
    targets[positions[i]] = (i32)(i % rows);
    sources[positions[i]] = source_rows[at];
  } else {
    positions[i] = at < source_count && source_keys[at] == key;
  }
}

/// Scatters a PairList into `links` [taps][rows].
KERNEL tabulate_pairs(GLOBAL const i64* tap_offsets, i64 taps, GLOBAL const i32* targets,
                      GLOBAL const i32* sources, i64 rows, Flag stores_pairs, GLOBAL i32* links) {
  const i64 i = global_thread_index();
  if (i >= tap_offsets[taps]) return;
  links[segment_of(tap_offsets, taps, i) * rows + targets[i]] = stores_pairs ? (i32)i : sources[i];
}

KERNEL write_pair_table(GLOBAL const i64* tap_offsets, i64 taps, GLOBAL const i32* inputs,
                        GLOBAL const i32* outputs, OUTPUT(i32, pairs), OUTPUT(i32, counts)) {
  const i64 i = global_thread_index();
  if (i < taps) AT1(counts, i) = (i32)(tap_offsets[i + 1] - tap_offsets[i]);
  if (i >= tap_offsets[taps]) return;
  AT2(pairs, 0, i) = (i32)segment_of(tap_offsets, taps, i);
  AT2(pairs, 1, i) = inputs[i];
  AT2(pairs, 2, i) = outputs[i];
}
