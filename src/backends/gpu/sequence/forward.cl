// Variants: UInt8 UInt16 UInt32 UInt64

#include "backends/gpu/sequence/windows.cl"

/// A block's tile of `out`: at least a warp each way, so that accesses along either axis coalesce.
#define UNFOLD_ROWS 32
#define UNFOLD_COLUMNS 64

/// One block per tile of `out`. Its rows and columns are decoded once, so that an element costs no
/// division, and the tile passes through shared memory, so that reads and writes both coalesce.
KERNEL unfold_windows(INPUT(element, x), OUTPUT(element, out), Window window,
                      GLOBAL const WindowedImage* images, Flag reads_along_rows) {
  SHARED element tile[UNFOLD_ROWS][UNFOLD_COLUMNS + 1];
  // Rows, then columns. The offset of an element in `x` is its row's plus its column's.
  SHARED i64 planes[UNFOLD_ROWS + UNFOLD_COLUMNS];
  SHARED i64 ys[UNFOLD_ROWS + UNFOLD_COLUMNS];
  SHARED i64 xs[UNFOLD_ROWS + UNFOLD_COLUMNS];
  SHARED i32 heights[UNFOLD_ROWS];
  SHARED i32 widths[UNFOLD_ROWS];
  const i32 thread = thread_index();
  const i64 tiles_across = (SHAPE(out, 1) + UNFOLD_COLUMNS - 1) / UNFOLD_COLUMNS;
  const i64 first_row = block_index() / tiles_across * UNFOLD_ROWS;
  const i64 first_column = block_index() % tiles_across * UNFOLD_COLUMNS;
  const i32 rows = (i32)min_of(SHAPE(out, 0) - first_row, UNFOLD_ROWS);
  const i32 columns = (i32)min_of(SHAPE(out, 1) - first_column, UNFOLD_COLUMNS);

  if (thread < rows) {
    i64 n = 0;
    PARTITION_POINT(i64, n, SHAPE(x, 0) - 1, images[middle + 1].first_row <= first_row + thread);
    const i64 index = first_row + thread - images[n].first_row;
    planes[thread] = OFFSET1(x, n);
    ys[thread] = index / images[n].windows[1] * window.stride[0] - window.padding[0];
    xs[thread] = index % images[n].windows[1] * window.stride[1] - window.padding[1];
    heights[thread] = images[n].size[0];
    widths[thread] = images[n].size[1];
  } else if (thread >= UNFOLD_ROWS && thread < UNFOLD_ROWS + columns) {
    const i64 column = first_column + thread - UNFOLD_ROWS;
    const i64 line = column / window.size[1];
    planes[thread] = line / window.size[0] * STRIDE(x, 1);
    ys[thread] = line % window.size[0] * window.dilation[0];
    xs[thread] = column % window.size[1] * window.dilation[1];
  }
  SYNC_THREADS();
  for (i32 i = thread; i < UNFOLD_ROWS * UNFOLD_COLUMNS; i += BLOCK_THREADS) {
    const i32 row = reads_along_rows ? i % UNFOLD_ROWS : i / UNFOLD_COLUMNS;
    const i32 column = reads_along_rows ? i / UNFOLD_ROWS : i % UNFOLD_COLUMNS;
    if (row >= rows || column >= columns) continue;
    const i64 down = ys[row] + ys[UNFOLD_ROWS + column];
    const i64 across = xs[row] + xs[UNFOLD_ROWS + column];
    element value = 0;
    if (down >= 0 && down < heights[row] && across >= 0 && across < widths[row]) {
      value = x[planes[row] + planes[UNFOLD_ROWS + column] + down * STRIDE(x, 2) +
                across * STRIDE(x, 3)];
    }
    tile[row][column] = value;
  }
  SYNC_THREADS();
  for (i32 i = thread; i < UNFOLD_ROWS * UNFOLD_COLUMNS; i += BLOCK_THREADS) {
    const i32 row = i / UNFOLD_COLUMNS;
    const i32 column = i % UNFOLD_COLUMNS;
    if (row < rows && column < columns) {
      AT2(out, first_row + row, first_column + column) = tile[row][column];
    }
  }
}
