// Variants: Float32 Float64

#include "backends/gpu/boxes/write_real.cl"

/// One block per tile of `out`, which has `tile_rows` rows and 2^column_bits columns, at most one
/// per thread each. A thread keeps a column's box, and the rows' boxes are in shared memory.
KERNEL pairwise_ious(INPUT(void, boxes1), INPUT(void, boxes2), BoxFormat format, Overlap overlap,
                     OUTPUT(void, out), i64 tile_rows, i64 column_bits) {
  SHARED Box row_boxes[BLOCK_THREADS];
  const i32 thread = thread_index();
  const i32 bits = (i32)column_bits;
  const u32 tiles_across = (u32)((SHAPE(out, 1) - 1) >> bits) + 1;
  const i64 first_row = (u32)block_index() / tiles_across * tile_rows;
  const i64 column = ((i64)((u32)block_index() % tiles_across) << bits) + thread % (1 << bits);
  const i32 rows = (i32)min_of(SHAPE(out, 0) - first_row, tile_rows);
  const Box own = read_box(PASS(boxes2), min_of(column, SHAPE(out, 1) - 1), format);
  if (thread < rows) row_boxes[thread] = read_box(PASS(boxes1), first_row + thread, format);
  SYNC_THREADS();
  if (column >= SHAPE(out, 1)) return;
  const i32 step = BLOCK_THREADS >> bits;
  i64 offset = OFFSET2(out, first_row + (thread >> bits), column);
  for (i32 row = thread >> bits; row < rows; row += step, offset += step * STRIDE(out, 0)) {
    write_real(out, out_axes.dtype, offset, reported_overlap(row_boxes[row], own, overlap));
  }
}

/// One thread per pair.
KERNEL paired_ious(INPUT(void, boxes1), INPUT(void, boxes2), BoxFormat format, Overlap overlap,
                   OUTPUT(void, out)) {
  const i64 row = global_thread_index();
  if (row >= SHAPE(out, 0)) return;
  write_real(out, out_axes.dtype, OFFSET1(out, row),
             reported_overlap(read_box(PASS(boxes1), row, format),
                              read_box(PASS(boxes2), row, format), overlap));
}
