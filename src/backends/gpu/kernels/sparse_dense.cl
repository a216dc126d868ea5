// Variants: FLOAT32 FLOAT64 FLOAT16 BFLOAT16
// A dense array comes as the walk over its first channel, in which a cell's position is its key.

#include "keys.cl"

#define DENSE(name) name, Walk name##_walk, i64 channels, i64 channel_stride

/// `owners`, which starts as all ones, gets the first row in each cell.
KERNEL claim_cells(GLOBAL const u64* keys, i64 rows, GLOBAL u32* owners) {
  const i64 row = item_index();
  if (row < rows && keys[row] != NO_KEY) ATOMIC_MIN(owners + keys[row], (u32)row);
}

/// `lanes` neighbouring items share out the channels of a cell.
KERNEL scatter_sites(INPUT(element, values), GLOBAL const u32* owners, i64 cells, i64 lanes,
                     GLOBAL element* DENSE(dense)) {
  const i64 cell = item_index() / lanes;
  if (cell >= cells) return;
  const u32 row = owners[cell];
  GLOBAL element* first = dense + offset_in(dense_walk, cell);
  for (i64 channel = item_index() - cell * lanes; channel < channels; channel += lanes) {
    first[channel * channel_stride] = row == ~0U ? 0 : AT2(values, row, channel);
  }
}

/// One item an element of `values`.
KERNEL gather_sites(GLOBAL const element* DENSE(dense), GLOBAL const u64* keys,
                    OUTPUT(element, values)) {
  const i64 row = item_index() / channels;
  const i64 channel = item_index() - row * channels;
  if (row >= SHAPE(values, 0)) return;
  const u64 key = keys[row];
  AT2(values, row, channel) =
      key == NO_KEY ? 0 : dense[offset_in(dense_walk, (i64)key) + channel * channel_stride];
}

KERNEL flag_cells(GLOBAL const element* DENSE(dense), i64 cells, GLOBAL i32* places) {
  if (item_index() >= cells) return;
  GLOBAL const element* first = dense + offset_in(dense_walk, item_index());
  i32 is_occupied = 0;
  for (i64 channel = 0; channel < channels; ++channel) {
    is_occupied |= widen(first[channel * channel_stride]) != 0;
  }
  places[item_index()] = is_occupied;
}

/// `places` is the scan of the flags.
KERNEL list_cells(GLOBAL const i32* places, i64 cells, Lattice lattice, OUTPUT(u8, coords)) {
  const i64 cell = item_index();
  if (cell < cells && places[cell] != places[cell + 1]) {
    store_site(PASS(coords), places[cell], (u64)cell, lattice);
  }
}
