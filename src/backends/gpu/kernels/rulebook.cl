// Sites become sorted keys, and neighbours are found by search, so memory follows the sites.
// A list of unknown length is made in two passes: the first flags, and after a scan of the flags
// the second writes.

#include "keys.cl"

KERNEL key_sites(ANY(coords), Lattice lattice, GLOBAL u64* keys, GLOBAL u32* faults) {
  const i64 row = item_index();
  if (row >= SHAPE(coords, 0)) return;
  const i64 last = SHAPE(coords, 1) - 1;
  const i64 site[4] = {INDEX2(coords, row, 0), last == 3 ? INDEX2(coords, row, 1) : 0,
                       INDEX2(coords, row, last - 1), INDEX2(coords, row, last)};
  const u64 key = key_of(site, lattice);
  keys[row] = key;
  if (key == NO_KEY) ATOMIC_MIN(faults, (u32)row);
}

/// Gives each row its key, or NO_KEY if it repeats an earlier row, which `twins` then names.
KERNEL find_repeats(GLOBAL const u64* keys, GLOBAL const i32* rows, i64 count, GLOBAL u64* row_keys,
                    GLOBAL i32* twins, GLOBAL u32* faults) {
  const i64 i = item_index();
  if (i >= count) return;
  row_keys[rows[i]] = starts_run(keys, i) ? keys[i] : NO_KEY;
  if (keys[i] == NO_KEY || starts_run(keys, i)) return;
  twins[rows[i]] = rows[lower_bound(keys, i, keys[i])];
  ATOMIC_MIN(faults + 1, (u32)rows[i]);
}

KERNEL find_other_site(ANY(coords), ANY(expected), GLOBAL u32* first_row) {
  const i64 row = item_index();
  if (row >= SHAPE(coords, 0)) return;
  for (i32 i = 0; i < SHAPE(coords, 1); ++i) {
    if (INDEX2(coords, row, i) != INDEX2(expected, row, i)) ATOMIC_MIN(first_row, (u32)row);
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

/// One item a tap of an input. Lists the output cells that they feed, with repeats.
KERNEL list_fed_cells(GLOBAL const u64* row_keys, i64 rows, i64 taps, Stencil stencil, i64 writes,
                      GLOBAL i32* places, GLOBAL u64* cells) {
  const i64 i = item_index();
  if (i >= rows * taps || (writes && places[i] == places[i + 1])) return;
  const u64 cell = linked_key(row_keys[i % rows], (i32)(i / rows), stencil, true);
  if (writes) {
    cells[places[i]] = cell;
  } else {
    places[i] = cell != NO_KEY;
  }
}

KERNEL flag_runs(GLOBAL const u64* keys, i64 count, GLOBAL i32* places) {
  if (item_index() < count) places[item_index()] = starts_run(keys, item_index());
}

KERNEL list_runs(GLOBAL const u64* keys, i64 count, GLOBAL const i32* places, Lattice lattice,
                 GLOBAL u64* distinct, GLOBAL i32* rows, OUTPUT(u8, coords)) {
  const i64 i = item_index();
  if (i >= count || places[i] == places[i + 1]) return;
  distinct[places[i]] = keys[i];
  rows[places[i]] = places[i];
  store_site(PASS(coords), places[i], keys[i], lattice);
}

/// One item a tap of a target row, which is the order of a PairList.
KERNEL list_pairs(GLOBAL const u64* row_keys, i64 rows, i64 taps, Stencil stencil,
                  i64 targets_are_inputs, GLOBAL const u64* source_keys,
                  GLOBAL const i32* source_rows, i64 source_count, i64 writes, GLOBAL i32* places,
                  GLOBAL i64* tap_offsets, GLOBAL i32* targets, GLOBAL i32* sources) {
  const i64 i = item_index();
  if (writes && i <= taps) tap_offsets[i] = places[i * rows];
  if (i >= rows * taps || (writes && places[i] == places[i + 1])) return;
  const u64 key = linked_key(row_keys[i % rows], (i32)(i / rows), stencil, targets_are_inputs != 0);
  const i64 at = key == NO_KEY ? source_count : lower_bound(source_keys, source_count, key);
  if (writes) {
    targets[places[i]] = (i32)(i % rows);
    sources[places[i]] = source_rows[at];
  } else {
    places[i] = at < source_count && source_keys[at] == key;
  }
}

/// Spreads a PairList over `links` [taps][rows].
KERNEL link_rows(GLOBAL const i64* tap_offsets, i64 taps, GLOBAL const i32* targets,
                 GLOBAL const i32* sources, i64 rows, i64 names_pairs, GLOBAL i32* links) {
  const i64 i = item_index();
  if (i >= tap_offsets[taps]) return;
  links[item_of(tap_offsets, taps, i) * rows + targets[i]] = names_pairs ? (i32)i : sources[i];
}

KERNEL export_pairs(GLOBAL const i64* tap_offsets, i64 taps, GLOBAL const i32* inputs,
                    GLOBAL const i32* outputs, OUTPUT(i32, pairs), OUTPUT(i32, counts)) {
  const i64 i = item_index();
  if (i < taps) AT1(counts, i) = (i32)(tap_offsets[i + 1] - tap_offsets[i]);
  if (i >= tap_offsets[taps]) return;
  AT2(pairs, 0, i) = (i32)item_of(tap_offsets, taps, i);
  AT2(pairs, 1, i) = inputs[i];
  AT2(pairs, 2, i) = outputs[i];
}
