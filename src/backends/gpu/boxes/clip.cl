// Variants: Float32 Float64 Float16 BFloat16

/// One thread per box. `limits` is (x, y) for each image, and `offsets` counts boxes.
KERNEL clip_boxes(FLAT_INPUT(element, boxes), FLAT_OUTPUT(element, out), GLOBAL const i64* offsets,
                  GLOBAL const Scalar* limits, i64 images, i64 count, Flag is_vectorized) {
  const i64 box = global_thread_index();
  if (box >= count) return;
  const i64 image = segment_of(offsets, images, box);
  // A box never crosses the end of the innermost axis.
  RealQuad corners =
      read_quad(boxes + offset_in(boxes_axes, 4 * box), boxes_axes.strides[0], 4, is_vectorized);
  UNROLL for (i32 i = 0; i < 4; ++i) {
    corners.at[i] = clamped(corners.at[i], 0, real_of(limits[2 * image + i % 2]));
  }
  write_quad(corners, out + offset_in(out_axes, 4 * box), out_axes.strides[0], 4, is_vectorized);
}
