#pragma once

typedef OF_REAL(BasicRotatedBox) RotatedBox;

/// One row of boxes with 5 or 7 columns.
FUNCTION RotatedBox read_rotated_box(INPUT(void, boxes), i64 row, bool is_flat) {
  const i32 extra = SHAPE(boxes, 1) == 7;
  return rotated_box_from(REAL2(boxes, row, 0), REAL2(boxes, row, 1),
                          extra ? REAL2(boxes, row, 2) : 0, REAL2(boxes, row, 2 + extra),
                          REAL2(boxes, row, 3 + extra), extra ? REAL2(boxes, row, 5) : 1,
                          REAL2(boxes, row, 4 + 2 * extra), is_flat);
}
