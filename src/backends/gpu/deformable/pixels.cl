// The gradient of the values, without float atomics. Each plane's samples are sorted by cell, so a
// pixel finds its terms in the four cells around it, in the order of the queries. Crowded cells
// would leave a few threads with most of the work, so their samples are first summed in chunks.

#include "backends/gpu/deformable/samples.cl"

/// Samples per chunk. More make the longest sum of a pixel longer, and fewer take more scratch.
#define CHUNK_SAMPLES 32
/// The terms whose loads are in flight together.
#define SAMPLE_UNROLL 4

typedef struct __attribute__((aligned(16))) {
  real weight;
  real down;
  real right;
  i32 query;
} SortedSample;

FUNCTION i32 cell_of_key(u64 key) { return (i32)(key >> 32); }

/// Adds one corner's share of `grads` for each of the samples [begin, end).
FUNCTION void add_samples(RealQuad* sum, GLOBAL const SortedSample* samples, i32 begin, i32 end,
                          i32 corner, GLOBAL const element* grads, i64 stride) {
  NO_UNROLL for (i32 left = end - begin; left > 0; left -= SAMPLE_UNROLL) {
    real shares[SAMPLE_UNROLL];
    Quad terms[SAMPLE_UNROLL];
    UNROLL for (i32 i = 0; i < SAMPLE_UNROLL; ++i) {
      const SortedSample sample = samples[end - max_of(left - i, 1)];
      shares[i] = i < left ? corner_weight(sample.weight, sample.down, sample.right, corner) : 0;
      terms[i] = load_row(grads, sample.query, stride, i < left);
    }
    UNROLL for (i32 i = 0; i < SAMPLE_UNROLL; ++i) add_scaled(sum, shares[i], terms[i]);
  }
}

FUNCTION void add_chunks(RealQuad* sum, GLOBAL const RealQuad* sums, i32 begin, i32 end,
                         i64 stride) {
  const RealQuad zeros = {{0, 0, 0, 0}};
  NO_UNROLL for (i32 first = begin; first < end; first += SAMPLE_UNROLL) {
    RealQuad parts[SAMPLE_UNROLL];
    UNROLL for (i32 i = 0; i < SAMPLE_UNROLL; ++i) {
      parts[i] = zeros;
      if (first + i < end) parts[i] = sums[(first + i) * stride];
    }
    UNROLL for (i32 i = 0; i < 4 * SAMPLE_UNROLL; ++i) sum->at[i % 4] += parts[i / 4].at[i % 4];
  }
}

// Variants: Float32 Float64

/// A thread per sample puts it in the order of the sorted keys, and a thread per cell finds its
/// first sample. `starts` is [plane][cells + 1].
KERNEL order_samples(GLOBAL const u64* keys, SAMPLING, i64 tiles, GLOBAL SortedSample* samples,
                     GLOBAL i32* starts) {
  const PlaneTile at = plane_tile((u32)tiles, sizes.heads);
  const i32 length = sizes.queries * sizes.points;
  const i64 i = (i64)at.tile * BLOCK_THREADS + thread_index();
  keys += at.plane * length;
  if (i < length) {
    const u32 index = (u32)keys[i];
    const i32 query = index / sizes.points;
    const AttentionSample sample = read_sample(PASS_SAMPLING, at, query, index % sizes.points);
    const SortedSample sorted = {sample.weight, sample.cell.down, sample.cell.right, query};
    samples[at.plane * length + i] = sorted;
  }
  if (i <= sizes.cells) {
    i32 start = 0;
    PARTITION_POINT(i32, start, length, cell_of_key(keys[middle]) < i);
    starts[at.plane * (sizes.cells + 1) + i] = start;
  }
}

// Variants: Float32 Float64 Float16 BFloat16

