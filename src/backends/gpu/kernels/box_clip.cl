// Variants: FLOAT32 FLOAT64 FLOAT16 BFLOAT16

/// One item a box. `limits` is (x, y) for each image, and `offsets` counts boxes.
KERNEL clip_boxes(GLOBAL const element* boxes, Walk boxes_walk, GLOBAL element* out, Walk out_walk,
                  GLOBAL const i64* offsets, GLOBAL const Number* limits, i64 images, i64 count,
                  i64 are_packed) {
  const i64 box = item_index();
  if (box >= count) return;
  const i64 image = item_of(offsets, images, box);
  // A box never straddles the innermost axis.
  RealQuad corners =
      read_quad(boxes + offset_in(boxes_walk, 4 * box), boxes_walk.strides[0], 4, are_packed);
  UNROLL for (i32 i = 0; i < 4; ++i) {
    corners.at[i] = CLAMP(corners.at[i], 0, real_of(limits[2 * image + i % 2]));
  }
  write_quad(corners, out + offset_in(out_walk, 4 * box), out_walk.strides[0], 4, are_packed);
}
