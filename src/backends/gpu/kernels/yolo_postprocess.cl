// The steps of shared/detection/yolo_candidates.h and exponential.h, to the bit.

#include "box.cl"
#include "yolo_postprocess.h"

#define CORNERS 0
#define CENTER_AND_SIZE 1
#define ANCHORED 2
#define OFFSETS 3

FUNCTION f32 portable_exp(f32 x) {
  const f32 rounder = 0x1.8p23F;
  x = CLAMP(x, -104.0F, 89.0F);
  const f32 shifted = x * 1.44269504F + rounder;
  const f32 n = shifted - rounder;
  const f32 r = (x - n * 0.693359375F) - n * -2.12194440e-4F;
  const f32 r2 = r * r;
  const f32 tail = (1.0F / 2 + r * (1.0F / 6)) +
                   r2 * ((1.0F / 24 + r * (1.0F / 120)) + r2 * (1.0F / 720 + r * (1.0F / 5040)));
  const u32 exponents = bits_of_f32(shifted) - bits_of_f32(rounder) + 254;
  const u32 lower = exponents >> 1;
  return (1.0F + (r + r2 * tail)) * f32_of_bits(lower << 23) *
         f32_of_bits((exponents - lower) << 23);
}

FUNCTION f32 probability_of(Head head, f32 stored) {
  return head.logits ? divide_f32(1, 1 + portable_exp(-stored)) : stored;
}

/// One side's mean bin under a softmax.
FUNCTION f32 mean_bin(ANY(boxes), i64 image, i32 side, i64 y, i64 x) {
  const i32 bins = (i32)SHAPE(boxes, 1) / 4;
  f32 largest = REAL4(boxes, image, side * bins, y, x);
  for (i32 bin = 1; bin < bins; ++bin) {
    const f32 logit = REAL4(boxes, image, side * bins + bin, y, x);
    largest = MAX(largest, logit);
  }
  f32 total = 0;
  f32 moment = 0;
  for (i32 bin = 0; bin < bins; ++bin) {
    const f32 weight = portable_exp(REAL4(boxes, image, side * bins + bin, y, x) - largest);
    total += weight;
    moment += weight * (f32)bin;
  }
  return divide_f32(moment, total);
}

FUNCTION Box decode_cell(Head head, ANY(boxes), i64 image, i64 y, i64 x) {
  f32 t[4];
  UNROLL for (i32 i = 0; i < 4; ++i) {
    t[i] = head.coding > OFFSETS ? mean_bin(PASS(boxes), image, i, y, x)
                                 : REAL4(boxes, image, i, y, x);
    if (head.coding == ANCHORED) t[i] = probability_of(head, t[i]);
    if (head.coding <= CENTER_AND_SIZE) t[i] *= i % 2 == 0 ? head.unit_width : head.unit_height;
  }
  const f32 column = (f32)x;
  const f32 row = (f32)y;
  const f32 stride = head.stride;
  switch (head.coding) {
    case CORNERS:
      return box_from(XYXY, t[0], t[1], t[2], t[3]);
    case CENTER_AND_SIZE:
      return box_from(CXCYWH, t[0], t[1], t[2], t[3]);
    case ANCHORED:
      return box_from(CXCYWH, (2 * t[0] - 0.5F + column) * stride, (2 * t[1] - 0.5F + row) * stride,
                      4 * t[2] * t[2] * head.anchor_width, 4 * t[3] * t[3] * head.anchor_height);
    case OFFSETS:
      return box_from(CXCYWH, (t[0] + column) * stride, (t[1] + row) * stride,
                      portable_exp(t[2]) * stride, portable_exp(t[3]) * stride);
    default:
      return box_from(XYXY, (column + 0.5F - t[0]) * stride, (row + 0.5F - t[1]) * stride,
                      (column + 0.5F + t[2]) * stride, (row + 0.5F + t[3]) * stride);
  }
}

#define CLASSES_AT_ONCE 20

/// The next classes of a cell, with the last repeated past the end. Their loads go out together.
FUNCTION void read_classes(f32* values, ANY(classes), i64 cell, i32 first) {
  const i32 last = (i32)SHAPE(classes, 1) - 1;
  if (classes_axes.dtype == FLOAT32) {
    UNROLL for (i32 i = 0; i < CLASSES_AT_ONCE; ++i) {
      values[i] = read_real(classes, FLOAT32, cell + MIN(first + i, last) * STRIDE(classes, 1));
    }
  } else if (classes_axes.dtype == FLOAT16) {
    UNROLL for (i32 i = 0; i < CLASSES_AT_ONCE; ++i) {
      values[i] = read_real(classes, FLOAT16, cell + MIN(first + i, last) * STRIDE(classes, 1));
    }
  } else {
    UNROLL for (i32 i = 0; i < CLASSES_AT_ONCE; ++i) {
      values[i] =
          read_real(classes, classes_axes.dtype, cell + MIN(first + i, last) * STRIDE(classes, 1));
    }
  }
}

