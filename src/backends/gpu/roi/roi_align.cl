// RoIAlign is y = Ay x Ax' and its gradient dx = Ay' dy Ax, so both directions gather through two
// sparse matrices. A thread computes ROI_CHANNELS outputs at one position, and 2^thread_bits
// neighbouring threads a slab of channels. All positions of one slab come before the next, so that
// the parts of the source that boxes share are still in the cache.

#include "backends/gpu/roi/layout.cl"

// Both are rough estimates: larger ones take more registers.
/// The channels that one thread sums, for which it reads the plan only once.
#define ROI_CHANNELS 8
#define ROI_QUADS (ROI_CHANNELS / 4)
/// The taps along x that are loaded together, so that their latencies overlap.
#define ROI_TAPS 2

/// The outputs of one thread.
typedef struct {
  i64 outer;  ///< The box or the image.
  i32 y;
  i32 x;
  i64 channel;    ///< The thread's first.
  i32 step;       ///< From a channel to the next in its quad.
  i32 quad_step;  ///< From a quad to the next.
  i32 channels;   ///< How many of the thread's exist.
} ThreadTile;

FUNCTION ThreadTile thread_tile(Axes out, i32 thread_bits, i64 blocks_per_slab,
                                bool is_vectorized) {
  const u32 slab = (u32)block_index() / (u32)blocks_per_slab;
  const i64 position =
      ((block_index() - slab * blocks_per_slab) * BLOCK_THREADS + thread_index()) >> thread_bits;
  const i64 line = position / out.shape[3];
  const i32 thread = thread_index() & ((1 << thread_bits) - 1);
  ThreadTile tile;
  tile.outer = line / out.shape[2];
  tile.y = (i32)(line - tile.outer * out.shape[2]);
  tile.x = (i32)(position - line * out.shape[3]);
  tile.channel = ((i64)slab * ROI_CHANNELS << thread_bits) + (is_vectorized ? 4 * thread : thread);
  tile.step = is_vectorized ? 1 : 1 << thread_bits;
  tile.quad_step = 4 << thread_bits;
  const i32 left = (i32)clamped(out.shape[1] - tile.channel, 0, ROI_CHANNELS << thread_bits);
  tile.channels = is_vectorized ? (left + tile.quad_step - 1) >> (thread_bits + 2) << 2
                                : (left + tile.step - 1) >> thread_bits;
  return tile;
}

/// Adds the products of source[outer] with one row of each of a box's two matrices.
FUNCTION void add_taps(RealQuad* sums, ThreadTile tile, INPUT(element, source), i64 outer,
                       Span down, GLOBAL const Tap* down_taps, Span across,
                       GLOBAL const Tap* across_taps, bool is_vectorized) {
  GLOBAL const element* origin = source + OFFSET2(source, outer, tile.channel);
  const i64 step = tile.step * STRIDE(source, 1);
  const i64 quad_step = is_vectorized ? tile.quad_step : 4 * step;
  for (i32 first = across.begin; first < across.end; first += ROI_TAPS) {
    i64 columns[ROI_TAPS];
    real weights[ROI_TAPS];
    UNROLL for (i32 j = 0; j < ROI_TAPS; ++j) {
      const Tap tap = across_taps[min_of(first + j, across.end - 1)];
      columns[j] = tap.index * STRIDE(source, 3);
      weights[j] = tap.weight;
    }
    for (i32 i = down.begin; i < down.end; ++i) {
      const Tap tap = down_taps[i];
      GLOBAL const element* row = origin + tap.index * STRIDE(source, 2);
      Quad values[ROI_TAPS][ROI_QUADS];
      UNROLL for (i32 j = 0; j < ROI_TAPS; ++j) {
        const i32 channels = first + j < across.end ? tile.channels : 0;
        UNROLL for (i32 q = 0; q < ROI_QUADS; ++q) {
          values[j][q] =
              load_quad(row + columns[j] + q * quad_step, step, channels - 4 * q, is_vectorized);
        }
      }
      UNROLL for (i32 j = 0; j < ROI_TAPS; ++j) {
        const real weight = tap.weight * weights[j];
        UNROLL for (i32 k = 0; k < ROI_CHANNELS; ++k) {
          const real value = widen(part_of(values[j][k / 4], k % 4));
          sums[k / 4].at[k % 4] = fma(weight, value, sums[k / 4].at[k % 4]);
        }
      }
    }
  }
}

