// Greedy NMS in rounds. Boxes are ranked by score within their image, and a box's position is its
// index in that order. A round takes each image's next NMS_ROUND live boxes, decides which of them
// to keep through a bit matrix, and then suppresses all later boxes that the kept ones overlap.
// Memory is linear in the number of boxes.
//
// Rotated boxes go through the same steps as their upright bounds, and only the pairs whose bounds
// intersect read `rotated`. The kernels that test pairs have SPECIALIZATION 1 for them.

#include "backends/gpu/boxes/read_rotated.cl"
#include "backends/gpu/common/block_scan.cl"

/// The boxes of an image that one round decides, each in a slot. A slot's row of the bit matrix is
/// NMS_WORDS words, and one more word says which of those are not zero, so this is 32 * 32.
#define NMS_ROUND 1024
#define NMS_WORDS (NMS_ROUND / 32)
/// The boxes that one block suppresses. Each image's positions are padded to a multiple of it. A
/// rough estimate: smaller chunks have tighter bounds, and take more blocks.
#define NMS_CHUNK 64

/// The parts of `offset_table`. Each has N + 1 offsets: where each image's rows, chunks, slots or
/// tiles start.
enum { ROW_OFFSETS, CHUNK_OFFSETS, SLOT_OFFSETS, TILE_OFFSETS };
#define OFFSETS(part) (offset_table + (part) * (images + 1))

/// The state of one image between launches.
typedef struct {
  i64 next_position;  ///< From the image's first; those before it are decided.
  i32 filled_slots;   ///< In this round.
  i32 earlier_count;  ///< The boxes that were kept before the last round.
} Progress;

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
    box = shape.bounds;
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

/// A bit for each of 32 positions that is alive and not yet decided.
FUNCTION u32 undecided_bits(GLOBAL const u8* alive, i64 word, i64 next_position) {
  u32 bits = 0;
  UNROLL for (i32 i = 0; i < 4; ++i) {
    // The product gathers the low bits of eight bytes in its top byte.
    bits |= (u32)(((GLOBAL const u64*)alive)[4 * word + i] * 0x0102040810204080UL >> 56) << 8 * i;
  }
  return bits & ~0U << max_of(next_position - 32 * word, 0);
}

/// Fills the slots with the first undecided positions among an image's words, and counts them.
FUNCTION i32 fill_slots(SHARED_POINTER i32* slots, SHARED_POINTER i32* scan_words,
                        GLOBAL const u8* alive, i64 words, i64 next_position) {
  i32 filled = 0;
  for (i64 first = next_position / 32; first < words && filled < NMS_ROUND;
       first += BLOCK_THREADS) {
    const i64 word = first + thread_index();
    u32 bits = word < words ? undecided_bits(alive, word, next_position) : 0;
    i32 found;
    i32 slot = filled + block_exclusive_sum(scan_words, count_bits(bits), &found);
    for (; bits != 0 && slot < NMS_ROUND; bits &= bits - 1) {
      slots[slot++] = (i32)(32 * word + lowest_bit(bits));
    }
    filled += found;
    SYNC_THREADS();
  }
  return min_of(filled, NMS_ROUND);
}

/// The IoU of the boxes at two positions, given their bounds.
FUNCTION real iou_at(bool is_rotated, GLOBAL const RotatedBox* rotated, i64 better,
                     Box better_bounds, i64 worse, Box worse_bounds) {
  if (is_rotated) return rotated_overlap(rotated[better], rotated[worse], kIou);
  return iou(better_bounds, worse_bounds);
}

// Variants: Float32<0,1> Float64<0,1>

