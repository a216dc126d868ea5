// Puts the boxes of NMS in the order of their scores, and those of a large image in Morton order
// too.

#include "backends/gpu/nms/layout.cl"

/// An integer that sorts as the float does. Both zeros give the same.
FUNCTION u32 order_of_f32(f32 value) {
  const u32 bits = value == 0 ? 0 : bits_of_f32(value);
  return bits >> 31 ? ~bits : bits | 0x80000000U;
}

FUNCTION u64 order_of_f64_bits(u64 bits) {
  if (bits << 1 == 0) bits = 0;
  return bits >> 63 ? ~bits : bits | (u64)1 << 63;
}

/// Keys that sort by image and then by falling score. A float64 score fills a key by itself, so
/// key_by_image follows its sort.
KERNEL key_by_score(INPUT(void, scores), GLOBAL const i64* offsets, i64 images, GLOBAL u64* keys) {
  const i64 row = global_thread_index();
  if (row >= SHAPE(scores, 0)) return;
  if (scores_axes.dtype == FLOAT64) {
    keys[row] = ~order_of_f64_bits(((GLOBAL const u64*)scores)[OFFSET1(scores, row)]);
  } else {
    keys[row] = (u64)segment_of(offsets, images, row) << 32 | ~order_of_f32(REAL1(scores, row));
  }
}

KERNEL key_by_image(GLOBAL const i32* rows, i64 count, GLOBAL const i64* offsets, i64 images,
                    GLOBAL u64* keys) {
  const i64 rank = global_thread_index();
  if (rank < count)
    keys[rows[rank]] = (u64)segment_of(offsets, images, rows[rank]) << 32 | (u64)rank;
}

FUNCTION bool score_passes(INPUT(void, scores), i64 row, Flag has_threshold, Scalar threshold) {
#if HAS_FLOAT64
  if (scores_axes.dtype == FLOAT64) {
    const f64 wide = ((GLOBAL const f64*)scores)[OFFSET1(scores, row)];
    return has_threshold ? wide > f64_of_bits(threshold.wide_bits) : wide == wide;
  }
#endif
  const real score = REAL1(scores, row);
  return has_threshold ? score > threshold.narrow : score == score;
}

// Variants: Float32 Float64

/// Puts the boxes in ranked order, with a byte each in `alive`, and clears the rounds' counters.
KERNEL gather_ranked_boxes(INPUT(void, input), BoxFormat format, Flag is_flat, INPUT(void, scores),
                           Flag has_threshold, Scalar threshold, INPUT(void, classes),
                           Flag has_classes, GLOBAL const i32* ranked_rows,
                           GLOBAL const i64* offset_table, i64 images, GLOBAL Box* boxes,
                           GLOBAL RotatedBox* rotated, GLOBAL i64* labels, GLOBAL u8* alive,
                           GLOBAL u32* suppressor_words, GLOBAL Progress* progress,
                           GLOBAL i32* counts) {
  const i64 position = global_thread_index();
  const Progress none = {0, 0, 0};
  if (position < images) progress[position] = none;
  if (position <= images) counts[position] = 0;
  if (position < OFFSETS(SLOT_OFFSETS)[images]) suppressor_words[position] = 0;
  if (position >= OFFSETS(CHUNK_OFFSETS)[images] * NMS_CHUNK) return;
  const i64 image = segment_of(OFFSETS(CHUNK_OFFSETS), images, position / NMS_CHUNK);
  const i64 rank =
      OFFSETS(ROW_OFFSETS)[image] + position - OFFSETS(CHUNK_OFFSETS)[image] * NMS_CHUNK;
  alive[position] = 0;
  if (rank >= OFFSETS(ROW_OFFSETS)[image + 1]) return;
  const i64 row = ranked_rows[rank];
  Box box;
  if (SHAPE(input, 1) == 4) {
    box = read_box(PASS(input), row, format);
  } else {
    const RotatedBox shape = read_rotated_box(PASS(input), row, is_flat);
    rotated[position] = shape;
    box = bounds_of(shape);
  }
  boxes[position] = box;
  labels[position] = has_classes ? INDEX1(classes, row) : 0;
  alive[position] = box_is_finite(box) && score_passes(PASS(scores), row, has_threshold, threshold);
}

/// Keys that sort an image's positions in Morton order, by the leading bits of the boxes' centres.
KERNEL key_by_morton_code(GLOBAL const Box* boxes, GLOBAL const u8* alive,
                          GLOBAL const i64* offset_table, i64 images, i64 bits, GLOBAL u64* keys) {
  const i64 position = global_thread_index();
  if (position >= OFFSETS(CHUNK_OFFSETS)[images] * NMS_CHUNK) return;
  const u32 x = alive[position] ? order_of_f32(boxes[position].x1 + boxes[position].x2) : ~0U;
  const u32 y = alive[position] ? order_of_f32(boxes[position].y1 + boxes[position].y2) : ~0U;
  u64 key = (u64)segment_of(OFFSETS(CHUNK_OFFSETS), images, position / NMS_CHUNK);
  for (i32 bit = 31; bit > 31 - bits; --bit) key = key << 2 | (y >> bit & 1) << 1 | (x >> bit & 1);
  keys[position] = key;
}

/// One thread per chunk of the Morton order.
KERNEL bound_chunks(GLOBAL const Box* boxes, GLOBAL const u8* alive, GLOBAL const i32* morton_order,
                    i64 chunks, GLOBAL Box* chunk_bounds) {
  if (global_thread_index() >= chunks) return;
  Box bounds = {INFINITY, INFINITY, -INFINITY, -INFINITY};
  for (i32 i = 0; i < NMS_CHUNK; ++i) {
    const i32 position = morton_order[global_thread_index() * NMS_CHUNK + i];
    if (!alive[position]) continue;
    const Box box = boxes[position];
    bounds = box_from(kXyxy, min_of(bounds.x1, box.x1), min_of(bounds.y1, box.y1),
                      max_of(bounds.x2, box.x2), max_of(bounds.y2, box.y2));
  }
  chunk_bounds[global_thread_index()] = bounds;
}
