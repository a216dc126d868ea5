// Variants: Float32 Float64

FUNCTION void write_real(GLOBAL void* buffer, i64 dtype, i64 offset, real value) {
  if (dtype == VARIANT) {
    ((GLOBAL real*)buffer)[offset] = value;
  } else if (dtype == FLOAT32) {
    ((GLOBAL f32*)buffer)[offset] = (f32)value;
  } else {
    ((GLOBAL u16*)buffer)[offset] =
        dtype == FLOAT16 ? f16_of_f32((f32)value) : bf16_of_f32((f32)value);
  }
}

/// One thread per element of `out`.
KERNEL pairwise_ious(INPUT(void, boxes1), INPUT(void, boxes2), BoxFormat format,
                     OUTPUT(void, out)) {
  const i64 row = global_thread_index() / SHAPE(out, 1);
  const i64 column = global_thread_index() - row * SHAPE(out, 1);
  if (row >= SHAPE(out, 0)) return;
  const real value =
      reported_iou(read_box(PASS(boxes1), row, format), read_box(PASS(boxes2), column, format));
  write_real(out, out_axes.dtype, OFFSET2(out, row, column), value);
}
