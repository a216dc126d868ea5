// Variants: UInt8<0,1> UInt16<0,1> UInt32<0,1> UInt64<0,1>

#include "backends/gpu/sequence/windows.cl"

/// A block's tile of `out`: at least a warp each way, so that accesses along either axis coalesce.
#define UNFOLD_ROWS 32
#define UNFOLD_COLUMNS 64
#define UNFOLD_PER_THREAD (UNFOLD_ROWS * UNFOLD_COLUMNS / BLOCK_THREADS)

/// Where an element of `out` lies in `x` is the sum of a term for its row and one for its column.
typedef struct __attribute__((aligned(16))) {
  u64 offset;  ///< It may wrap around in the padding.
  u32 at[2];
} SourceTerm;

FUNCTION SourceTerm source_term(Axes x_axes, i64 plane, u32 y, u32 x) {
  const SourceTerm term = {(u64)plane + (u64)y * (u64)STRIDE(x, 2) + (u64)x * (u64)STRIDE(x, 3),
                           {y, x}};
  return term;
}

/// One block per tile of `out`. Its rows and columns are decoded once, so that an element costs no
/// division. Neighbouring threads write along a row of `out`. With SPECIALIZATION, they read along
/// a column, and the tile passes through shared memory.
KERNEL unfold_windows(INPUT(element, x), OUTPUT(element, out), Window window,
                      GLOBAL const WindowedImage* images) {
  SHARED SourceTerm row_terms[UNFOLD_ROWS];
  SHARED SourceTerm column_terms[UNFOLD_COLUMNS];
  SHARED u32 sizes[UNFOLD_ROWS][2];
  SHARED element tile[UNFOLD_ROWS][UNFOLD_COLUMNS + 1];
  const u32 thread = (u32)thread_index();
  const u32 tiles_across = (u32)((SHAPE(out, 1) - 1) / UNFOLD_COLUMNS) + 1;
  const i64 first_row = (i64)((u32)block_index() / tiles_across) * UNFOLD_ROWS;
  const i64 first_column = (i64)((u32)block_index() % tiles_across) * UNFOLD_COLUMNS;

  // Past the ends of `out`, the last row or column is read again.
  if (thread < UNFOLD_ROWS) {
    const i64 row = min_of(first_row + thread, SHAPE(out, 0) - 1);
    i64 n = 0;
    if (window.has_one_size) {
      n = row / ((i64)window.first_image.windows[0] * window.first_image.windows[1]);
    } else {
      PARTITION_POINT(i64, n, SHAPE(x, 0) - 1, images[middle + 1].first_row <= row);
    }
    const WindowedImage image = windowed_image(window, images, n);
    const i64 down = (row - image.first_row) / image.windows[1];
    const i64 across = row - image.first_row - down * image.windows[1];
    SourceTerm term = source_term(x_axes, OFFSET1(x, n), (u32)down * window.stride[0],
                                  (u32)across * window.stride[1]);
    term.offset -= source_term(x_axes, 0, window.padding[0], window.padding[1]).offset;
    UNROLL for (i32 axis = 0; axis < 2; ++axis) {
      term.at[axis] -= window.padding[axis];
      sizes[thread][axis] = image.size[axis];
    }
    row_terms[thread] = term;
  } else if (thread < UNFOLD_ROWS + UNFOLD_COLUMNS) {
    const i64 column = min_of(first_column + thread - UNFOLD_ROWS, SHAPE(out, 1) - 1);
    const i64 line = column / window.size[1];
    const i64 channel = line / window.size[0];
    column_terms[thread - UNFOLD_ROWS] = source_term(
        x_axes, channel * STRIDE(x, 1), (u32)(line - channel * window.size[0]) * window.dilation[0],
        (u32)(column - line * window.size[1]) * window.dilation[1]);
  }
  SYNC_THREADS();

  // A thread writes every `row_step`th row of one column, and likewise reads part of one row.
  const u32 row_step = BLOCK_THREADS / UNFOLD_COLUMNS;
  const u32 column_step = BLOCK_THREADS / UNFOLD_ROWS;
  const u32 top = thread / UNFOLD_COLUMNS;
  const u32 own_column = thread % UNFOLD_COLUMNS;
  const u32 left = thread / UNFOLD_ROWS;
  const u32 own_row = thread % UNFOLD_ROWS;
  element values[UNFOLD_PER_THREAD];
  UNROLL for (u32 k = 0; k < UNFOLD_PER_THREAD; ++k) {
    const u32 row = SPECIALIZATION ? own_row : top + k * row_step;
    const SourceTerm a = row_terms[row];
    const SourceTerm b = column_terms[SPECIALIZATION ? left + k * column_step : own_column];
    const bool in_height = a.at[0] + b.at[0] < sizes[row][0];
    const bool in_width = a.at[1] + b.at[1] < sizes[row][1];
    values[k] = in_height && in_width ? x[(i64)(a.offset + b.offset)] : 0;
  }
  if (SPECIALIZATION) {
    UNROLL for (u32 k = 0; k < UNFOLD_PER_THREAD; ++k) {
      tile[own_row][left + k * column_step] = values[k];
    }
    SYNC_THREADS();
    UNROLL for (u32 k = 0; k < UNFOLD_PER_THREAD; ++k) {
      values[k] = tile[top + k * row_step][own_column];
    }
  }
  if (first_column + own_column >= SHAPE(out, 1)) return;
  const u32 rows = (u32)min_of(SHAPE(out, 0) - first_row, UNFOLD_ROWS);
  i64 offset = OFFSET2(out, first_row + top, first_column + own_column);
  UNROLL for (u32 k = 0; k < UNFOLD_PER_THREAD; ++k, offset += row_step * STRIDE(out, 0)) {
    if (top + k * row_step < rows) out[offset] = values[k];
  }
}
