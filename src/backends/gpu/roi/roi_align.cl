// RoIAlign is y = Ay x Ax' and its gradient dx = Ay' dy Ax, so both directions gather through two
// sparse matrices. All positions of one slab of channels come before the next, so that the parts of
// the source that boxes share are still in the cache.

#include "backends/gpu/roi/gather.cl"

/// The gradient's pixels go down a strip of this many rows before they go across, so that those of
/// a warp lie in the same boxes. A power of two.
#define STRIP_ROWS 4

/// One level's array, without its buffer.
typedef struct {
  i64 first;
  i64 strides[4];
  i32 pixels[2];
  i64 first_block;  ///< Of those that write a slab of the gradient.
} RoiMap;

typedef struct {
  RoiMap at[ROI_LEVELS];
} RoiMaps;

#define MAP_BUFFERS(type)                                                                        \
  GLOBAL type *map0, GLOBAL type *map1, GLOBAL type *map2, GLOBAL type *map3, GLOBAL type *map4, \
      GLOBAL type *map5, GLOBAL type *map6, GLOBAL type *map7
#define EITHER(level, bit, low, high) ((level) & (bit) ? (high) : (low))
#define MAP_BUFFER(l)                                                            \
  EITHER(l, 4, EITHER(l, 2, EITHER(l, 1, map0, map1), EITHER(l, 1, map2, map3)), \
         EITHER(l, 2, EITHER(l, 1, map4, map5), EITHER(l, 1, map6, map7)))

/// How a launch's threads share the result.
typedef struct {
  i64 blocks_per_slab;
  i32 thread_bits;
  i32 writes_quads;
} Slabs;

/// Row `row` of a box's matrix for an axis. `sizes` is the plan's bins or pixels.
#define TAP_ROW(sizes, box, axis, row, stride) \
  { rows[FIRST_OF(sizes, box, axis) + (row)], taps + FIRST_OF(plan.taps, box, axis), stride }

// The specialization is the way to read.
// Variants: Float32<1,2> Float64 Float16<1,2> BFloat16<1,2>

KERNEL pool_rois(MAP_BUFFERS(const element), RoiMaps maps, OUTPUT(element, out), Slabs slabs,
                 RoiPlan plan, GLOBAL const RoiSource* sources, GLOBAL const Span* rows,
                 GLOBAL const Tap* taps) {
  const i32 mode = SPECIALIZATION;
  const i32 thread_bits = mode == READ_PLANES ? 0 : slabs.thread_bits;
  const i64 slab = (u32)block_index() / (u32)slabs.blocks_per_slab;
  const i64 position =
      (global_thread_index() - slab * slabs.blocks_per_slab * BLOCK_THREADS) >> thread_bits;
  const i64 line = position / plan.bins[1];
  const i64 box = line / plan.bins[0];
  if (box >= plan.boxes) return;
  const i64 y = line - box * plan.bins[0];
  const i64 x = position - line * plan.bins[1];
  const RoiSource source = sources[box];
  const RoiMap map = maps.at[max_of(source.level, 0)];
  const TapRow down = TAP_ROW(plan.bins, box, 0, y, map.strides[2]);
  const TapRow across = TAP_ROW(plan.bins, box, 1, x, map.strides[3]);
  const ThreadChannels own = thread_channels(mode, slab, thread_bits, SHAPE(out, 1));
  const i64 first = map.first + source.image * map.strides[0] + own.first * map.strides[1];
  RealQuad sums[ROI_MAX_QUADS] = {{{0}}};
  add_taps(mode, sums, own, MAP_BUFFER(source.level) + first, map.strides[1], down, across);
  if (source.level < 0) return;
  store_sums(mode, sums, own, out + OFFSET4(out, box, 0, y, x), STRIDE(out, 1), slabs.writes_quads);
}

typedef struct {
  i64 image;
  i32 y;
  i32 x;
} Pixel;

FUNCTION Pixel pixel_in_strips(i64 position, i32 height, i32 width) {
  const i64 line = position / width;
  Pixel pixel;
  pixel.image = line / height;
  const i32 row = (i32)(line - pixel.image * height);
  const i32 top = row & -STRIP_ROWS;
  const u32 in_strip = (u32)(position - (line - (row - top)) * width);
  const u32 strip_rows = min_of(height - top, STRIP_ROWS);
  pixel.x = (i32)(in_strip / strip_rows);
  pixel.y = top + (i32)(in_strip % strip_rows);
  return pixel;
}

/// A pixel finds its boxes as the bits that the masks of its row, column and image share.
KERNEL unpool_rois(INPUT(element, grad), MAP_BUFFERS(element), RoiMaps maps, Slabs slabs,
                   RoiPlan plan, i64 words, GLOBAL const u64* masks, GLOBAL const i32* word_ranges,
                   GLOBAL const Span* rows, GLOBAL const Tap* taps) {
  const i32 mode = SPECIALIZATION;
  const i32 thread_bits = mode == READ_PLANES ? 0 : slabs.thread_bits;
  const i64 slab = (u32)block_index() / (u32)slabs.blocks_per_slab;
  const i64 block = block_index() - slab * slabs.blocks_per_slab;
  i32 level = 0;
  while (level + 1 < plan.levels && maps.at[level + 1].first_block <= block) ++level;
  const RoiMap map = maps.at[level];
  const i64 position = ((block - map.first_block) * BLOCK_THREADS + thread_index()) >> thread_bits;
  const Pixel pixel = pixel_in_strips(position, map.pixels[0], map.pixels[1]);
  if (pixel.image >= plan.images) return;

  const ThreadChannels own = thread_channels(mode, slab, thread_bits, SHAPE(grad, 1));
  RealQuad sums[ROI_MAX_QUADS] = {{{0}}};
  const i64 map_index = level * plan.images + pixel.image;
  const i32 end = word_ranges[2 * map_index + 1];
  i32 word = (i32)words - word_ranges[2 * map_index];
  // One loop over all words, so that neighbours with different boxes still gather together.
  for (u64 boxes = 0;; boxes &= boxes - 1) {
    for (; boxes == 0 && word < end; ++word) {
      GLOBAL const u64* lines = masks + word * line_count(plan);
      boxes = lines[pixel.y] & lines[plan.pixels[0] + pixel.x] &
              lines[plan.pixels[0] + plan.pixels[1] + map_index];
    }
    if (boxes == 0) break;
    const i64 box = 64 * (i64)(word - 1) + lowest_bit(boxes);
    const TapRow down = TAP_ROW(plan.pixels, box, 0, pixel.y, STRIDE(grad, 2));
    const TapRow across = TAP_ROW(plan.pixels, box, 1, pixel.x, STRIDE(grad, 3));
    add_taps(mode, sums, own, grad + OFFSET2(grad, box, own.first), STRIDE(grad, 1), down, across);
  }
  const i64 offset = map.first + pixel.image * map.strides[0] + pixel.y * map.strides[2] +
                     pixel.x * map.strides[3];
  store_sums(mode, sums, own, MAP_BUFFER(level) + offset, map.strides[1], slabs.writes_quads);
}
