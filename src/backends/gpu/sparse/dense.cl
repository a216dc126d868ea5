// A dense array comes as a flat view of its first channel, in which a cell's position is its key.

#include "backends/gpu/sparse/keys.cl"

/// `cell_rows`, which starts as NO_ROW, gets the first row in each cell.
KERNEL find_cell_rows(INPUT(void, coords), SiteGrid grid, GLOBAL u32* cell_rows) {
  const i64 row = global_thread_index();
  const u64 key = row < SHAPE(coords, 0) ? key_at(PASS(coords), row, grid) : NO_KEY;
  if (key != NO_KEY) atomicMin(cell_rows + key, (u32)row);
}

// Variants: Float32 Float64 Float16 BFloat16

/// `cell_threads` neighbouring threads share the channels of a cell.
KERNEL scatter_rows(INPUT(element, values), GLOBAL const u32* cell_rows, i64 cells,
                    i64 cell_threads, FLAT_OUTPUT(element, dense), i64 channels,
                    i64 channel_stride) {
  const i64 cell = global_thread_index() / cell_threads;
  if (cell >= cells) return;
  const u32 row = cell_rows[cell];
  GLOBAL element* first = dense + offset_in(dense_axes, cell);
  for (i64 channel = global_thread_index() - cell * cell_threads; channel < channels;
       channel += cell_threads) {
    first[channel * channel_stride] = row == NO_ROW ? 0 : AT2(values, row, channel);
  }
}

/// One thread per element of `values`.
KERNEL gather_rows(FLAT_INPUT(element, dense), i64 channels, i64 channel_stride,
                   INPUT(void, coords), SiteGrid grid, OUTPUT(element, values)) {
  const i64 row = global_thread_index() / channels;
  const i64 channel = global_thread_index() - row * channels;
  if (row >= SHAPE(values, 0)) return;
  const u64 key = key_at(PASS(coords), row, grid);
  AT2(values, row, channel) =
      key == NO_KEY ? 0 : dense[offset_in(dense_axes, (i64)key) + channel * channel_stride];
}

KERNEL flag_cells(FLAT_INPUT(element, dense), i64 channels, i64 channel_stride, i64 cells,
                  GLOBAL i32* positions) {
  if (global_thread_index() >= cells) return;
  GLOBAL const element* first = dense + offset_in(dense_axes, global_thread_index());
  i32 is_occupied = 0;
  for (i64 channel = 0; channel < channels; ++channel) {
    is_occupied |= widen(first[channel * channel_stride]) != 0;
  }
  positions[global_thread_index()] = is_occupied;
}

// Variants: Float32

/// `positions` is the scan of the flags.
KERNEL list_cells(GLOBAL const i32* positions, i64 cells, SiteGrid grid, OUTPUT(void, coords)) {
  const i64 cell = global_thread_index();
  if (cell < cells && positions[cell] != positions[cell + 1]) {
    store_key(PASS(coords), positions[cell], (u64)cell, grid);
  }
}