/// One item a cell. While `room` is 0, this counts each row's candidates into `places` [N][rows].
/// After a scan of those it writes the candidates, image i's from place i * room on.
KERNEL list_candidates(Head head, ANY(boxes), ANY(classes), ANY(objectness), ANY(labels),
                       GLOBAL const i64* row_offsets, i64 room, GLOBAL i32* places,
                       GLOBAL Box* found_boxes, GLOBAL f32* found_scores, GLOBAL i32* found_labels,
                       GLOBAL i32* found_rows) {
  const i64 cells = SHAPE(classes, 2) * SHAPE(classes, 3);
  const i64 image = item_index() / cells;
  if (image >= SHAPE(classes, 0)) return;
  const i64 cell = item_index() - image * cells;
  const i64 y = cell / SHAPE(classes, 3);
  const i64 x = cell - y * SHAPE(classes, 3);
  GLOBAL i32* place = places + image * head.rows + head.first_row + cell;
  if (room > 0 && place[0] == place[1]) return;

  i64 row = head.first_row + cell;
  bool takes_part = true;
  if (head.has_row_offsets) {
    takes_part = row >= row_offsets[image] && row < row_offsets[image + 1];
    row -= row_offsets[image];
  }
  f32 prior = 1;
  if (SHAPE(objectness, 0)) {
    prior = probability_of(head, REAL4(objectness, image, 0, y, x));
    takes_part = takes_part && prior > head.threshold;
  }
  const f32 named = SHAPE(labels, 0) ? REAL4(labels, image, 0, y, x) : 0;
  takes_part = takes_part && named >= 0 && named <= 0x1p24F && named == floor(named);

  i32 begin = 0;
  i32 end = takes_part ? (i32)SHAPE(classes, 1) : 0;
  if (!head.multi_label) {
    f32 largest = -INFINITY;
    i32 best = -1;
    for (i32 first = 0; first < end; first += CLASSES_AT_ONCE) {
      f32 values[CLASSES_AT_ONCE];
      read_classes(values, PASS(classes), OFFSET4(classes, image, 0, y, x), first);
      UNROLL for (i32 i = 0; i < CLASSES_AT_ONCE; ++i) {
        best = values[i] > largest ? first + i : best;
        largest = values[i] > largest ? values[i] : largest;
      }
    }
    begin = MAX(best, 0);
    end = best + 1;
  }
  Box box = box_from(XYXY, 0, 0, 0, 0);
  if (room > 0) box = decode_cell(head, PASS(boxes), image, y, x);
  i32 count = 0;
  for (i32 channel = begin; channel < end; ++channel) {
    const f32 score = prior * probability_of(head, REAL4(classes, image, channel, y, x));
    if (!(score > head.threshold)) continue;
    // The count is checked again, in case the caller has changed the outputs meanwhile.
    if (room > 0 && count < place[1] - place[0]) {
      const i64 at = image * room + place[0] - places[image * head.rows] + count;
      found_boxes[at] = box;
      found_scores[at] = score;
      found_labels[at] = SHAPE(labels, 0) ? (i32)named : channel;
      found_rows[at] = (i32)row;
    }
    ++count;
  }
  if (room == 0) place[0] = count;
}

KERNEL find_most_candidates(GLOBAL const i32* places, i64 images, i64 rows, GLOBAL i32* most) {
  const i64 image = item_index();
  if (image < images) ATOMIC_MAX(most, places[(image + 1) * rows] - places[image * rows]);
}

FUNCTION f32 in_image(f32 value, GLOBAL const f32* mapping, i32 axis) {
  const f32 mapped = divide_f32(value - mapping[axis], mapping[2 + axis]);
  return CLAMP(mapped, 0.0F, mapping[4 + axis]);
}

/// One item a place of the results. `mappings` is [N][6], as YoloPostprocess::Mapping.
KERNEL gather_detections(GLOBAL const Box* found_boxes, GLOBAL const f32* found_scores,
                         GLOBAL const i32* found_labels, GLOBAL const i32* found_rows, i64 room,
                         GLOBAL const i64* keep, GLOBAL const i64* keep_offsets, i64 has_mappings,
                         GLOBAL const f32* mappings, i64 capacity, OUTPUT(f32, boxes),
                         OUTPUT(f32, scores), OUTPUT(i64, classes), OUTPUT(i64, rows),
                         OUTPUT(i64, counts)) {
  const i64 place = item_index();
  const i64 image = place / capacity;
  const i64 rank = place - image * capacity;
  if (image >= SHAPE(counts, 0)) return;
  const i64 count = keep_offsets[image + 1] - keep_offsets[image];
  if (rank == 0) AT1(counts, image) = count;
  const i64 at = rank < count ? image * room + keep[keep_offsets[image] + rank] : -1;
  UNROLL for (i32 i = 0; i < 4; ++i) {
    const f32 corner = at < 0 ? 0 : ((GLOBAL const f32*)found_boxes)[4 * at + i];
    AT2(boxes, place, i) =
        at >= 0 && has_mappings ? in_image(corner, mappings + 6 * image, i % 2) : corner;
  }
  AT1(scores, place) = at < 0 ? 0 : found_scores[at];
  AT1(classes, place) = at < 0 ? -1 : found_labels[at];
  AT1(rows, place) = at < 0 ? -1 : found_rows[at];
}
