// Variants: Float32 Float64 Float16 BFloat16

typedef struct {
  i64 first_box;
  Scalar limits[2];  ///< (x, y)
} ClipImage;

/// One thread per box. The last image is apart from the others, so that one alone needs no upload.
KERNEL clip_boxes(FLAT_INPUT(element, boxes), FLAT_OUTPUT(element, out), ClipImage last,
                  GLOBAL const ClipImage* others, i64 other_count, i64 count, Flag is_vectorized) {
  const i64 box = global_thread_index();
  if (box >= count) return;
  // A box never crosses the end of the innermost axis.
  RealQuad corners =
      read_quad(boxes + offset_in(boxes_axes, 4 * box), STRIDE(boxes, 0), 4, is_vectorized);
  ClipImage image = last;
  if (box < last.first_box) {
    i64 n = 0;
    PARTITION_POINT(i64, n, other_count - 1, others[middle + 1].first_box <= box);
    image = others[n];
  }
  UNROLL for (i32 i = 0; i < 4; ++i) {
    corners.at[i] = clamped(corners.at[i], 0, real_of(image.limits[i % 2]));
  }
  write_quad(corners, out + offset_in(out_axes, 4 * box), STRIDE(out, 0), 4, is_vectorized);
}