/// Finds, for each box of the round, the higher-ranked ones that would suppress it. A block takes a
/// tile of BLOCK_THREADS slots by one word of `suppressors` [NMS_WORDS][all slots]. Only words with
/// a bit set are written, and marked in `suppressor_words`. Each block fills the slots itself, to
/// save a launch.
KERNEL find_suppressors(GLOBAL const Box* boxes, GLOBAL const RotatedBox* rotated,
                        GLOBAL const i64* labels, GLOBAL const u8* alive,
                        GLOBAL const i64* offset_table, i64 images, Scalar threshold,
                        GLOBAL const i32* counts, i64 max_count, GLOBAL Progress* progress,
                        GLOBAL i32* slot_positions, GLOBAL u32* suppressor_words,
                        GLOBAL u32* suppressors) {
  SHARED i32 slots[NMS_ROUND];
  SHARED i32 scan_words[SCAN_WORDS];
  SHARED Box better_boxes[32];
  SHARED i64 better_labels[32];
  const i32 thread = thread_index();
  const i64 image = segment_of(OFFSETS(TILE_OFFSETS), images, block_index());
  const i32 tile = (i32)(block_index() - OFFSETS(TILE_OFFSETS)[image]);
  const i64 first_slot = OFFSETS(SLOT_OFFSETS)[image];
  const i32 blocks = (i32)(OFFSETS(SLOT_OFFSETS)[image + 1] - first_slot - 1) / BLOCK_THREADS + 1;
  const i32 word = tile / blocks;
  const i32 slot = tile % blocks * BLOCK_THREADS + thread;
  const i64 first_position = OFFSETS(CHUNK_OFFSETS)[image] * NMS_CHUNK;
  const bool has_work =
      counts[image] < max_count && 32 * word < (tile % blocks + 1) * BLOCK_THREADS;
  const i64 words =
      has_work ? (OFFSETS(CHUNK_OFFSETS)[image + 1] * NMS_CHUNK - first_position) / 32 : 0;
  const i32 filled =
      fill_slots(slots, scan_words, alive + first_position, words, progress[image].next_position);
  if (tile == 0) {
    for (i32 i = thread; i < filled; i += BLOCK_THREADS) slot_positions[first_slot + i] = slots[i];
    if (thread == 0) progress[image].filled_slots = filled;
  }
  if (thread < 32 && 32 * word + thread < filled) {
    better_boxes[thread] = boxes[first_position + slots[32 * word + thread]];
    better_labels[thread] = labels[first_position + slots[32 * word + thread]];
  }
  const i32 better = slot < filled ? clamped(slot - 32 * word, 0, 32) : 0;
  Box box = {0, 0, 0, 0};
  i64 label = 0;
  if (better > 0) {
    box = boxes[first_position + slots[slot]];
    label = labels[first_position + slots[slot]];
  }
  SYNC_THREADS();
  u32 hits = 0;
  UNROLL for (i32 i = 0; i < 32; ++i) {
    hits |= (u32)(i < better && boxes_intersect(better_boxes[i], box)) << i;
  }
  u32 found = 0;
  for (; hits != 0; hits &= hits - 1) {
    const i32 i = lowest_bit(hits);
    if (better_labels[i] == label &&
        iou_at(SPECIALIZATION, rotated, first_position + slots[32 * word + i], better_boxes[i],
               first_position + slots[slot], box) > real_of(threshold)) {
      found |= 1U << i;
    }
  }
  if (found == 0) return;
  suppressors[word * OFFSETS(SLOT_OFFSETS)[images] + first_slot + slot] = found;
  atomicOr(suppressor_words + first_slot + slot, 1U << word);
}

#define PAST_ALL_BOXES ((i64)1 << 40)
#define SLOTS_PER_THREAD (NMS_ROUND / BLOCK_THREADS)

// Variants: Float32

