#include "backends/gpu/boxes/read_rotated.cl"
#include "backends/gpu/boxes/write_real.cl"

/// The boxes along each side of a block's tile. A box costs about as much to read as a pair does to
/// compute, and a thousand by a thousand still give each multiprocessor several blocks.
#define ROTATED_TILE_ROWS 32
#define ROTATED_TILE_COLUMNS 64
#define ROTATED_TILE_PAIRS (ROTATED_TILE_ROWS * ROTATED_TILE_COLUMNS)

// Variants: Float32 Float64

/// One block per tile of `out`. Pairs whose bounds are apart get their zero at once. The others are
/// listed first, so that whole warps compute them however few they are.
KERNEL rotated_overlap_matrix(INPUT(void, a), INPUT(void, b), Overlap overlap, Flag is_flat,
                              OUTPUT(void, out)) {
  SHARED RotatedBox boxes[ROTATED_TILE_COLUMNS + ROTATED_TILE_ROWS];
  SHARED Box row_bounds[ROTATED_TILE_ROWS];
  SHARED u16 near_pairs[ROTATED_TILE_PAIRS];
  SHARED i32 near_count;
  const i32 thread = thread_index();
  const i64 across = (SHAPE(out, 1) - 1) / ROTATED_TILE_COLUMNS + 1;
  const i64 top = block_index() / across * ROTATED_TILE_ROWS;
  const i64 left = block_index() % across * ROTATED_TILE_COLUMNS;
  const i32 rows = (i32)min_of(SHAPE(out, 0) - top, ROTATED_TILE_ROWS);
  const i32 columns = (i32)min_of(SHAPE(out, 1) - left, ROTATED_TILE_COLUMNS);
  if (thread < columns) {
    boxes[thread] = read_rotated_box(PASS(b), left + thread, is_flat);
  } else if (thread >= ROTATED_TILE_COLUMNS && thread - ROTATED_TILE_COLUMNS < rows) {
    boxes[thread] = read_rotated_box(PASS(a), top + thread - ROTATED_TILE_COLUMNS, is_flat);
    row_bounds[thread - ROTATED_TILE_COLUMNS] = bounds_of(boxes[thread]);
  }
  if (thread == 0) near_count = 0;
  SYNC_THREADS();
  const i32 x = thread % ROTATED_TILE_COLUMNS;
  if (x < columns) {
    const Box own = bounds_of(boxes[x]);
    for (i32 y = thread / ROTATED_TILE_COLUMNS; y < rows;
         y += BLOCK_THREADS / ROTATED_TILE_COLUMNS) {
      const Box other = row_bounds[y];
      if (boxes_intersect(own, other) || isnan(own.x1 + other.x1)) {
        near_pairs[atomicAdd(&near_count, 1)] = (u16)(y * ROTATED_TILE_COLUMNS + x);
      } else {
        write_real(out, out_axes.dtype, OFFSET2(out, top + y, left + x), 0);
      }
    }
  }
  SYNC_THREADS();
  for (i32 i = thread; i < near_count; i += BLOCK_THREADS) {
    const i32 row = near_pairs[i] / ROTATED_TILE_COLUMNS;
    const i32 column = near_pairs[i] % ROTATED_TILE_COLUMNS;
    write_real(out, out_axes.dtype, OFFSET2(out, top + row, left + column),
               rotated_overlap(boxes[ROTATED_TILE_COLUMNS + row], boxes[column], overlap));
  }
}

/// One thread per pair.
KERNEL rotated_overlap_pairs(INPUT(void, a), INPUT(void, b), Overlap overlap, Flag is_flat,
                             OUTPUT(void, out)) {
  const i64 row = global_thread_index();
  if (row >= SHAPE(out, 0)) return;
  write_real(out, out_axes.dtype, OFFSET1(out, row),
             rotated_overlap(read_rotated_box(PASS(a), row, is_flat),
                             read_rotated_box(PASS(b), row, is_flat), overlap));
}
