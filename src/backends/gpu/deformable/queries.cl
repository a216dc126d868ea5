// The passes that go by query. The threads of a row each locate one of its points, and then all of
// them read each point's corners.

#include "backends/gpu/deformable/samples.cl"

/// Fills in the levels' sizes, or zeros if the shapes are bad. Unless `points` is negative, each
/// level has that many.
KERNEL read_level_shapes(INPUT(void, shapes), i64 max_side, i64 pixels, i64 points,
                         GLOBAL PyramidLevel* levels, FAULT(bad_shapes)) {
  if (thread_index() != 0) return;
  i64 left = pixels;
  for (i32 level = 0; level < SHAPE(shapes, 0) && left >= 0; ++level) {
    const i64 height = INDEX2(shapes, level, 0);
    const i64 width = INDEX2(shapes, level, 1);
    const bool fits = min_of(height, width) >= 1 && max_of(height, width) <= max_side;
    left = fits ? left - height * width : -1;
    if (left < 0 || (left > 0 && level + 1 == SHAPE(shapes, 0))) REPORT_FAULT(bad_shapes, level);
  }
  PyramidLevel next = {0, 0, 0, 0, 0};
  for (i32 level = 0; level < SHAPE(shapes, 0); ++level) {
    if (left == 0) {
      next.height = (i32)INDEX2(shapes, level, 0);
      next.width = (i32)INDEX2(shapes, level, 1);
    }
    next.end_point = points < 0 ? levels[level].end_point : (i32)(points * (level + 1));
    levels[level] = next;
    next.first_pixel += next.height * next.width;
    next.first_cell += (next.height + 1) * (next.width + 1);
  }
}

/// A sample's cell, in as few bytes as one load from shared memory takes.
typedef struct __attribute__((aligned(sizeof(real) == 8 ? 8 : 16))) {
  i32 first_pixel;
  i32 width_and_corners;
  real down;
  real right;
} PackedCell;

/// One entry of padding in eight keeps the rows of a warp in different banks.
#define CELL_SLOT(thread) ((thread) + ((thread) >> 3))
/// The points whose loads are in flight together. It divides ROW_THREADS.
#define POINT_UNROLL 2

FUNCTION PackedCell pack_cell(AttentionSample sample) {
  const PackedCell packed = {
      sample.level.first_pixel + sample.cell.row * sample.level.width + sample.cell.column,
      sample.level.width * 16 + sample.cell.corners, sample.cell.down, sample.cell.right};
  return packed;
}

FUNCTION bool has_corner(PackedCell cell, i32 corner) {
  return (cell.width_and_corners >> corner & 1) != 0;
}

/// Zeros for a corner that is off the map.
FUNCTION Quad load_corner(GLOBAL const element* plane, i64 stride, PackedCell cell, i32 corner) {
  const i32 pixel = cell.first_pixel + corner / 2 * (cell.width_and_corners >> 4) + corner % 2;
  return load_row(plane, pixel, stride, has_corner(cell, corner));
}

// Variants: Float32 Float64 Float16 BFloat16

KERNEL attend_to_samples(INPUT(element, value), SAMPLING, i64 tiles, OUTPUT(element, out),
                         Flag out_is_vectorized) {
  SHARED PackedCell cells[CELL_SLOT(BLOCK_THREADS)];
  SHARED real cell_weights[BLOCK_THREADS];
  const PlaneTile at = plane_tile((u32)tiles, sizes.heads);
  const i32 thread = thread_index();
  const i32 lane = thread % ROW_THREADS;
  const i32 query = at.tile * BLOCK_ROWS + thread / ROW_THREADS;
  const i32 channels = (i32)SHAPE(out, 3);
  for (i32 slab = 0; slab < channels; slab += 4 * ROW_THREADS) {
    const i32 channel = slab + 4 * lane;
    GLOBAL const element* plane = value + OFFSET3(value, at.image, 0, at.head) + channel;
    RealQuad sum = {{0, 0, 0, 0}};
    for (i32 first = 0; first < sizes.points; first += ROW_THREADS) {
      const AttentionSample sample = read_sample(PASS_SAMPLING, at, query, first + lane);
      SYNC_THREADS();
      cells[CELL_SLOT(thread)] = pack_cell(sample);
      cell_weights[thread] = sample.weight;
      SYNC_THREADS();
      const i32 count = channel < channels ? min_of(sizes.points - first, ROW_THREADS) : 0;
      for (i32 owner = thread - lane; owner < thread - lane + count; owner += POINT_UNROLL) {
        PackedCell cell[POINT_UNROLL];
        Quad corners[POINT_UNROLL][4];
        UNROLL for (i32 i = 0; i < POINT_UNROLL; ++i) {
          cell[i] = cells[CELL_SLOT(owner) + i];
          UNROLL for (i32 k = 0; k < 4; ++k) {
            corners[i][k] = load_corner(plane, STRIDE(value, 1), cell[i], k);
          }
        }
        UNROLL for (i32 i = 0; i < POINT_UNROLL; ++i) {
          UNROLL for (i32 k = 0; k < 4; ++k) {
            const real weight =
                corner_weight(cell_weights[owner + i], cell[i].down, cell[i].right, k);
            add_scaled(&sum, has_corner(cell[i], k) ? weight : 0, corners[i][k]);
          }
        }
      }
    }
    if (query < sizes.queries) {
      write_quad(sum, out + OFFSET4(out, at.image, query, at.head, channel), STRIDE(out, 3),
                 channels - channel, out_is_vectorized);
    }
  }
}

