// Variants: UINT8 UINT16 UINT32 UINT64

#include "im2sequence.h"

/// One group a tile of `out`. Its rows and columns are decoded once, so that an element costs no
/// division, and it passes through shared memory, so that both reads and writes are contiguous.
KERNEL cut_windows(INPUT(element, x), OUTPUT(element, out), Window window,
                   GLOBAL const i64* first_rows, GLOBAL const WindowedImage* images,
                   i64 reads_along_rows) {
  SHARED element tile[CUT_ROWS][CUT_COLUMNS + 1];
  // Rows, then columns. The place of an element in `x` is its row's plus its column's.
  SHARED i64 planes[CUT_ROWS + CUT_COLUMNS];
  SHARED i64 ys[CUT_ROWS + CUT_COLUMNS];
  SHARED i64 xs[CUT_ROWS + CUT_COLUMNS];
  SHARED i32 heights[CUT_ROWS];
  SHARED i32 widths[CUT_ROWS];
  const i32 lane = lane_index();
  const i64 tiles_across = (SHAPE(out, 1) + CUT_COLUMNS - 1) / CUT_COLUMNS;
  const i64 first_row = group_index() / tiles_across * CUT_ROWS;
  const i64 first_column = group_index() % tiles_across * CUT_COLUMNS;
  const i32 rows = (i32)MIN(SHAPE(out, 0) - first_row, CUT_ROWS);
  const i32 columns = (i32)MIN(SHAPE(out, 1) - first_column, CUT_COLUMNS);

  if (lane < rows) {
    const i64 n = item_of(first_rows, SHAPE(x, 0), first_row + lane);
    const i64 place = first_row + lane - first_rows[n];
    planes[lane] = OFFSET1(x, n);
    ys[lane] = place / images[n].windows[1] * window.stride[0] - window.padding[0];
    xs[lane] = place % images[n].windows[1] * window.stride[1] - window.padding[1];
    heights[lane] = images[n].size[0];
    widths[lane] = images[n].size[1];
  } else if (lane >= CUT_ROWS && lane < CUT_ROWS + columns) {
    const i64 column = first_column + lane - CUT_ROWS;
    const i64 line = column / window.size[1];
    planes[lane] = line / window.size[0] * STRIDE(x, 1);
    ys[lane] = line % window.size[0] * window.dilation[0];
    xs[lane] = column % window.size[1] * window.dilation[1];
  }
  SYNC_GROUP();
  for (i32 i = lane; i < CUT_ROWS * CUT_COLUMNS; i += GROUP_SIZE) {
    const i32 row = reads_along_rows ? i % CUT_ROWS : i / CUT_COLUMNS;
    const i32 column = reads_along_rows ? i / CUT_ROWS : i % CUT_COLUMNS;
    if (row >= rows || column >= columns) continue;
    const i64 down = ys[row] + ys[CUT_ROWS + column];
    const i64 across = xs[row] + xs[CUT_ROWS + column];
    element value = 0;
    if (down >= 0 && down < heights[row] && across >= 0 && across < widths[row]) {
      value = x[planes[row] + planes[CUT_ROWS + column] + down * STRIDE(x, 2) +
                across * STRIDE(x, 3)];
    }
    tile[row][column] = value;
  }
  SYNC_GROUP();
  for (i32 i = lane; i < CUT_ROWS * CUT_COLUMNS; i += GROUP_SIZE) {
    const i32 row = i / CUT_COLUMNS;
    const i32 column = i % CUT_COLUMNS;
    if (row < rows && column < columns) {
      AT2(out, first_row + row, first_column + column) = tile[row][column];
    }
  }
}