/// A row for each corner of each chunk whose samples share a cell. `sums` is
/// [plane][chunk][corner][quad].
KERNEL sum_sample_chunks(INPUT(element, grad), AttentionSizes sizes, GLOBAL const u64* keys,
                         GLOBAL const SortedSample* samples, i64 tiles, GLOBAL RealQuad* sums) {
  const PlaneTile at = plane_tile((u32)tiles, sizes.heads);
  const i32 length = sizes.queries * sizes.points;
  const i32 rows = length / CHUNK_SAMPLES * 4;
  const i32 row = at.tile * BLOCK_ROWS + thread_index() / ROW_THREADS;
  if (row >= rows) return;
  const i64 first = at.plane * length + row / 4 * CHUNK_SAMPLES;
  const i32 cell = cell_of_key(keys[first]);
  if (cell != cell_of_key(keys[first + CHUNK_SAMPLES - 1]) || cell == sizes.cells) return;
  const i32 quads = (i32)(SHAPE(grad, 3) / 4);
  for (i32 quad = thread_index() % ROW_THREADS; quad < quads; quad += ROW_THREADS) {
    RealQuad sum = {{0, 0, 0, 0}};
    add_samples(&sum, samples + first, 0, CHUNK_SAMPLES, row % 4,
                grad + OFFSET3(grad, at.image, 0, at.head) + 4 * quad, STRIDE(grad, 1));
    sums[(at.plane * rows + row) * quads + quad] = sum;
  }
}

/// A row for each pixel. The coarse levels have the longest sums, so the last pixels go first.
KERNEL gather_pixel_grads(INPUT(element, grad), AttentionSizes sizes,
                          GLOBAL const PyramidLevel* levels, GLOBAL const i32* starts,
                          GLOBAL const SortedSample* samples, GLOBAL const RealQuad* sums,
                          i64 tiles, OUTPUT(element, out), Flag out_is_vectorized) {
  const PlaneTile at = plane_tile((u32)tiles, sizes.heads);
  const i32 pixel = ((i32)tiles - 1 - at.tile) * BLOCK_ROWS + thread_index() / ROW_THREADS;
  if (pixel >= SHAPE(out, 1)) return;
  i32 found = 0;
  PARTITION_POINT(i32, found, sizes.levels - 1, levels[middle + 1].first_pixel <= pixel);
  const PyramidLevel level = levels[found];
  const i32 corners = level.width == 0 ? 0 : sizes.is_discrete ? 1 : 4;
  const i32 row = (u32)(pixel - level.first_pixel) / max_of(level.width, 1);
  const i32 column = pixel - level.first_pixel - row * level.width;

  const i32 length = sizes.queries * sizes.points;
  const i32 quads = (i32)(SHAPE(grad, 3) / 4);
  starts += at.plane * (sizes.cells + 1);
  samples += at.plane * length;
  sums += at.plane * (length / CHUNK_SAMPLES) * 4 * quads;
  for (i32 quad = thread_index() % ROW_THREADS; quad < quads; quad += ROW_THREADS) {
    GLOBAL const element* grads = grad + OFFSET3(grad, at.image, 0, at.head) + 4 * quad;
    RealQuad sum = {{0, 0, 0, 0}};
    for (i32 corner = 0; corner < corners; ++corner) {
      const i32 cell = cell_index(level, row - corner / 2, column - corner % 2);
      i32 begin = starts[cell];
      const i32 end = starts[cell + 1];
      const i32 first_chunk = ((u32)begin + CHUNK_SAMPLES - 1) / CHUNK_SAMPLES;
      const i32 end_chunk = end / CHUNK_SAMPLES;
      if (first_chunk < end_chunk) {
        add_samples(&sum, samples, begin, first_chunk * CHUNK_SAMPLES, corner, grads,
                    STRIDE(grad, 1));
        add_chunks(&sum, sums + (i64)corner * quads + quad, first_chunk, end_chunk, 4 * (i64)quads);
        begin = end_chunk * CHUNK_SAMPLES;
      }
      add_samples(&sum, samples, begin, end, corner, grads, STRIDE(grad, 1));
    }
    write_quad(sum, out + OFFSET4(out, at.image, pixel, at.head, 4 * quad), STRIDE(out, 3),
               SHAPE(out, 3) - 4 * quad, out_is_vectorized);
  }
}
