// A site has few of its possible neighbours, so a tile of sites would mostly multiply zeros.
// Instead each tap's pairs are one dense product, and then each site adds up its own.

#include "backends/gpu/sparse/pair_runs.cl"

/// The input channels of one step: as many as can be prefetched without spilling registers.
#define DEPTH_QUADS (sizeof(element) == 4 ? 2 : 1)
#define DEPTH (4 * DEPTH_QUADS)

/// A block's shared memory, double-buffered.
typedef struct {
  RealQuad weights[2][DEPTH * 16];
  real rows[2][DEPTH][CONV_PAIRS];  ///< Read as quads.
  // Where the products go. Registers are too scarce to hold that meanwhile.
  i64 first_product;
  i32 size;
  i32 quads;
} Stages;

// A tile has 16 << SPECIALIZATION columns. Wider ones would run out of registers in float64.
// Variants: Float32<0,1,2> Float64 Float16<0,1,2> BFloat16<0,1,2>

/// products[pair - first_pair] = x[sources[pair]] * weight[tap]. A block takes a run of pairs and a
/// tile of columns. It loads the next step while it multiplies this one. Rows are whole quads.
KERNEL multiply_pairs(INPUT(element, x), INPUT(element, weight), GLOBAL const i64* tap_offsets,
                      GLOBAL const i32* sources, i64 first_pair, i64 end_pair,
                      GLOBAL RealQuad* products) {
  SHARED Stages shared;
  const i32 threads_across = SPECIALIZATION == 0 ? 4 : 8;
  const i32 quads_across = SPECIALIZATION == 2 ? 2 : 1;
  const i32 thread = thread_index();
  const i32 tile_quads = threads_across * quads_across;
  const i32 threads_down = BLOCK_THREADS / threads_across;
  const i32 quads_down = CONV_PAIRS / 4 / threads_down;
  const i32 row_quads = (i32)((SHAPE(weight, 2) + 3) / 4);
  const u32 tiles = (row_quads + tile_quads - 1) / tile_quads;
  const i32 first_quad = (u32)block_index() % tiles * tile_quads;
  const PairRun run = run_at(tap_offsets, SHAPE(weight, 0), CONV_PAIR_BITS,
                             (u32)block_index() / tiles + first_pair / CONV_PAIRS);
  const i32 size =
      run.begin < first_pair ? 0 : (i32)max_of(min_of(run.end, end_pair) - run.begin, 0);
  if (thread == 0) {
    shared.size = size;
    shared.quads = row_quads - first_quad;
    shared.first_product = (run.begin - first_pair) * row_quads + first_quad;
  }

  // A thread loads a pair's channels, and a quad of the weights. Those past the tile load its last.
  GLOBAL const element* row =
      x + OFFSET1(x, size > 0 ? sources[run.begin + min_of(thread, size - 1)] : 0);
  const i32 weight_row = thread / tile_quads;
  GLOBAL const element* weights = weight + OFFSET2(weight, run.tap, weight_row) +
                                  4 * min_of(first_quad + thread % tile_quads, row_quads - 1);
  RealQuad sums[8][2] = {{{{0}}}};
  const i32 depth = size > 0 ? (i32)SHAPE(x, 1) : 0;
  for (i32 left = depth, stage = 0; left > -DEPTH; left -= DEPTH, stage ^= 1) {
    Quad next[DEPTH_QUADS];
    UNROLL for (i32 q = 0; q < DEPTH_QUADS; ++q) {
      next[q] = load_quad(row + 4 * q, 1, left - 4 * q, true);
    }
    const Quad next_weights = load_quad(weights, 1, weight_row < min_of(left, DEPTH), true);
    row += DEPTH;
    weights += DEPTH * STRIDE(weight, 1);
    if (left < depth) {
      UNROLL for (i32 i = 0; i < DEPTH; ++i) {
        SHARED_POINTER const real* rows = &shared.rows[stage ^ 1][i][thread / threads_across * 4];
        add_outer_product(sums, (SHARED_POINTER const RealQuad*)rows, threads_down, quads_down,
                          &shared.weights[stage ^ 1][i * tile_quads + thread % threads_across],
                          threads_across, quads_across);
      }
    }
    UNROLL for (i32 i = 0; i < DEPTH; ++i) {
      shared.rows[stage][i][thread] = widen(part_of(next[i / 4], i % 4));
    }
    if (weight_row < DEPTH) shared.weights[stage][thread] = widen_quad(next_weights);
    SYNC_THREADS();
  }
  UNROLL for (i32 i = 0; i < 4 * quads_down; ++i) {
    const i32 pair = 4 * (i / 4 * threads_down + thread / threads_across) + i % 4;
    UNROLL for (i32 q = 0; q < quads_across; ++q) {
      const i32 quad = q * threads_across + thread % threads_across;
      if (pair < shared.size && quad < shared.quads) {
        products[shared.first_product + (i64)pair * row_quads + quad] = sums[i][q];
      }
    }
  }
}

// Variants: Float32 Float64 Float16 BFloat16

/// The products that are loaded together, so that their latencies overlap. It divides the taps of
/// the usual 3x3 and 3x3x3 windows.
#define TAP_UNROLL 9

/// One thread per quad of `out`. `pairs` is [taps][rows]: a row's pair, or -1. If the products come
/// in several batches, `carried` holds the sums in between.
KERNEL add_products(GLOBAL const RealQuad* products, i64 first_pair, i64 end_pair, Flag is_last,
                    GLOBAL const i32* pairs, i64 taps, GLOBAL RealQuad* carried,
                    INPUT(element, bias), OUTPUT(element, out), Flag out_is_vectorized) {
  const i64 row_quads = (SHAPE(out, 1) + 3) / 4;
  const i64 row = global_thread_index() / row_quads;
  const i64 quad = global_thread_index() - row * row_quads;
  if (row >= SHAPE(out, 0)) return;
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
  if (!is_last) {
    carried[global_thread_index()] = sum;
    return;
  }
  const RealQuad shift =
      read_quad(bias + OFFSET1(bias, 4 * quad), STRIDE(bias, 0), SHAPE(bias, 0) - 4 * quad, false);
  UNROLL for (i32 i = 0; i < 4; ++i) sum.at[i] += shift.at[i];
  write_quad(sum, out + OFFSET2(out, row, 4 * quad), STRIDE(out, 1), SHAPE(out, 1) - 4 * quad,
             out_is_vectorized);
}
