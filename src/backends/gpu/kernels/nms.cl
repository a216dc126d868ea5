// Variants: FLOAT32 FLOAT64
// Greedy NMS in rounds. Boxes are ranked within their image, and a "place" is a position in that
// order. A round settles each image's next NMS_ROUND living boxes among themselves, through a bit
// matrix, and then strikes out all later boxes that its winners suppress. Memory is linear.

#include "box.cl"
#include "group.cl"
#include "nms.h"

#define OFFSETS(part) (shares + (part) * (images + 1))

/// Rises with the number, and is the same for both zeros.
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
KERNEL key_by_score(ANY(scores), GLOBAL const i64* offsets, i64 images, GLOBAL u64* keys) {
  const i64 row = item_index();
  if (row >= SHAPE(scores, 0)) return;
  if (scores_axes.dtype == FLOAT64) {
    keys[row] = ~order_of_f64_bits(((GLOBAL const u64*)scores)[OFFSET1(scores, row)]);
  } else {
    keys[row] = (u64)item_of(offsets, images, row) << 32 | ~order_of_f32(REAL1(scores, row));
  }
}

KERNEL key_by_image(GLOBAL const i32* rows, i64 count, GLOBAL const i64* offsets, i64 images,
                    GLOBAL u64* keys) {
  const i64 rank = item_index();
  if (rank < count) keys[rows[rank]] = (u64)item_of(offsets, images, rows[rank]) << 32 | (u64)rank;
}

FUNCTION bool takes_part(ANY(scores), i64 row, i64 has_threshold, Number threshold) {
#if HAS_FLOAT64
  if (scores_axes.dtype == FLOAT64) {
    const f64 wide = ((GLOBAL const f64*)scores)[OFFSET1(scores, row)];
    return has_threshold ? wide > f64_of_bits(threshold.wide_bits) : wide == wide;
  }
#endif
  const f32 score = REAL1(scores, row);
  return has_threshold ? score > threshold.narrow : score == score;
}

/// Puts the boxes in their places, with a byte each in `alive`, and clears the rounds' counters.
KERNEL place_boxes(ANY(given), i64 format, ANY(scores), i64 has_threshold, Number threshold,
                   ANY(classes), i64 has_classes, GLOBAL const i32* ranked_rows,
                   GLOBAL const i64* shares, i64 images, GLOBAL Box* boxes, GLOBAL i64* labels,
                   GLOBAL u8* alive, GLOBAL u32* rival_words, GLOBAL Progress* progress,
                   GLOBAL i32* counts) {
  const i64 place = item_index();
  const Progress none = {0, 0, 0};
  if (place < images) progress[place] = none;
  if (place <= images) counts[place] = 0;
  if (place < OFFSETS(SLOT_OFFSETS)[images]) rival_words[place] = 0;
  if (place >= OFFSETS(CHUNK_OFFSETS)[images] * NMS_CHUNK) return;
  const i64 image = item_of(OFFSETS(CHUNK_OFFSETS), images, place / NMS_CHUNK);
  const i64 rank = OFFSETS(ROW_OFFSETS)[image] + place - OFFSETS(CHUNK_OFFSETS)[image] * NMS_CHUNK;
  alive[place] = 0;
  if (rank >= OFFSETS(ROW_OFFSETS)[image + 1]) return;
  const i64 row = ranked_rows[rank];
  const Box box = box_from(format, REAL2(given, row, 0), REAL2(given, row, 1), REAL2(given, row, 2),
                           REAL2(given, row, 3));
  boxes[place] = box;
  labels[place] = has_classes ? INDEX1(classes, row) : 0;
  alive[place] = isfinite(box.x1) && isfinite(box.y1) && isfinite(box.x2) && isfinite(box.y2) &&
                 takes_part(PASS(scores), row, has_threshold, threshold);
}

/// Keys that sort an image's places along a Z curve, by the leading bits of their centres.
KERNEL key_by_centre(GLOBAL const Box* boxes, GLOBAL const u8* alive, GLOBAL const i64* shares,
                     i64 images, i64 bits, GLOBAL u64* keys) {
  const i64 place = item_index();
  if (place >= OFFSETS(CHUNK_OFFSETS)[images] * NMS_CHUNK) return;
  const u32 x = alive[place] ? order_of_f32(boxes[place].x1 + boxes[place].x2) : ~0U;
  const u32 y = alive[place] ? order_of_f32(boxes[place].y1 + boxes[place].y2) : ~0U;
  u64 key = (u64)item_of(OFFSETS(CHUNK_OFFSETS), images, place / NMS_CHUNK);
  for (i32 bit = 31; bit > 31 - bits; --bit) key = key << 2 | (y >> bit & 1) << 1 | (x >> bit & 1);
  keys[place] = key;
}

