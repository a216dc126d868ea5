// Greedy NMS in rounds. Boxes are ranked by score within their image, and a box's position is its
// index in that order. A round takes each image's next NMS_ROUND live boxes, decides which of them
// to keep through a bit matrix, and then suppresses all later boxes that the kept ones overlap.
// Memory is linear in the number of boxes.
//
// Rotated boxes go through the same steps as their upright bounds, and only the pairs whose bounds
// intersect read `rotated`. The kernels that test pairs have SPECIALIZATION 1 for them.

#include "backends/gpu/common/block_scan.cl"
#include "backends/gpu/nms/layout.cl"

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

/// The overlap of the boxes at two positions, given their bounds.
FUNCTION real overlap_at(bool is_rotated, Overlap overlap, GLOBAL const RotatedBox* rotated,
                         i64 better, Box better_bounds, i64 worse, Box worse_bounds) {
  if (is_rotated) return rotated_overlap(rotated[better], rotated[worse], overlap);
  return overlap == kIos ? ios(better_bounds, worse_bounds) : iou(better_bounds, worse_bounds);
}

// Variants: Float32<0,1> Float64<0,1>

/// Finds, for each box of the round, the higher-ranked ones that would suppress it. A block takes a
/// tile of BLOCK_THREADS slots by one word of `suppressors` [NMS_WORDS][all slots]. Only words with
/// a bit set are written, and marked in `suppressor_words`. Each block fills the slots itself, to
/// save a launch.
KERNEL find_suppressors(GLOBAL const Box* boxes, GLOBAL const RotatedBox* rotated,
                        GLOBAL const i64* labels, GLOBAL const u8* alive,
                        GLOBAL const i64* offset_table, i64 images, Overlap overlap,
                        Scalar threshold, GLOBAL const i32* counts, i64 max_count,
                        GLOBAL Progress* progress, GLOBAL i32* slot_positions,
                        GLOBAL u32* suppressor_words, GLOBAL u32* suppressors) {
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
        overlap_at(SPECIALIZATION, overlap, rotated, first_position + slots[32 * word + i],
                   better_boxes[i], first_position + slots[slot], box) > real_of(threshold)) {
      found |= 1U << i;
    }
  }
  if (found == 0) return;
  suppressors[word * OFFSETS(SLOT_OFFSETS)[images] + first_slot + slot] = found;
  atomicOr(suppressor_words + first_slot + slot, 1U << word);
}

#define PAST_ALL_BOXES ((i64)1 << 40)
#define SLOTS_PER_THREAD (NMS_ROUND / BLOCK_THREADS)

/// `pending` has, for each of a thread's slots, a bit per word of its suppressors that still
/// matters. Clears those whose suppressors are all rejected, and all bits of a slot that has an
/// accepted one. Returns a bit for each such slot. The slots advance together, so that their loads
/// overlap.
FUNCTION u32 look_up_suppressors(u32* pending, GLOBAL const u32* suppressors, i64 stride,
                                 SHARED_POINTER const u32* accepted,
                                 SHARED_POINTER const u32* undecided) {
  u32 left[SLOTS_PER_THREAD];
  UNROLL for (i32 k = 0; k < SLOTS_PER_THREAD; ++k) left[k] = pending[k];
  u32 rejected = 0;
  for (u32 any_left = 1; any_left != 0;) {
    u32 found[SLOTS_PER_THREAD];
    UNROLL for (i32 k = 0; k < SLOTS_PER_THREAD; ++k) {
      const i32 slot = k * BLOCK_THREADS + thread_index();
      found[k] = left[k] != 0 ? suppressors[lowest_bit(left[k]) * stride + slot] : 0;
    }
    any_left = 0;
    UNROLL for (i32 k = 0; k < SLOTS_PER_THREAD; ++k) {
      if (left[k] == 0) continue;
      const i32 word = lowest_bit(left[k]);
      left[k] &= left[k] - 1;
      if (!(found[k] & undecided[word])) pending[k] &= ~(1U << word);
      if (found[k] & accepted[word]) {
        rejected |= 1U << k;
        left[k] = pending[k] = 0;
      }
      any_left |= left[k];
    }
  }
  return rejected;
}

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
  u32 any_undecided = 1;
  for (i32 pass = 0; any_undecided; ++pass) {
    // The first pass has nothing to look up: it accepts the boxes that have no suppressor.
    const u32 rejected = pass > 0 ? look_up_suppressors(pending, suppressors + first_slot,
                                                        all_slots, accepted, undecided)
                                  : 0;
    UNROLL for (i32 k = 0; k < SLOTS_PER_THREAD; ++k) {
      const i32 word = (k * BLOCK_THREADS + thread) / 32;
      const u32 bit = 1U << (thread % 32);
      if (pending[k] != 0 || !(undecided[word] & bit)) continue;
      atomicOr(&now_decided[word], bit);
      if (!(rejected >> k & 1)) atomicOr(&now_accepted[word], bit);
    }
    SYNC_THREADS();
    if (thread < NMS_WORDS) {
      undecided[thread] &= ~now_decided[thread];
      accepted[thread] = now_accepted[thread];
    }
    SYNC_THREADS();
    any_undecided = 0;
    UNROLL for (i32 word = 0; word < NMS_WORDS; ++word) any_undecided |= undecided[word];
  }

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
                            GLOBAL const i64* offset_table, i64 images, Overlap overlap,
                            Scalar threshold, GLOBAL const i32* kept,
                            GLOBAL const Progress* progress, GLOBAL const i32* counts) {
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
            overlap_at(SPECIALIZATION, overlap, rotated, position, kept_box, live_positions[at],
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

/// Where an image's kept boxes start. The counts of several images have been scanned; that of one
/// has not, which saves a launch.
FUNCTION i32 kept_start(GLOBAL const i32* counts, i64 images, i64 image) {
  return image == 0 ? 0 : counts[images == 1 ? 0 : image];
}

/// One thread per box, and per offset.
KERNEL pack_kept(GLOBAL const i32* kept, GLOBAL const i32* ranked_rows, GLOBAL const i32* counts,
                 GLOBAL const i64* offsets, i64 images, OUTPUT(i64, keep),
                 OUTPUT(i64, keep_offsets)) {
  const i64 i = global_thread_index();
  if (i <= images) AT1(keep_offsets, i) = kept_start(counts, images, i);
  if (i >= offsets[images]) return;
  const i64 image = segment_of(offsets, images, i);
  const i64 to = kept_start(counts, images, image) + i - offsets[image];
  if (to < kept_start(counts, images, image + 1)) {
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
