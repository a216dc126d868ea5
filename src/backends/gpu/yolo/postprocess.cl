// Lists the candidates for NMS, and gathers the ones that it keeps. `real` is float32 throughout.

/// The values of YoloPostprocess::Coding.
enum {
  CODING_CORNERS,
  CODING_CENTER_AND_SIZE,
  CODING_ANCHORED,
  CODING_OFFSETS,
  CODING_BINS,
  CODING_DISTANCES,
  CODING_ROTATED
};

/// The options of a YoloPostprocess and of one of its grids.
typedef struct {
  i64 rows;  ///< Of all grids.
  i64 first_row;
  i32 coding;
  i32 logits;
  i32 multi_label;
  i32 has_row_offsets;
  i32 filter_words;
  f32 threshold;
  f32 stride;
  f32 anchor_width;
  f32 anchor_height;
  f32 unit_width;
  f32 unit_height;
} Head;

FUNCTION f32 probability_of(Head head, f32 stored) {
  return head.logits ? portable_sigmoid(stored) : stored;
}

/// The channels that are loaded together, so that their latencies overlap. A rough estimate that
/// divides COCO's 80 classes and covers a side's 16 or 17 bins; more take more registers.
#define CHANNEL_UNROLL 20

/// The next channels from an offset, with the last of `count` repeated past the end.
FUNCTION void read_channels(f32* values, INPUT(void, cells), i64 offset, i32 count) {
  if (cells_axes.dtype == FLOAT32) {
    UNROLL for (i32 i = 0; i < CHANNEL_UNROLL; ++i) {
      values[i] = read_real(cells, FLOAT32, offset + min_of(i, count - 1) * STRIDE(cells, 1));
    }
  } else if (cells_axes.dtype == FLOAT16) {
    UNROLL for (i32 i = 0; i < CHANNEL_UNROLL; ++i) {
      values[i] = read_real(cells, FLOAT16, offset + min_of(i, count - 1) * STRIDE(cells, 1));
    }
  } else {
    UNROLL for (i32 i = 0; i < CHANNEL_UNROLL; ++i) {
      values[i] =
          read_real(cells, cells_axes.dtype, offset + min_of(i, count - 1) * STRIDE(cells, 1));
    }
  }
}

/// The first of `count` channels with the largest value, or -1 if all are NaN or minus infinity.
FUNCTION i32 best_channel(INPUT(void, cells), i64 offset, i32 count, f32* largest) {
  i32 best = -1;
  *largest = -INFINITY;
  for (i32 first = 0; first < count; first += CHANNEL_UNROLL) {
    f32 values[CHANNEL_UNROLL];
    read_channels(values, PASS(cells), offset + first * STRIDE(cells, 1), count - first);
    UNROLL for (i32 i = 0; i < CHANNEL_UNROLL; ++i) {
      best = values[i] > *largest ? first + i : best;
      *largest = max_of(*largest, values[i]);
    }
  }
  return best;
}

/// One side's mean bin under a softmax.
FUNCTION f32 mean_bin(INPUT(void, boxes), i64 image, i32 side, i64 y, i64 x) {
  const i32 bins = (i32)SHAPE(boxes, 1) / 4;
  f32 largest;
  best_channel(PASS(boxes), OFFSET4(boxes, image, side * bins, y, x), bins, &largest);
  f32 total = 0;
  f32 moment = 0;
  for (i32 bin = 0; bin < bins; ++bin) {
    const f32 weight = portable_exp(REAL4(boxes, image, side * bins + bin, y, x) - largest);
    total += weight;
    moment += weight * (f32)bin;
  }
  return divide_f32(moment, total);
}

FUNCTION Box decode_cell(Head head, INPUT(void, boxes), i64 image, i64 y, i64 x) {
  real t[4];
  UNROLL for (i32 i = 0; i < 4; ++i) {
    t[i] = head.coding == CODING_BINS ? mean_bin(PASS(boxes), image, i, y, x)
                                      : REAL4(boxes, image, i, y, x);
    if (head.coding == CODING_ANCHORED) t[i] = probability_of(head, t[i]);
    if (head.coding <= CODING_CENTER_AND_SIZE || head.coding == CODING_ROTATED)
      t[i] *= i % 2 == 0 ? head.unit_width : head.unit_height;
  }
  const real column = (real)x;
  const real row = (real)y;
  const real stride = head.stride;
  switch (head.coding) {
    case CODING_CORNERS:
    case CODING_ROTATED:  // The box then holds (cx, cy, w, h).
      return box_from(kXyxy, t[0], t[1], t[2], t[3]);
    case CODING_CENTER_AND_SIZE:
      return box_from(kCxcywh, t[0], t[1], t[2], t[3]);
    case CODING_ANCHORED:
      return anchored_box(t, column, row, stride, (real)head.anchor_width,
                          (real)head.anchor_height);
    case CODING_OFFSETS:
      return offset_box(t, column, row, stride);
    default:
      return distance_box(t, column, row, stride);
  }
}