/// One item a chunk of the curve.
KERNEL bound_chunks(GLOBAL const Box* boxes, GLOBAL const u8* alive, GLOBAL const i32* curve,
                    i64 chunks, GLOBAL Box* hulls) {
  if (item_index() >= chunks) return;
  Box hull = box_from(XYXY, INFINITY, INFINITY, -INFINITY, -INFINITY);
  for (i32 i = 0; i < NMS_CHUNK; ++i) {
    const i32 place = curve[item_index() * NMS_CHUNK + i];
    if (!alive[place]) continue;
    const Box box = boxes[place];
    hull = box_from(XYXY, MIN(hull.x1, box.x1), MIN(hull.y1, box.y1), MAX(hull.x2, box.x2),
                    MAX(hull.y2, box.y2));
  }
  hulls[item_index()] = hull;
}

/// A bit for each of 32 places that is alive and not yet decided.
FUNCTION u32 open_bits(GLOBAL const u8* alive, i64 word, i64 next_place) {
  u32 bits = 0;
  UNROLL for (i32 i = 0; i < 4; ++i) {
    // The product gathers the low bits of eight bytes in its top byte.
    bits |= (u32)(((GLOBAL const u64*)alive)[4 * word + i] * 0x0102040810204080UL >> 56) << 8 * i;
  }
  return bits & ~0U << MAX(next_place - 32 * word, 0);
}

/// Fills the slots with the first open places among an image's words, and returns their number.
FUNCTION i32 fill_slots(SHARED_POINTER i32* slots, SHARED_POINTER i32* scan_words,
                        GLOBAL const u8* alive, i64 words, i64 next_place) {
  i32 filled = 0;
  for (i64 first = next_place / 32; first < words && filled < NMS_ROUND; first += GROUP_SIZE) {
    const i64 word = first + lane_index();
    u32 bits = word < words ? open_bits(alive, word, next_place) : 0;
    i32 found;
    i32 slot = filled + sum_before(scan_words, count_bits(bits), &found);
    for (; bits != 0 && slot < NMS_ROUND; bits &= bits - 1) {
      slots[slot++] = (i32)(32 * word + lowest_bit(bits));
    }
    filled += found;
    SYNC_GROUP();
  }
  return MIN(filled, NMS_ROUND);
}

/// Finds the better boxes of the round that would suppress each box. A group is a tile of
/// GROUP_SIZE slots by one word of `rivals` [NMS_WORDS][all slots]. Only words with a bit set are
/// written, and noted in `rival_words`. Each tile fills the slots itself, to save a launch.
KERNEL find_rivals(GLOBAL const Box* boxes, GLOBAL const i64* labels, GLOBAL const u8* alive,
                   GLOBAL const i64* shares, i64 images, Number threshold,
                   GLOBAL const i32* counts, i64 most, GLOBAL Progress* progress,
                   GLOBAL i32* slot_places, GLOBAL u32* rival_words, GLOBAL u32* rivals) {
  SHARED i32 slots[NMS_ROUND];
  SHARED i32 scan_words[SCAN_WORDS];
  SHARED Box better_boxes[32];
  SHARED i64 better_labels[32];
  const i32 lane = lane_index();
  const i64 image = item_of(OFFSETS(TILE_OFFSETS), images, group_index());
  const i32 tile = (i32)(group_index() - OFFSETS(TILE_OFFSETS)[image]);
  const i64 first_slot = OFFSETS(SLOT_OFFSETS)[image];
  const i32 blocks = (i32)(OFFSETS(SLOT_OFFSETS)[image + 1] - first_slot - 1) / GROUP_SIZE + 1;
  const i32 word = tile / blocks;
  const i32 slot = tile % blocks * GROUP_SIZE + lane;
  const i64 first_place = OFFSETS(CHUNK_OFFSETS)[image] * NMS_CHUNK;
  const bool has_work = counts[image] < most && 32 * word < (tile % blocks + 1) * GROUP_SIZE;
  const i64 words =
      has_work ? (OFFSETS(CHUNK_OFFSETS)[image + 1] * NMS_CHUNK - first_place) / 32 : 0;
  const i32 filled =
      fill_slots(slots, scan_words, alive + first_place, words, progress[image].next_place);
  if (tile == 0) {
    for (i32 i = lane; i < filled; i += GROUP_SIZE) slot_places[first_slot + i] = slots[i];
    if (lane == 0) progress[image].filled_slots = filled;
  }
  if (lane < 32 && 32 * word + lane < filled) {
    better_boxes[lane] = boxes[first_place + slots[32 * word + lane]];
    better_labels[lane] = labels[first_place + slots[32 * word + lane]];
  }
  const i32 better = slot < filled ? CLAMP(slot - 32 * word, 0, 32) : 0;
  Box box = box_from(XYXY, 0, 0, 0, 0);
  i64 label = 0;
  if (better > 0) {
    box = boxes[first_place + slots[slot]];
    label = labels[first_place + slots[slot]];
  }
  SYNC_GROUP();
  u32 met = 0;
  UNROLL for (i32 i = 0; i < 32; ++i) {
    met |= (u32)(i < better && boxes_meet(better_boxes[i], box)) << i;
  }
  u32 found = 0;
  for (; met != 0; met &= met - 1) {
    const i32 i = lowest_bit(met);
    if (better_labels[i] == label && iou_exceeds(better_boxes[i], box, real_of(threshold))) {
      found |= 1U << i;
    }
  }
  if (found == 0) return;
  rivals[word * OFFSETS(SLOT_OFFSETS)[images] + first_slot + slot] = found;
  ATOMIC_OR(rival_words + first_slot + slot, 1U << word);
}