/// One block per image. A box is rejected once one of its suppressors is accepted, and accepted
/// once all are rejected; all boxes are tried at once until none is undecided. Accepted positions
/// are appended to the image's rows of `kept`. An image that needs another round raises
/// counts[images] to that round's number.
KERNEL resolve_round(GLOBAL const i32* slot_positions, GLOBAL u32* suppressor_words,
                     GLOBAL const u32* suppressors, GLOBAL const i64* offset_table, i64 images,
                     i64 round, i64 max_count, GLOBAL Progress* progress, GLOBAL i32* kept,
                     GLOBAL i32* counts) {
  SHARED u32 undecided[NMS_WORDS];
  SHARED u32 accepted[NMS_WORDS];
  SHARED u32 now_decided[NMS_WORDS];
  SHARED u32 now_accepted[NMS_WORDS];
  const i32 thread = thread_index();
  const i64 image = block_index();
  const i64 first_slot = OFFSETS(SLOT_OFFSETS)[image];
  const i64 all_slots = OFFSETS(SLOT_OFFSETS)[images];
  const i32 earlier = counts[image];
  const i32 filled = progress[image].filled_slots;
  u32 pending[SLOTS_PER_THREAD];
  UNROLL for (i32 k = 0; k < SLOTS_PER_THREAD; ++k) {
    const i32 slot = k * BLOCK_THREADS + thread;
    pending[k] = slot < filled ? suppressor_words[first_slot + slot] : 0;
    if (pending[k] != 0) suppressor_words[first_slot + slot] = 0;
  }
  if (thread < NMS_WORDS) {
    undecided[thread] = (u32)(((u64)1 << clamped(filled - 32 * thread, 0, 32)) - 1);
    accepted[thread] = now_decided[thread] = now_accepted[thread] = 0;
  }
  SYNC_THREADS();
  u32 any_undecided;
  do {
    UNROLL for (i32 k = 0; k < SLOTS_PER_THREAD; ++k) {
      const i32 slot = k * BLOCK_THREADS + thread;
      const u32 bit = 1U << (thread % 32);
      if (!(undecided[slot / 32] & bit)) continue;
      bool is_rejected = false;
      for (u32 left = pending[k]; left != 0 && !is_rejected; left &= left - 1) {
        const i32 word = lowest_bit(left);
        const u32 found = suppressors[word * all_slots + first_slot + slot];
        is_rejected = (found & accepted[word]) != 0;
        if (!(found & undecided[word])) pending[k] &= ~(1U << word);
      }
      if (is_rejected || pending[k] == 0) atomicOr(&now_decided[slot / 32], bit);
      if (!is_rejected && pending[k] == 0) atomicOr(&now_accepted[slot / 32], bit);
    }
    SYNC_THREADS();
    if (thread < NMS_WORDS) {
      undecided[thread] &= ~now_decided[thread];
      accepted[thread] = now_accepted[thread];
    }
    SYNC_THREADS();
    any_undecided = 0;
    UNROLL for (i32 word = 0; word < NMS_WORDS; ++word) any_undecided |= undecided[word];
  } while (any_undecided);

  UNROLL for (i32 k = 0; k < SLOTS_PER_THREAD; ++k) {
    const i32 slot = k * BLOCK_THREADS + thread;
    if (!(accepted[slot / 32] >> (thread % 32) & 1)) continue;
    i32 rank = earlier + count_bits(accepted[slot / 32] & ((1U << (thread % 32)) - 1));
    for (i32 word = 0; word < slot / 32; ++word) rank += count_bits(accepted[word]);
    if (rank < max_count)
      kept[OFFSETS(ROW_OFFSETS)[image] + rank] = slot_positions[first_slot + slot];
  }
  if (thread == 0) {
    i32 total = earlier;
    UNROLL for (i32 word = 0; word < NMS_WORDS; ++word) total += count_bits(accepted[word]);
    const bool needs_more = filled == NMS_ROUND && total < max_count;
    const Progress now = {needs_more ? slot_positions[first_slot + filled - 1] + 1 : PAST_ALL_BOXES,
                          0, earlier};
    progress[image] = now;
    counts[image] = (i32)min_of(total, max_count);
    if (needs_more) atomicMax(counts + images, (i32)round + 1);
  }
}

// Variants: Float32<0,1> Float64<0,1>