/// The counterpart of REAL1.
FUNCTION void write_gradient(OUTPUT(void, out), i64 position, real gradient) {
  const i64 offset = OFFSET1(out, position);
  if (out_axes.dtype == FLOAT32) {
    ((GLOBAL f32*)out)[offset] = (f32)gradient;
#if HAS_FLOAT64
  } else if (out_axes.dtype == FLOAT64) {
    ((GLOBAL f64*)out)[offset] = (f64)gradient;
#endif
  } else {
    ((GLOBAL u16*)out)[offset] =
        out_axes.dtype == FLOAT16 ? f16_of_f32((f32)gradient) : bf16_of_f32((f32)gradient);
  }
}

FUNCTION OF_REAL(SampleSlopes) add_slopes(OF_REAL(SampleSlopes) a, OF_REAL(SampleSlopes) b) {
  const OF_REAL(SampleSlopes) sum = {a.value + b.value, a.along_x + b.along_x,
                                     a.along_y + b.along_y};
  return sum;
}

/// The gradients of the locations and the weights. It also lists each plane's samples in `keys`,
/// as cell << 32 | query * points + point.
KERNEL differentiate_samples(INPUT(element, grad), INPUT(element, value), SAMPLING, i64 tiles,
                             OUTPUT(void, location_grads), OUTPUT(void, weight_grads),
                             GLOBAL u64* keys) {
  SHARED PackedCell cells[CELL_SLOT(BLOCK_THREADS)];
  // Each thread's part of the slopes of its row's points. The padding avoids bank conflicts.
  SHARED OF_REAL(SampleSlopes) parts[ROW_THREADS][BLOCK_THREADS + 1];
  const PlaneTile at = plane_tile((u32)tiles, sizes.heads);
  const i32 thread = thread_index();
  const i32 lane = thread % ROW_THREADS;
  const i32 query = at.tile * BLOCK_ROWS + thread / ROW_THREADS;
  const i32 channels = query < sizes.queries ? (i32)SHAPE(value, 3) : 0;
  for (i32 first = 0; first < sizes.points; first += ROW_THREADS) {
    const AttentionSample sample = read_sample(PASS_SAMPLING, at, query, first + lane);
    cells[CELL_SLOT(thread)] = pack_cell(sample);
    SYNC_THREADS();
    const i32 count = min_of(sizes.points - first, ROW_THREADS);
    for (i32 channel = 4 * lane; channel < channels; channel += 4 * ROW_THREADS) {
      GLOBAL const element* plane = value + OFFSET3(value, at.image, 0, at.head) + channel;
      const RealQuad incoming =
          read_quad(grad + OFFSET3(grad, at.image, query, at.head) + channel, 1, 4, true);
      for (i32 point = 0; point < count; point += POINT_UNROLL) {
        PackedCell cell[POINT_UNROLL];
        Quad corners[POINT_UNROLL][4];
        UNROLL for (i32 i = 0; i < POINT_UNROLL; ++i) {
          cell[i] = cells[CELL_SLOT(thread - lane) + point + i];
          UNROLL for (i32 k = 0; k < 4; ++k) {
            corners[i][k] = load_corner(plane, STRIDE(value, 1), cell[i], k);
          }
        }
        UNROLL for (i32 i = 0; i < POINT_UNROLL; ++i) {
          real dots[4];
          UNROLL for (i32 k = 0; k < 4; ++k) {
            real dot = 0;
            UNROLL for (i32 c = 0; c < 4; ++c) {
              dot = fma(incoming.at[c], widen(part_of(corners[i][k], c)), dot);
            }
            dots[k] = has_corner(cell[i], k) ? dot : 0;
          }
          OF_REAL(SampleSlopes) part = sample_slopes(dots, cell[i].down, cell[i].right);
          if (channel >= 4 * ROW_THREADS) part = add_slopes(part, parts[point + i][thread]);
          parts[point + i][thread] = part;
        }
      }
    }
    SYNC_THREADS();
    if (query < sizes.queries && lane < count) {
      OF_REAL(SampleSlopes) slopes = {0, 0, 0};
      UNROLL for (i32 i = 0; i < ROW_THREADS; ++i) {
        if (4 * i < channels) slopes = add_slopes(slopes, parts[lane][thread - lane + i]);
      }
      const bool has_pixels = sample.cell.corners != 0;
      const bool moves = has_pixels && !sizes.is_discrete;
      write_gradient(PASS(location_grads), 2 * sample.position,
                     moves ? sample.weight * (slopes.along_x * (real)sample.level.width) : 0);
      write_gradient(PASS(location_grads), 2 * sample.position + 1,
                     moves ? sample.weight * (slopes.along_y * (real)sample.level.height) : 0);
      write_gradient(PASS(weight_grads), sample.position, slopes.value);
      const i32 cell =
          has_pixels ? cell_index(sample.level, sample.cell.row, sample.cell.column) : sizes.cells;
      const i32 index = query * sizes.points + first + lane;
      keys[at.plane * sizes.queries * sizes.points + index] = (u64)cell << 32 | (u32)index;
    }
  }
}