#define SLOTS_OF_LANE (NMS_ROUND / GROUP_SIZE)

/// One group an image. A box loses once a rival has won, and wins once all have lost; all boxes are
/// tried at once until none is open. Winners' places join the image's rows of `kept`. An image that
/// needs another round raises counts[images] to that round's number.
KERNEL settle_round(GLOBAL const i32* slot_places, GLOBAL u32* rival_words,
                    GLOBAL const u32* rivals, GLOBAL const i64* shares, i64 images, i64 round,
                    i64 most, GLOBAL Progress* progress, GLOBAL i32* kept, GLOBAL i32* counts) {
  SHARED u32 open[NMS_WORDS];
  SHARED u32 won[NMS_WORDS];
  SHARED u32 now_closed[NMS_WORDS];
  SHARED u32 now_won[NMS_WORDS];
  const i32 lane = lane_index();
  const i64 image = group_index();
  const i64 first_slot = OFFSETS(SLOT_OFFSETS)[image];
  const i64 all_slots = OFFSETS(SLOT_OFFSETS)[images];
  const i32 earlier = counts[image];
  const i32 filled = progress[image].filled_slots;
  u32 pending[SLOTS_OF_LANE];
  UNROLL for (i32 k = 0; k < SLOTS_OF_LANE; ++k) {
    const i32 slot = k * GROUP_SIZE + lane;
    pending[k] = slot < filled ? rival_words[first_slot + slot] : 0;
    if (pending[k] != 0) rival_words[first_slot + slot] = 0;
  }
  if (lane < NMS_WORDS) {
    open[lane] = (u32)(((u64)1 << CLAMP(filled - 32 * lane, 0, 32)) - 1);
    won[lane] = now_closed[lane] = now_won[lane] = 0;
  }
  SYNC_GROUP();
  u32 any_open;
  do {
    UNROLL for (i32 k = 0; k < SLOTS_OF_LANE; ++k) {
      const i32 slot = k * GROUP_SIZE + lane;
      const u32 bit = 1U << (lane % 32);
      if (!(open[slot / 32] & bit)) continue;
      bool is_beaten = false;
      for (u32 left = pending[k]; left != 0 && !is_beaten; left &= left - 1) {
        const i32 word = lowest_bit(left);
        const u32 found = rivals[word * all_slots + first_slot + slot];
        is_beaten = (found & won[word]) != 0;
        if (!(found & open[word])) pending[k] &= ~(1U << word);
      }
      if (is_beaten || pending[k] == 0) ATOMIC_OR(&now_closed[slot / 32], bit);
      if (!is_beaten && pending[k] == 0) ATOMIC_OR(&now_won[slot / 32], bit);
    }
    SYNC_GROUP();
    if (lane < NMS_WORDS) {
      open[lane] &= ~now_closed[lane];
      won[lane] = now_won[lane];
    }
    SYNC_GROUP();
    any_open = 0;
    UNROLL for (i32 word = 0; word < NMS_WORDS; ++word) any_open |= open[word];
  } while (any_open);

  UNROLL for (i32 k = 0; k < SLOTS_OF_LANE; ++k) {
    const i32 slot = k * GROUP_SIZE + lane;
    if (!(won[slot / 32] >> (lane % 32) & 1)) continue;
    i32 rank = earlier + count_bits(won[slot / 32] & ((1U << (lane % 32)) - 1));
    for (i32 word = 0; word < slot / 32; ++word) rank += count_bits(won[word]);
    if (rank < most) kept[OFFSETS(ROW_OFFSETS)[image] + rank] = slot_places[first_slot + slot];
  }
  if (lane == 0) {
    i32 total = earlier;
    UNROLL for (i32 word = 0; word < NMS_WORDS; ++word) total += count_bits(won[word]);
    const bool goes_on = filled == NMS_ROUND && total < most;
    const Progress now = {goes_on ? slot_places[first_slot + filled - 1] + 1 : (i64)1 << 40, 0,
                          earlier};
    progress[image] = now;
    counts[image] = (i32)MIN(total, most);
    if (goes_on) ATOMIC_MAX(counts + images, (i32)round + 1);
  }
}

