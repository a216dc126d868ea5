// Variants: FLOAT32 FLOAT64 FLOAT16 BFLOAT16
// RoIAlign is y = Ay x Ax' and its gradient dx = Ay' dy Ax, so both directions gather through two
// sparse matrices. An item owns ROI_CHANNELS outputs at one position, and 2^lane_bits neighbouring
// items a slab of channels. All positions of one slab come before the next, so that what the boxes
// share of the source is still in the cache.

#include "roi_layout.cl"

#define QUADS (ROI_CHANNELS / 4)
#define POOL_WIDTH 2
#define UNPOOL_WIDTH 2

typedef struct {
  i64 outer;  ///< The box or the image.
  i32 y;
  i32 x;
  i64 channel;    ///< The item's first.
  i32 step;       ///< From a channel to the next in its quad.
  i32 quad_step;  ///< From a quad to the next.
  i32 channels;   ///< How many of the item's exist.
} Owned;

FUNCTION Owned owned_by_item(Axes out, i32 lane_bits, i64 groups_of_slab, bool is_packed) {
  const u32 slab = (u32)group_index() / (u32)groups_of_slab;
  const i64 position =
      ((group_index() - slab * groups_of_slab) * GROUP_SIZE + lane_index()) >> lane_bits;
  const i64 line = position / out.shape[3];
  const i32 lane = lane_index() & ((1 << lane_bits) - 1);
  Owned owned;
  owned.outer = line / out.shape[2];
  owned.y = (i32)(line - owned.outer * out.shape[2]);
  owned.x = (i32)(position - line * out.shape[3]);
  owned.channel = ((i64)slab * ROI_CHANNELS << lane_bits) + (is_packed ? 4 * lane : lane);
  owned.step = is_packed ? 1 : 1 << lane_bits;
  owned.quad_step = 4 << lane_bits;
  const i32 left = (i32)CLAMP(out.shape[1] - owned.channel, 0, ROI_CHANNELS << lane_bits);
  owned.channels = is_packed ? (left + owned.quad_step - 1) >> (lane_bits + 2) << 2
                             : (left + owned.step - 1) >> lane_bits;
  return owned;
}

/// Adds what a row of each of a box's matrices takes from source[outer]. `width` taps across are
/// loaded together, so that their waits overlap.
FUNCTION void gather(RealQuad* sums, Owned owned, INPUT(element, source), i64 outer, Span down,
                     GLOBAL const Tap* down_taps, Span across, GLOBAL const Tap* across_taps,
                     i32 width, bool is_packed) {
  GLOBAL const element* origin = source + OFFSET2(source, outer, owned.channel);
  const i64 step = owned.step * STRIDE(source, 1);
  const i64 quad_step = is_packed ? owned.quad_step : 4 * step;
  for (i32 first = across.begin; first < across.end; first += width) {
    i64 columns[4];
    real weights[4];
    UNROLL for (i32 j = 0; j < width; ++j) {
      const Tap tap = across_taps[MIN(first + j, across.end - 1)];
      columns[j] = tap.index * STRIDE(source, 3);
      weights[j] = tap.weight;
    }
    for (i32 i = down.begin; i < down.end; ++i) {
      const Tap tap = down_taps[i];
      GLOBAL const element* row = origin + tap.index * STRIDE(source, 2);
      Quad values[4][QUADS];
      UNROLL for (i32 j = 0; j < width; ++j) {
        const i32 channels = first + j < across.end ? owned.channels : 0;
        UNROLL for (i32 q = 0; q < QUADS; ++q) {
          values[j][q] =
              load_quad(row + columns[j] + q * quad_step, step, channels - 4 * q, is_packed);
        }
      }
      UNROLL for (i32 j = 0; j < width; ++j) {
        const real weight = tap.weight * weights[j];
        UNROLL for (i32 k = 0; k < ROI_CHANNELS; ++k) {
          const real value = widen(part_of(values[j][k / 4], k % 4));
          sums[k / 4].at[k % 4] = fma(weight, value, sums[k / 4].at[k % 4]);
        }
      }
    }
  }
}