/// A bit for each of the next classes of a cell that scores above the threshold.
FUNCTION u32 passing_classes(Head head, INPUT(void, classes), i64 cell, i32 first, f32 prior) {
  const i32 count = min_of((i32)SHAPE(classes, 1) - first, CHANNEL_UNROLL);
  f32 values[CHANNEL_UNROLL];
  read_channels(values, PASS(classes), cell + first * STRIDE(classes, 1), count);
  u32 passing = 0;
  UNROLL for (i32 i = 0; i < CHANNEL_UNROLL; ++i) {
    passing |= (u32)(prior * probability_of(head, values[i]) > head.threshold) << i;
  }
  return passing & ((1U << count) - 1);
}

FUNCTION bool passes_filter(Head head, GLOBAL const u32* filter, i32 label) {
  return head.filter_words == 0 ||
         (label / 32 < head.filter_words && (filter[label / 32] >> label % 32 & 1) != 0);
}

/// One thread per cell. While `per_image` is 0, this counts each row's candidates into `starts`
/// [N][rows]. After a scan of those it writes the candidates, image i's from i * per_image on,
/// and blanks the slots after them.
KERNEL list_candidates(Head head, INPUT(void, boxes), INPUT(void, classes), INPUT(void, objectness),
                       INPUT(void, labels), GLOBAL const i64* row_offsets,
                       GLOBAL const u32* class_filter, i64 per_image, GLOBAL i32* starts,
                       GLOBAL f32* found_boxes, GLOBAL f32* found_scores, GLOBAL i32* found_labels,
                       GLOBAL i32* found_rows) {
  const i64 cells = SHAPE(classes, 2) * SHAPE(classes, 3);
  const i64 image = global_thread_index() / cells;
  if (image >= SHAPE(classes, 0)) return;
  const i64 cell = global_thread_index() - image * cells;
  const i64 y = cell / SHAPE(classes, 3);
  const i64 x = cell - y * SHAPE(classes, 3);
  i64 row = head.first_row + cell;
  GLOBAL i32* image_starts = starts + image * head.rows;
  GLOBAL i32* start = image_starts + row;
  Box box = {0, 0, 0, 0};
  if (per_image > 0) {
    const i64 used = image_starts[head.rows] - image_starts[0];
    for (i64 slot = used + row; slot < per_image; slot += head.rows) {
      ((GLOBAL Box*)found_boxes)[image * per_image + slot] = box;
      found_scores[image * per_image + slot] = NAN;
      found_labels[image * per_image + slot] = 0;
    }
    if (start[0] == start[1]) return;
    box = decode_cell(head, PASS(boxes), image, y, x);
  }

  bool is_candidate = true;
  if (head.has_row_offsets) {
    is_candidate = row >= row_offsets[image] && row < row_offsets[image + 1];
    row -= row_offsets[image];
  }
  f32 prior = 1;
  if (SHAPE(objectness, 0)) {
    prior = probability_of(head, REAL4(objectness, image, 0, y, x));
    is_candidate = is_candidate && prior > head.threshold;
  }
  const i32 label = SHAPE(labels, 0) ? class_label(REAL4(labels, image, 0, y, x)) : 0;
  is_candidate = is_candidate && label >= 0;

  const i64 first_class = OFFSET4(classes, image, 0, y, x);
  i32 begin = 0;
  i32 end = is_candidate ? (i32)SHAPE(classes, 1) : 0;
  if (!head.multi_label) {
    f32 largest;
    end = best_channel(PASS(classes), first_class, end, &largest) + 1;
    begin = max_of(end - 1, 0);
  }
  i32 count = 0;
  for (i32 first = begin; first < end; first += CHANNEL_UNROLL) {
    u32 left =
        head.multi_label ? passing_classes(head, PASS(classes), first_class, first, prior) : 1;
    for (; left != 0; left &= left - 1) {
      const i32 channel = first + lowest_bit(left);
      const f32 score = prior * probability_of(head, REAL4(classes, image, channel, y, x));
      const i32 found_label = SHAPE(labels, 0) ? label : channel;
      if (!(score > head.threshold) || !passes_filter(head, class_filter, found_label)) continue;
      // The count is checked again, in case the caller has changed the network's outputs meanwhile.
      if (per_image > 0 && count < start[1] - start[0]) {
        const i64 at = image * per_image + start[0] - image_starts[0] + count;
        ((GLOBAL Box*)found_boxes)[at] = box;
        found_scores[at] = score;
        found_labels[at] = found_label;
        found_rows[at] = (i32)row;
      }
      ++count;
    }
  }
  if (per_image == 0) start[0] = count;
}

/// One block.
KERNEL find_max_candidates(GLOBAL const i32* starts, i64 images, i64 rows, GLOBAL i32* max_count) {
  SHARED i32 largest;
  if (thread_index() == 0) largest = 0;
  SYNC_THREADS();
  for (i64 image = thread_index(); image < images; image += BLOCK_THREADS) {
    atomicMax(&largest, starts[(image + 1) * rows] - starts[image * rows]);
  }
  SYNC_THREADS();
  if (thread_index() == 0) *max_count = largest;
}