/// One block per chunk of positions, or of the Morton order if there is one. Each thread holds a
/// box that the last round kept, and all test the same live boxes, so suppressed ones cost nothing.
KERNEL suppress_later_boxes(GLOBAL const Box* boxes, GLOBAL const RotatedBox* rotated,
                            GLOBAL const i64* labels, GLOBAL u8* alive, Flag has_morton_order,
                            GLOBAL const i32* morton_order, GLOBAL const Box* chunk_bounds,
                            GLOBAL const i64* offset_table, i64 images, Scalar threshold,
                            GLOBAL const i32* kept, GLOBAL const Progress* progress,
                            GLOBAL const i32* counts) {
  SHARED Box live_boxes[NMS_CHUNK];
  SHARED i64 live_labels[NMS_CHUNK];
  SHARED i32 live_positions[NMS_CHUNK];
  SHARED u32 is_suppressed[NMS_CHUNK];
  SHARED i32 live_count;
  const i32 thread = thread_index();
  const i64 image = segment_of(OFFSETS(CHUNK_OFFSETS), images, block_index());
  const i64 first_position = OFFSETS(CHUNK_OFFSETS)[image] * NMS_CHUNK;
  const Progress state = progress[image];
  const i64 index = block_index() * NMS_CHUNK + thread % NMS_CHUNK;
  const i64 own_position = has_morton_order ? morton_order[index] : index;
  if (thread == 0) live_count = 0;
  SYNC_THREADS();
  i32 own = -1;
  if (thread < NMS_CHUNK && own_position >= first_position + state.next_position &&
      alive[own_position]) {
    own = atomicAdd(&live_count, 1);
    live_boxes[own] = boxes[own_position];
    live_labels[own] = labels[own_position];
    live_positions[own] = (i32)own_position;
    is_suppressed[own] = 0;
  }
  SYNC_THREADS();
  const i32 count = live_count;
  const i32 end = count > 0 ? counts[image] : 0;
  for (i32 rank = state.earlier_count + thread; rank < end; rank += BLOCK_THREADS) {
    const i64 position = first_position + kept[OFFSETS(ROW_OFFSETS)[image] + rank];
    const Box kept_box = boxes[position];
    if (has_morton_order && !boxes_intersect(kept_box, chunk_bounds[block_index()])) continue;
    const i64 label = labels[position];
    for (i32 first = 0; first < count; first += 16) {
      u32 hits = 0;
      UNROLL for (i32 i = 0; i < 16; ++i) {
        hits |= (u32)boxes_intersect(kept_box, live_boxes[min_of(first + i, count - 1)]) << i;
      }
      for (hits &= (1U << min_of(count - first, 16)) - 1; hits != 0; hits &= hits - 1) {
        const i32 at = first + lowest_bit(hits);
        if (live_labels[at] == label &&
            iou_at(SPECIALIZATION, rotated, position, kept_box, live_positions[at],
                   live_boxes[at]) > real_of(threshold)) {
          atomicOr(&is_suppressed[at], 1U);
        }
      }
    }
  }
  SYNC_THREADS();
  if (own >= 0 && is_suppressed[own]) alive[own_position] = 0;
}

// Variants: Float32

/// `starts` is the scan of the counts. One thread per box, and per offset.
KERNEL pack_kept(GLOBAL const i32* kept, GLOBAL const i32* ranked_rows, GLOBAL const i32* starts,
                 GLOBAL const i64* offsets, i64 images, OUTPUT(i64, keep),
                 OUTPUT(i64, keep_offsets)) {
  const i64 i = global_thread_index();
  if (i <= images) AT1(keep_offsets, i) = starts[i];
  if (i >= offsets[images]) return;
  const i64 image = segment_of(offsets, images, i);
  const i64 to = starts[image] + i - offsets[image];
  if (to < starts[image + 1]) {
    AT1(keep, to) = ranked_rows[offsets[image] + kept[i]] - offsets[image];
  }
}

KERNEL pad_index_rows(INPUT(i64, values), INPUT(i64, offsets), OUTPUT(i64, out),
                      OUTPUT(i64, counts)) {
  const i64 width = max_of(SHAPE(out, 1), 1);
  const i64 image = global_thread_index() / width;
  const i64 i = global_thread_index() % width;
  if (image >= SHAPE(out, 0)) return;
  const i64 count = AT1(offsets, image + 1) - AT1(offsets, image);
  if (i == 0) AT1(counts, image) = count;
  if (i < SHAPE(out, 1)) AT2(out, image, i) = i < count ? AT1(values, AT1(offsets, image) + i) : -1;
}
