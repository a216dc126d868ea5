// Each output looks its window up in a hash table of the inputs, so memory is linear in the number
// of sites, whatever the grid. A regular rulebook first finds its outputs: the cells that the
// inputs reach go into the same table, which leaves one of each, and those are sorted.

#include "backends/gpu/sparse/hash.cl"

/// Sets the key of an output cell apart from those of the inputs.
#define OUTPUT_TAG ((u64)1 << 62)

/// How the cells of two grids are linked. Each triple is (z, y, x).
typedef struct {
  i64 size[3];
  i64 stride[3];
  i64 padding[3];
  i64 dilation[3];
  SiteGrid input;
  SiteGrid output;
} Stencil;

/// Along one axis, the output that an input feeds through a position of the window, or -1. A
/// regular rulebook's padded extents fit 32 bits.
FUNCTION i32 output_along(Stencil stencil, i32 axis, const i64* input, i32 position) {
  const i32 start =
      (i32)(input[axis + 1] + stencil.padding[axis] - position * stencil.dilation[axis]);
  const i32 output = start / (i32)stencil.stride[axis];
  const bool is_hit = start >= 0 && output * (i32)stencil.stride[axis] == start;
  return is_hit && output < stencil.output.extents[axis + 1] ? output : -1;
}

/// One thread per input. After the inputs' keys, it writes `reach` lines of the cells that they
/// reach, padded with NO_KEY.
KERNEL key_output_cells(GLOBAL u64* keys, i64 rows, i64 reach, Stencil stencil) {
  const i64 row = global_thread_index();
  if (row >= rows) return;
  i64 input[4];
  site_of(keys[row], stencil.input, input);
  i64 cell[4] = {input[0]};
  i64 line = 0;
  for (i32 z = 0; keys[row] != NO_KEY && z < stencil.size[0]; ++z) {
    cell[1] = output_along(stencil, 0, input, z);
    for (i32 y = 0; cell[1] >= 0 && y < stencil.size[1]; ++y) {
      cell[2] = output_along(stencil, 1, input, y);
      for (i32 x = 0; cell[2] >= 0 && x < stencil.size[2]; ++x) {
        cell[3] = output_along(stencil, 2, input, x);
        if (cell[3] >= 0) keys[++line * rows + row] = key_of(cell, stencil.output) | OUTPUT_TAG;
      }
    }
  }
  while (line < reach) keys[++line * rows + row] = NO_KEY;
}

/// Lists each of those cells once, in any order.
KERNEL list_output_cells(GLOBAL const u64* keys, i64 rows, i64 count, GLOBAL const u32* slots,
                         i64 slot_count, GLOBAL u64* cells, GLOBAL Findings* findings) {
  const i64 i = rows + global_thread_index();
  if (i >= count || find_key(keys, slots, slot_count, keys[i]) != i) return;
  cells[atomicAdd(&findings->output_cells, 1U)] = keys[i] ^ OUTPUT_TAG;
}

/// Sets `links` [taps][outputs] to the input rows, and `coords`, if given, to the outputs. One
/// thread per output and line of its window along x. Also clears the inputs' table.
KERNEL find_links(GLOBAL const u64* output_keys, i64 outputs, Stencil stencil,
                  GLOBAL const u64* keys, GLOBAL const u32* slots, i64 slot_count,
                  GLOBAL u32* links, OUTPUT(void, coords), GLOBAL u32* input_table,
                  i64 input_table_size) {
  clear_words(input_table, input_table_size);
  if (global_thread_index() >= outputs * stencil.size[0] * stencil.size[1]) return;
  const u32 line = (u32)global_thread_index() / (u32)outputs;
  const u32 row = (u32)global_thread_index() % (u32)outputs;
  const u64 key = output_keys[row];
  i64 site[4];
  site_of(key, stencil.output, site);
  if (line == 0 && row < SHAPE(coords, 0)) store_site(PASS(coords), row, site);
  const u32 start[3] = {line / (u32)stencil.size[1], line % (u32)stencil.size[1], 0};
  UNROLL for (i32 axis = 0; axis < 3; ++axis) {
    site[axis + 1] = site[axis + 1] * stencil.stride[axis] - stencil.padding[axis] +
                     start[axis] * stencil.dilation[axis];
  }
  for (i32 x = 0; x < stencil.size[2]; ++x, site[3] += stencil.dilation[2]) {
    links[(line * stencil.size[2] + x) * outputs + row] =
        find_key(keys, slots, slot_count, key == NO_KEY ? NO_KEY : key_of(site, stencil.input));
  }
}