/// One thread per slot of the results. `mappings` is [N][3][2]: padding, scale and size in x and y.
KERNEL gather_detections(GLOBAL const f32* found_boxes, GLOBAL const f32* found_scores,
                         GLOBAL const i32* found_labels, GLOBAL const i32* found_rows,
                         i64 per_image, GLOBAL const i64* keep, GLOBAL const i64* keep_offsets,
                         Flag has_mappings, GLOBAL const f32* mappings, i64 capacity,
                         OUTPUT(f32, boxes), OUTPUT(f32, scores), OUTPUT(i64, classes),
                         OUTPUT(i64, rows), OUTPUT(i64, counts)) {
  const i64 slot = global_thread_index();
  const i64 image = slot / capacity;
  const i64 rank = slot - image * capacity;
  if (image >= SHAPE(counts, 0)) return;
  const i64 count = keep_offsets[image + 1] - keep_offsets[image];
  if (rank == 0) AT1(counts, image) = count;
  const i64 at = rank < count ? image * per_image + keep[keep_offsets[image] + rank] : -1;
  UNROLL for (i32 i = 0; i < 4; ++i) {
    f32 corner = at < 0 ? 0 : found_boxes[4 * at + i];
    if (at >= 0 && has_mappings) {
      GLOBAL const f32* mapping = mappings + 6 * image + i % 2;
      corner = undo_letterbox(corner, mapping[0], mapping[2], mapping[4]);
    }
    AT2(boxes, slot, i) = corner;
  }
  AT1(scores, slot) = at < 0 ? 0 : found_scores[at];
  AT1(classes, slot) = at < 0 ? -1 : found_labels[at];
  AT1(rows, slot) = at < 0 ? -1 : found_rows[at];
}

/// One thread per candidate. Gives each its angle, in `rotated` [count][5].
KERNEL list_rotated_boxes(GLOBAL const f32* found_boxes, GLOBAL const f32* found_scores,
                          GLOBAL const i32* found_rows, i64 per_image, INPUT(void, angles),
                          GLOBAL f32* rotated) {
  const i64 at = global_thread_index();
  const i64 image = at / per_image;
  if (image >= SHAPE(angles, 0)) return;
  UNROLL for (i32 i = 0; i < 4; ++i) rotated[5 * at + i] = found_boxes[4 * at + i];
  rotated[5 * at + 4] = isnan(found_scores[at]) ? 0 : REAL4(angles, image, 0, 0, found_rows[at]);
}

/// One thread per slot. Writes the kept rotated boxes, and replaces `boxes` by their bounds.
KERNEL gather_rotated_boxes(GLOBAL const f32* rotated, i64 per_image, GLOBAL const i64* keep,
                            GLOBAL const i64* keep_offsets, Flag has_mappings,
                            GLOBAL const f32* mappings, i64 capacity, OUTPUT(f32, boxes),
                            OUTPUT(f32, kept)) {
  const i64 slot = global_thread_index();
  if (slot >= SHAPE(kept, 0)) return;
  const i64 image = slot / capacity;
  const i64 position = keep_offsets[image] + (slot - image * capacity);
  if (position >= keep_offsets[image + 1]) return;
  real box[5];
  UNROLL for (i32 i = 0; i < 5; ++i) box[i] = rotated[5 * (image * per_image + keep[position]) + i];
  if (has_mappings) {
    box[0] -= mappings[6 * image];
    box[1] -= mappings[6 * image + 1];
    unscale_rotated_box(box, (real)mappings[6 * image + 2], (real)mappings[6 * image + 3]);
  }
  UNROLL for (i32 i = 0; i < 5; ++i) AT2(kept, slot, i) = box[i];
  const Box bounds = upright_bounds(box);
  const real corners[4] = {bounds.x1, bounds.y1, bounds.x2, bounds.y2};
  UNROLL for (i32 i = 0; i < 4; ++i) {
    AT2(boxes, slot, i) = has_mappings
                              ? undo_letterbox(corners[i], 0, 1, mappings[6 * image + 4 + i % 2])
                              : corners[i];
  }
}

/// One thread per element of `kept`. `rows` is -1 in the slots that are padding.
KERNEL gather_extras(INPUT(void, extras), INPUT(i64, rows), i64 capacity, i64 keypoint_fields,
                     Scalar unit_width, Scalar unit_height, Flag has_mappings,
                     GLOBAL const f32* mappings, OUTPUT(f32, kept)) {
  const i64 slot = global_thread_index() / SHAPE(kept, 1);
  const i64 column = global_thread_index() - slot * SHAPE(kept, 1);
  if (slot >= SHAPE(kept, 0) || AT1(rows, slot) < 0) return;
  const i64 image = slot / capacity;
  const i64 axis = keypoint_fields > 0 ? column % keypoint_fields : 2;
  f32 value = REAL4(extras, image, column, 0, AT1(rows, slot));
  if (axis < 2) value *= axis == 0 ? real_of(unit_width) : real_of(unit_height);
  if (axis < 2 && has_mappings) {
    value = divide_f32(value - mappings[6 * image + axis], mappings[6 * image + 2 + axis]);
  }
  AT2(kept, slot, column) = value;
}