/// One group a chunk of places, or of the curve if there is one. The lanes hold the last round's
/// winners and all test the same living boxes, so the dead cost nothing.
KERNEL strike_out(GLOBAL const Box* boxes, GLOBAL const i64* labels, GLOBAL u8* alive,
                  i64 has_curve, GLOBAL const i32* curve, GLOBAL const Box* hulls,
                  GLOBAL const i64* shares, i64 images, Number threshold, GLOBAL const i32* kept,
                  GLOBAL const Progress* progress, GLOBAL const i32* counts) {
  SHARED Box living[NMS_CHUNK];
  SHARED i64 living_labels[NMS_CHUNK];
  SHARED u32 struck[NMS_CHUNK];
  SHARED i32 living_count;
  const i32 lane = lane_index();
  const i64 image = item_of(OFFSETS(CHUNK_OFFSETS), images, group_index());
  const i64 first_place = OFFSETS(CHUNK_OFFSETS)[image] * NMS_CHUNK;
  const Progress state = progress[image];
  const i64 position = group_index() * NMS_CHUNK + lane % NMS_CHUNK;
  const i64 own_place = has_curve ? curve[position] : position;
  if (lane == 0) living_count = 0;
  SYNC_GROUP();
  i32 own = -1;
  if (lane < NMS_CHUNK && own_place >= first_place + state.next_place && alive[own_place]) {
    own = ATOMIC_ADD(&living_count, 1);
    living[own] = boxes[own_place];
    living_labels[own] = labels[own_place];
    struck[own] = 0;
  }
  SYNC_GROUP();
  const i32 count = living_count;
  const i32 end = count > 0 ? counts[image] : 0;
  for (i32 rank = state.earlier_count + lane; rank < end; rank += GROUP_SIZE) {
    const i64 place = first_place + kept[OFFSETS(ROW_OFFSETS)[image] + rank];
    const Box winner = boxes[place];
    if (has_curve && !boxes_meet(winner, hulls[group_index()])) continue;
    const i64 label = labels[place];
    for (i32 first = 0; first < count; first += 16) {
      u32 met = 0;
      UNROLL for (i32 i = 0; i < 16; ++i) {
        met |= (u32)boxes_meet(winner, living[MIN(first + i, count - 1)]) << i;
      }
      for (met &= (1U << MIN(count - first, 16)) - 1; met != 0; met &= met - 1) {
        const i32 at = first + lowest_bit(met);
        if (living_labels[at] == label && iou_exceeds(winner, living[at], real_of(threshold))) {
          ATOMIC_OR(&struck[at], 1U);
        }
      }
    }
  }
  SYNC_GROUP();
  if (own >= 0 && struck[own]) alive[own_place] = 0;
}

/// `starts` is the scan of the counts. One item a box, and one an offset.
KERNEL pack_kept(GLOBAL const i32* kept, GLOBAL const i32* ranked_rows, GLOBAL const i32* starts,
                 GLOBAL const i64* offsets, i64 images, OUTPUT(i64, keep),
                 OUTPUT(i64, keep_offsets)) {
  const i64 i = item_index();
  if (i <= images) AT1(keep_offsets, i) = starts[i];
  if (i >= offsets[images]) return;
  const i64 image = item_of(offsets, images, i);
  const i64 to = starts[image] + i - offsets[image];
  if (to < starts[image + 1]) {
    AT1(keep, to) = ranked_rows[offsets[image] + kept[i]] - offsets[image];
  }
}

KERNEL pad_indices(INPUT(i64, values), INPUT(i64, offsets), OUTPUT(i64, out), OUTPUT(i64, counts)) {
  const i64 width = MAX(SHAPE(out, 1), 1);
  const i64 image = item_index() / width;
  const i64 i = item_index() % width;
  if (image >= SHAPE(out, 0)) return;
  const i64 count = AT1(offsets, image + 1) - AT1(offsets, image);
  if (i == 0) AT1(counts, image) = count;
  if (i < SHAPE(out, 1)) AT2(out, image, i) = i < count ? AT1(values, AT1(offsets, image) + i) : -1;
}
