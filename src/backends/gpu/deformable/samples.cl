#pragma once

// What the kernels of deformable attention share. A "row" is the channels of one head at one query
// or pixel, and a "plane" is one head of one image. A block takes neighbouring rows of one plane,
// which mostly sample the same pixels. Rows of the values and of the gradient are whole quads.

/// The threads of a row, which take a quad each: 128 bytes of `real`.
#define ROW_THREADS_OF(variant) ((variant) == FLOAT64 ? 4 : 8)
#define ROW_THREADS ROW_THREADS_OF(VARIANT)
#define BLOCK_ROWS (BLOCK_THREADS / ROW_THREADS)

/// A level has (height + 1) * (width + 1) cells, as those at its edges reach beyond it.
typedef struct {
  i32 height;
  i32 width;
  i32 first_pixel;
  i32 first_cell;
  i32 end_point;
} PyramidLevel;

typedef struct {
  i32 levels;
  i32 queries;
  i32 heads;
  i32 points;  ///< Of all levels.
  i32 cells;   ///< An upper bound, which needs no shapes. It is also the cell of no sample.
  i32 is_discrete;
} AttentionSizes;

/// Locations and weights are dense, and come as one axis.
#define SAMPLING                                                                   \
  AttentionSizes sizes, GLOBAL const PyramidLevel *levels, INPUT(void, locations), \
      INPUT(void, weights)
#define PASS_SAMPLING sizes, levels, PASS(locations), PASS(weights)

/// Where a block works, if each plane takes as many blocks.
typedef struct {
  i64 plane;
  i64 image;
  i64 head;
  i32 tile;
} PlaneTile;

FUNCTION PlaneTile plane_tile(u32 tiles, u32 heads) {
  const u32 plane = (u32)block_index() / tiles;
  const PlaneTile at = {plane, plane / heads, plane % heads, (i32)((u32)block_index() % tiles)};
  return at;
}

typedef struct {
  PyramidLevel level;
  OF_REAL(SampleCell) cell;
  real weight;
  i64 position;  ///< In the weights.
} AttentionSample;

/// Past the last query or point, a sample has no corners.
FUNCTION AttentionSample read_sample(SAMPLING, PlaneTile at, i32 query, i32 point) {
  AttentionSample sample = {{0, 0, 0, 0, 0}, {0, 0, 0, 0, 0}, 0, 0};
  if (query >= sizes.queries || point >= sizes.points) return sample;
  sample.position =
      ((at.image * sizes.queries + query) * sizes.heads + at.head) * sizes.points + point;
  const real x = REAL1(locations, 2 * sample.position);
  const real y = REAL1(locations, 2 * sample.position + 1);
  sample.weight = REAL1(weights, sample.position);
  i32 level = 0;
  PARTITION_POINT(i32, level, sizes.levels - 1, levels[middle].end_point <= point);
  sample.level = levels[level];
  sample.cell = sample_cell(x, y, sample.level.height, sample.level.width, sizes.is_discrete != 0);
  return sample;
}

FUNCTION i32 cell_index(PyramidLevel level, i32 row, i32 column) {
  return level.first_cell + (row + 1) * (level.width + 1) + column + 1;
}

/// A quad of a row, or zeros. A stride of 32 bits, in bytes, makes its address one instruction.
FUNCTION Quad load_row(GLOBAL const element* plane, i32 row, i64 stride, bool is_present) {
  const i64 offset = (i64)row * (i32)(stride * (i64)sizeof(element));
  return load_quad((GLOBAL const element*)((GLOBAL const u8*)plane + offset), 1, is_present, true);
}

FUNCTION void add_scaled(RealQuad* sum, real scale, Quad quad) {
  UNROLL for (i32 i = 0; i < 4; ++i) sum->at[i] = fma(scale, widen(part_of(quad, i)), sum->at[i]);
}
