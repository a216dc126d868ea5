// A site has few of its possible neighbours, so a tile of sites would mostly multiply zeros.
// Instead each tap's pairs are one dense product, and then each site adds up its own.

#include "backends/gpu/sparse/pair_runs.cl"

/// The input channels of one step, of which neighbouring threads load a quad each.
#define DEPTH_QUADS (VARIANT == FLOAT64 ? 2 : 4)
#define DEPTH (4 * DEPTH_QUADS)
/// Where a channel of the staged rows starts. The padding spreads a row's quads over the banks.
#define CHANNEL_START(channel) ((channel)*CONV_PAIRS + (channel) / 4 * 8)

/// One step's operands, in shared memory.
typedef struct {
  RealQuad weights[DEPTH][17];      ///< With a quad of padding, for the banks.
  real rows[CHANNEL_START(DEPTH)];  ///< Transposed, and read as quads.
  i64 row_offsets[CONV_PAIRS];
} Stage;

/// Stages the pairs' channels from `first` on, and zeros past the last.
FUNCTION void stage_rows(SHARED_POINTER Stage* stage, INPUT(element, x), i32 first) {
  const i32 channel = thread_index() % DEPTH_QUADS * 4;
  const i32 pair = thread_index() / DEPTH_QUADS;
  const i32 pair_step = BLOCK_THREADS / DEPTH_QUADS;
  Quad quads[DEPTH_QUADS];
  UNROLL for (i32 i = 0; i < DEPTH_QUADS; ++i) {
    quads[i] = load_quad(x + stage->row_offsets[pair + i * pair_step] + first + channel, 1,
                         (i32)SHAPE(x, 1) - first - channel, true);
  }
  UNROLL for (i32 i = 0; i < DEPTH; ++i) {
    stage->rows[CHANNEL_START(channel) + i % 4 * CONV_PAIRS + pair + i / 4 * pair_step] =
        widen(part_of(quads[i / 4], i % 4));
  }
}

// A tile has 16 << SPECIALIZATION columns. Wider ones would run out of registers in float64.
// Variants: Float32<0,1,2> Float64 Float16<0,1,2> BFloat16<0,1,2>

/// products[pair - first_pair] = x[sources[pair]] * weight[tap]. A block takes a run of pairs and a
/// tile of columns. There are no registers left to prefetch with, so its loads overlap the products
/// of other blocks. Rows of `x` are whole quads, and `weight` may have any strides.
KERNEL multiply_pairs(INPUT(element, x), INPUT(element, weight), GLOBAL const i64* tap_offsets,
                      GLOBAL const i32* sources, i64 first_pair, i64 end_pair,
                      GLOBAL RealQuad* products) {
  SHARED Stage stage;
  const i32 threads_across = SPECIALIZATION == 0 ? 4 : 8;
  const i32 quads_across = SPECIALIZATION == 2 ? 2 : 1;
  const i32 thread = thread_index();
  const i32 tile_quads = threads_across * quads_across;
  const i32 threads_down = BLOCK_THREADS / threads_across;
  const i32 quads_down = CONV_PAIRS / 4 / threads_down;
  const i32 down = place_down(thread, threads_across);
  const i32 across = place_across(thread, threads_across);
  const i32 row_quads = (i32)((SHAPE(weight, 2) + 3) / 4);
  const u32 tiles = (row_quads + tile_quads - 1) / tile_quads;
  const i32 first_quad = (u32)block_index() % tiles * tile_quads;
  const PairRun run = run_at(tap_offsets, (i32)SHAPE(weight, 0), CONV_PAIRS,
                             (u32)block_index() / tiles + (u32)first_pair / CONV_PAIRS);
  const i32 size = run.begin < first_pair ? 0 : min_of(run.end, (i32)end_pair) - run.begin;
  if (size <= 0) return;
  stage.row_offsets[thread] = OFFSET1(x, sources[run.begin + min_of(thread, size - 1)]);

  // A warp loads 8 rows by 4 columns of the weights, which suits either order in memory.
  const i32 weight_row = thread % 8 + thread / 128 * 8;
  const i32 weight_column = thread / 8 % 16;
  RealQuad sums[8][2] = {{{{0}}}};
  for (i32 first = 0; first < (i32)SHAPE(x, 1); first += DEPTH) {
    element weights[4];
    UNROLL for (i32 i = 0; i < tile_quads / 4; ++i) {
      const i32 column = 4 * first_quad + weight_column + 16 * i;
      const bool exists = first + weight_row < (i32)SHAPE(x, 1) && column < (i32)SHAPE(weight, 2);
      weights[i] = exists ? weight[OFFSET3(weight, run.tap, first + weight_row, column)] : 0;
    }
    SYNC_THREADS();
    stage_rows(&stage, PASS(x), first);
    UNROLL for (i32 i = 0; i < tile_quads / 4; ++i) {
      if (weight_row >= DEPTH) continue;
      stage.weights[weight_row][weight_column / 4 + 4 * i].at[weight_column % 4] =
          widen(weights[i]);
    }
    SYNC_THREADS();
    UNROLL for (i32 i = 0; i < DEPTH; ++i) {
      SHARED_POINTER const real* rows = &stage.rows[CHANNEL_START(i) + 4 * down];
      add_outer_product(sums, (SHARED_POINTER const RealQuad*)rows, threads_down, quads_down,
                        &stage.weights[i][across], threads_across, quads_across);
    }
  }
  GLOBAL RealQuad* tile = products + (run.begin - first_pair) * row_quads + first_quad;
  UNROLL for (i32 i = 0; i < 4 * quads_down; ++i) {
    const i32 pair = 4 * (i / 4 * threads_down + down) + i % 4;
    UNROLL for (i32 q = 0; q < quads_across; ++q) {
      const i32 quad = q * threads_across + across;
      if (pair < size && first_quad + quad < row_quads)
        tile[(i64)pair * row_quads + quad] = sums[i][q];
    }
  }
}

