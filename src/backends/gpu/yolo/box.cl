// Variants: Float32 Float64 Float16 BFloat16

/// The options of a YoloBox.
typedef struct {
  i64 anchors;
  i64 downsample_ratio;
  Scalar conf_thresh;
  Scalar scale_x_y;
  Scalar iou_aware_factor;
  i32 iou_aware;
  i32 clip_bbox;
} BoxHead;

/// One block per `tile_rows` rows of the outputs, at most one per thread. First a thread per row
/// finds its confidence and box. Then a thread per four scores writes those in the output's order.
/// Their logits lie a plane apart, but most rows are dropped unread, and the rest share sectors in
/// the L1 cache. `sizes` is (width, height) of each anchor, and then of each image.
KERNEL decode_boxes_and_scores(INPUT(element, x), BoxHead head, GLOBAL const Scalar* sizes,
                               OUTPUT(element, boxes), Flag boxes_have_quads,
                               OUTPUT(element, scores), Flag scores_have_quads, i64 tile_rows) {
  SHARED real confidences[BLOCK_THREADS];
  SHARED i64 logit_offsets[BLOCK_THREADS];
  SHARED i64 score_offsets[BLOCK_THREADS];
  const i32 thread = thread_index();
  const i64 first_row = block_index() * tile_rows;
  const i32 rows = (i32)min_of(SHAPE(boxes, 0) * SHAPE(boxes, 1) - first_row, tile_rows);
  const i32 classes = (i32)SHAPE(scores, 2);
  const real threshold = real_of(head.conf_thresh);

  if (thread < rows) {
    const i64 n = (first_row + thread) / SHAPE(boxes, 1);
    const i64 row = first_row + thread - n * SHAPE(boxes, 1);
    const i64 line = row / SHAPE(x, 3);
    const i64 anchor = line / SHAPE(x, 2);
    const i64 cell[2] = {row - line * SHAPE(x, 3), line - anchor * SHAPE(x, 2)};
    const i64 channel = (head.iou_aware ? head.anchors : 0) + anchor * (kFirstClassField + classes);
    const i64 offset = OFFSET4(x, n, channel, cell[1], cell[0]);
    real t[kFirstClassField];
    UNROLL for (i32 i = 0; i < kFirstClassField; ++i) t[i] = widen(x[offset + i * STRIDE(x, 1)]);
    real confidence = portable_sigmoid(t[kObjectnessField]);
    if (head.iou_aware) {
      const real overlap = portable_sigmoid(widen(AT4(x, n, anchor, cell[1], cell[0])));
      confidence = iou_aware_confidence(confidence, overlap, real_of(head.iou_aware_factor));
    }
    confidences[thread] = confidence;
    logit_offsets[thread] = offset + kFirstClassField * STRIDE(x, 1);
    score_offsets[thread] = OFFSET2(scores, n, row);

    RealQuad box = {{0, 0, 0, 0}};
    UNROLL for (i32 i = 0; i < 2; ++i) {
      if (confidence < threshold) break;
      const OF_REAL(HeadAxis) axis = {
          (real)SHAPE(x, 3 - i), (real)(head.downsample_ratio * SHAPE(x, 3 - i)),
          real_of(sizes[2 * anchor + i]), real_of(sizes[2 * (head.anchors + n) + i])};
      const OF_REAL(BoxAxis) sides =
          sides_in_image(axis, (real)cell[i], portable_sigmoid(t[i]), portable_exp(t[i + 2]),
                         real_of(head.scale_x_y), head.clip_bbox);
      box.at[i] = sides.first;
      box.at[i + 2] = sides.second;
    }
    write_quad(box, boxes + OFFSET2(boxes, n, row), STRIDE(boxes, 2), 4, boxes_have_quads);
  }
  SYNC_THREADS();

  const u32 quads = (u32)(classes + 3) / 4;
  for (u32 i = (u32)thread; i < (u32)rows * quads; i += BLOCK_THREADS) {
    const u32 row = i / quads;
    const i32 first = 4 * (i32)(i - row * quads);
    const real confidence = confidences[row];
    RealQuad values = {{0, 0, 0, 0}};
    if (!(confidence < threshold)) {
      values = read_quad(x + logit_offsets[row] + first * STRIDE(x, 1), STRIDE(x, 1),
                         classes - first, false);
      UNROLL for (i32 k = 0; k < 4; ++k) values.at[k] = confidence * portable_sigmoid(values.at[k]);
    }
    write_quad(values, scores + score_offsets[row] + first * STRIDE(scores, 2), STRIDE(scores, 2),
               classes - first, scores_have_quads);
  }
}