FUNCTION void store_sums(const RealQuad* sums, Owned owned, OUTPUT(element, out), bool is_packed) {
  GLOBAL element* first = out + OFFSET4(out, owned.outer, owned.channel, owned.y, owned.x);
  UNROLL for (i32 q = 0; q < QUADS; ++q) {
    write_quad(sums[q], first + q * owned.quad_step * STRIDE(out, 1), owned.step * STRIDE(out, 1),
               owned.channels - 4 * q, is_packed);
  }
}

#define POOL_PARAMETERS                                                                       \
  INPUT(element, x), OUTPUT(element, out), i64 lane_bits, i64 groups_of_slab, RoiPlan plan, \
      GLOBAL const Span *reaches, GLOBAL const Span *rows, GLOBAL const Tap *taps
#define POOL_ARGUMENTS PASS(x), PASS(out), lane_bits, groups_of_slab, plan, reaches, rows, taps

FUNCTION void pool(POOL_PARAMETERS, bool is_packed) {
  const Owned owned = owned_by_item(out_axes, (i32)lane_bits, groups_of_slab, is_packed);
  const i64 box = owned.outer;
  if (box >= plan.boxes) return;
  RealQuad sums[QUADS] = {{{0}}};
  gather(sums, owned, PASS(x), reaches[3 * box + 2].begin,
         rows[FIRST_OF(plan.bins, box, 0) + owned.y], taps + FIRST_OF(plan.taps, box, 0),
         rows[FIRST_OF(plan.bins, box, 1) + owned.x], taps + FIRST_OF(plan.taps, box, 1),
         POOL_WIDTH, is_packed);
  store_sums(sums, owned, PASS(out), is_packed);
}

KERNEL pool_rois(POOL_PARAMETERS) { pool(POOL_ARGUMENTS, false); }
KERNEL pool_packed_rois(POOL_PARAMETERS) { pool(POOL_ARGUMENTS, true); }

#define UNPOOL_PARAMETERS                                                                      \
  INPUT(element, grad), OUTPUT(element, out), i64 lane_bits, i64 groups_of_slab, RoiPlan plan, \
      i64 words, GLOBAL const u64 *masks, GLOBAL const i32 *word_ranges,                       \
      GLOBAL const Span *rows, GLOBAL const Tap *taps
#define UNPOOL_ARGUMENTS \
  PASS(grad), PASS(out), lane_bits, groups_of_slab, plan, words, masks, word_ranges, rows, taps

/// A pixel finds its boxes as the bits that the masks of its row, column and image share.
FUNCTION void unpool(UNPOOL_PARAMETERS, bool is_packed) {
  const Owned owned = owned_by_item(out_axes, (i32)lane_bits, groups_of_slab, is_packed);
  if (owned.outer >= plan.images) return;
  RealQuad sums[QUADS] = {{{0}}};
  const i32 end = word_ranges[2 * owned.outer + 1];
  i32 word = (i32)words - word_ranges[2 * owned.outer];
  u64 boxes = 0;
  // One loop over all words, so that neighbours with different boxes still gather together.
  for (;; boxes &= boxes - 1) {
    for (; boxes == 0 && word < end; ++word) {
      GLOBAL const u64* lines = masks + word * line_count(plan);
      boxes = lines[owned.y] & lines[plan.pixels[0] + owned.x] &
              lines[plan.pixels[0] + plan.pixels[1] + owned.outer];
    }
    if (boxes == 0) break;
    const i64 box = 64 * (i64)(word - 1) + lowest_bit(boxes);
    gather(sums, owned, PASS(grad), box, rows[FIRST_OF(plan.pixels, box, 0) + owned.y],
           taps + FIRST_OF(plan.taps, box, 0), rows[FIRST_OF(plan.pixels, box, 1) + owned.x],
           taps + FIRST_OF(plan.taps, box, 1), UNPOOL_WIDTH, is_packed);
  }
  store_sums(sums, owned, PASS(out), is_packed);
}

KERNEL unpool_rois(UNPOOL_PARAMETERS) { unpool(UNPOOL_ARGUMENTS, false); }
KERNEL unpool_packed_rois(UNPOOL_PARAMETERS) { unpool(UNPOOL_ARGUMENTS, true); }