// Variants: Float32 Float64 Float16 BFloat16

/// The products that are loaded together, so that their latencies overlap. It divides the taps of
/// the usual 3x3 and 3x3x3 windows.
#define TAP_UNROLL 9

/// One thread per quad of `out`. `pairs` is [taps][rows]: a row's pair, or -1. If the products come
/// in several batches, `carried` holds the sums in between. A batch may be past the last pair.
KERNEL add_products(GLOBAL const RealQuad* products, i64 first_pair, i64 end_pair,
                    GLOBAL const i64* tap_offsets, GLOBAL const i32* pairs, i64 taps,
                    GLOBAL RealQuad* carried, INPUT(element, bias), INPUT(element, scale),
                    INPUT(element, shift), INPUT(element, residual), Flag relu,
                    OUTPUT(element, out), Flag out_is_vectorized) {
  const i64 row_quads = (SHAPE(out, 1) + 3) / 4;
  const i64 row = global_thread_index() / row_quads;
  const i64 quad = global_thread_index() - row * row_quads;
  if (row >= SHAPE(out, 0) || (first_pair > 0 && first_pair >= tap_offsets[taps])) return;
  const RealQuad zeros = {{0, 0, 0, 0}};
  RealQuad sum = zeros;
  if (first_pair > 0) sum = carried[global_thread_index()];
  for (i32 first = 0; first < taps; first += TAP_UNROLL) {
    u32 positions[TAP_UNROLL];
    UNROLL for (i32 i = 0; i < TAP_UNROLL; ++i) {
      positions[i] =
          (u32)(first + i < taps ? pairs[(first + i) * SHAPE(out, 0) + row] : -1) - (u32)first_pair;
    }
    RealQuad terms[TAP_UNROLL];
    UNROLL for (i32 i = 0; i < TAP_UNROLL; ++i) {
      terms[i] = zeros;
      if (positions[i] < (u32)(end_pair - first_pair)) {
        terms[i] = products[positions[i] * row_quads + quad];
      }
    }
    UNROLL for (i32 i = 0; i < 4 * TAP_UNROLL; ++i) sum.at[i % 4] += terms[i / 4].at[i % 4];
  }
  if (end_pair < tap_offsets[taps]) {
    carried[global_thread_index()] = sum;
    return;
  }
  UNROLL for (i32 i = 0; i < 4; ++i) {
    const i64 column = 4 * quad + i;
    if (column < SHAPE(bias, 0)) sum.at[i] += widen(bias[OFFSET1(bias, column)]);
    if (column < SHAPE(scale, 0)) sum.at[i] *= widen(scale[OFFSET1(scale, column)]);
    if (column < SHAPE(shift, 0)) sum.at[i] += widen(shift[OFFSET1(shift, column)]);
    if (row < SHAPE(residual, 0) && column < SHAPE(out, 1)) {
      sum.at[i] += widen(residual[OFFSET2(residual, row, column)]);
    }
    if (relu && sum.at[i] < 0) sum.at[i] = 0;
  }
  write_quad(sum, out + OFFSET2(out, row, 4 * quad), STRIDE(out, 1), SHAPE(out, 1) - 4 * quad,
             out_is_vectorized);
}