FUNCTION void store_sums(const RealQuad* sums, ThreadTile tile, OUTPUT(element, out),
                         bool is_vectorized) {
  GLOBAL element* first = out + OFFSET4(out, tile.outer, tile.channel, tile.y, tile.x);
  UNROLL for (i32 q = 0; q < ROI_QUADS; ++q) {
    write_quad(sums[q], first + q * tile.quad_step * STRIDE(out, 1), tile.step * STRIDE(out, 1),
               tile.channels - 4 * q, is_vectorized);
  }
}

// The specialization says whether the views have quads along the channels.
// Variants: Float32<0,1> Float64<0,1> Float16<0,1> BFloat16<0,1>

KERNEL pool_rois(INPUT(element, x), OUTPUT(element, out), i64 thread_bits, i64 blocks_per_slab,
                 RoiPlan plan, GLOBAL const Span* footprints, GLOBAL const Span* rows,
                 GLOBAL const Tap* taps) {
  const bool is_vectorized = SPECIALIZATION == 1;
  const ThreadTile tile = thread_tile(out_axes, (i32)thread_bits, blocks_per_slab, is_vectorized);
  const i64 box = tile.outer;
  if (box >= plan.boxes) return;
  RealQuad sums[ROI_QUADS] = {{{0}}};
  add_taps(sums, tile, PASS(x), footprints[3 * box + 2].begin,
           rows[FIRST_OF(plan.bins, box, 0) + tile.y], taps + FIRST_OF(plan.taps, box, 0),
           rows[FIRST_OF(plan.bins, box, 1) + tile.x], taps + FIRST_OF(plan.taps, box, 1),
           is_vectorized);
  store_sums(sums, tile, PASS(out), is_vectorized);
}

/// A pixel finds its boxes as the bits that the masks of its row, column and image share.
KERNEL unpool_rois(INPUT(element, grad), OUTPUT(element, out), i64 thread_bits, i64 blocks_per_slab,
                   RoiPlan plan, i64 words, GLOBAL const u64* masks, GLOBAL const i32* word_ranges,
                   GLOBAL const Span* rows, GLOBAL const Tap* taps) {
  const bool is_vectorized = SPECIALIZATION == 1;
  const ThreadTile tile = thread_tile(out_axes, (i32)thread_bits, blocks_per_slab, is_vectorized);
  if (tile.outer >= plan.images) return;
  RealQuad sums[ROI_QUADS] = {{{0}}};
  const i32 end = word_ranges[2 * tile.outer + 1];
  i32 word = (i32)words - word_ranges[2 * tile.outer];
  u64 boxes = 0;
  // One loop over all words, so that neighbours with different boxes still gather together.
  for (;; boxes &= boxes - 1) {
    for (; boxes == 0 && word < end; ++word) {
      GLOBAL const u64* lines = masks + word * line_count(plan);
      boxes = lines[tile.y] & lines[plan.pixels[0] + tile.x] &
              lines[plan.pixels[0] + plan.pixels[1] + tile.outer];
    }
    if (boxes == 0) break;
    const i64 box = 64 * (i64)(word - 1) + lowest_bit(boxes);
    add_taps(sums, tile, PASS(grad), box, rows[FIRST_OF(plan.pixels, box, 0) + tile.y],
             taps + FIRST_OF(plan.taps, box, 0), rows[FIRST_OF(plan.pixels, box, 1) + tile.x],
             taps + FIRST_OF(plan.taps, box, 1), is_vectorized);
  }
  store_sums(sums, tile, PASS(out), is_vectorized);
}
