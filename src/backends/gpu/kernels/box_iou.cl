// Variants: FLOAT32 FLOAT64
// The arithmetic of shared/detection/box_formats.h, to the bit.

#include "box.cl"

typedef struct {
  real low[2];
  real high[2];
  real area;  ///< NaN for a box that is not finite.
} MeasuredBox;

FUNCTION MeasuredBox measure_box(ANY(boxes), i64 row, i64 format) {
  MeasuredBox box;
  bool is_finite = true;
  UNROLL for (i32 axis = 0; axis < 2; ++axis) {
    const real first = REAL2(boxes, row, axis);
    const real second = REAL2(boxes, row, axis + 2);
    box.low[axis] = format == CXCYWH ? first - 0.5F * second : first;
    box.high[axis] = format == CXCYWH ? first + 0.5F * second
                     : format == XYWH ? first + second
                                      : second;
    is_finite = is_finite && isfinite(box.low[axis]) && isfinite(box.high[axis]);
  }
  box.area = is_finite ? (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]) : NAN;
  return box;
}

FUNCTION void write_real(GLOBAL u8* buffer, i64 dtype, i64 offset, real value) {
  if (dtype == VARIANT) {
    ((GLOBAL real*)buffer)[offset] = value;
  } else if (dtype == FLOAT32) {
    ((GLOBAL f32*)buffer)[offset] = (f32)value;
  } else {
    ((GLOBAL u16*)buffer)[offset] =
        dtype == FLOAT16 ? f16_of_f32((f32)value) : bf16_of_f32((f32)value);
  }
}

/// One item an element of `out`.
KERNEL tabulate_ious(ANY(boxes1), ANY(boxes2), i64 format, OUTPUT(u8, out)) {
  const i64 row = item_index() / SHAPE(out, 1);
  const i64 column = item_index() - row * SHAPE(out, 1);
  if (row >= SHAPE(out, 0)) return;
  const MeasuredBox a = measure_box(PASS(boxes1), row, format);
  const MeasuredBox b = measure_box(PASS(boxes2), column, format);
  const real width = MIN(a.high[0], b.high[0]) - MAX(a.low[0], b.low[0]);
  const real height = MIN(a.high[1], b.high[1]) - MAX(a.low[1], b.low[1]);
  const real intersection = MAX(width, 0) * MAX(height, 0);
  const real both = a.area + b.area;
  const real iou = intersection > 0 || both != both ? divide(intersection, both - intersection) : 0;
  write_real(out, out_axes.dtype, OFFSET2(out, row, column), iou);
}
