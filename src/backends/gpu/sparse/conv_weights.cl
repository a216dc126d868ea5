// The gradients of the weight and the bias: partial sums, and then their totals in a fixed order.

#include "backends/gpu/sparse/pair_runs.cl"

/// A step stages one quad of each operand per thread. Two stages of float64 would take all 32 KiB
/// of shared memory, so it has one.
#define STAGES (sizeof(real) == 4 ? 2 : 1)

/// The length that cuts the pairs into at most `runs`, not counting the cuts between taps.
FUNCTION u32 run_length(GLOBAL const i64* tap_offsets, i64 taps, i64 runs) {
  return max_of(((u32)tap_offsets[taps] / (u32)runs | 63) + 1, (u32)CONV_PAIRS);
}

// A tile has 16 << SPECIALIZATION rows and columns.
// Variants: Float32<0,1,2> Float64 Float16<0,1,2> BFloat16<0,1,2>

/// parts[run] = x' * grad over a run of pairs, as [Cin][Cout]. A block takes a square tile of that.
/// The tile needs only some of the threads, so slices of that many split the pairs among them. Rows
/// are whole quads.
KERNEL correlate_pairs(INPUT(element, x), INPUT(element, grad), GLOBAL const i64* tap_offsets,
                       i64 taps, GLOBAL const i32* inputs, GLOBAL const i32* outputs, i64 runs,
                       GLOBAL real* parts) {
  SHARED RealQuad stages[STAGES * 2 * BLOCK_THREADS];
  const i32 threads_across = SPECIALIZATION == 0 ? 4 : 8;
  const i32 patch_quads = SPECIALIZATION == 2 ? 2 : 1;
  const i32 thread = thread_index();
  const i32 side_quads = threads_across * patch_quads;
  const i32 step_pairs = BLOCK_THREADS / side_quads;
  const i32 slice_threads = threads_across * threads_across;
  const i32 slices = BLOCK_THREADS / slice_threads;
  const i32 down = place_down(thread % slice_threads, threads_across);
  const i32 across = place_across(thread, threads_across);
  const u32 tiles_down = (u32)((SHAPE(x, 1) - 1) / (4 * side_quads) + 1);
  const u32 tiles_across = (u32)((SHAPE(grad, 1) - 1) / (4 * side_quads) + 1);
  const i32 first_column = (u32)block_index() % tiles_across * 4 * side_quads;
  const i32 first_row = (u32)block_index() / tiles_across % tiles_down * 4 * side_quads;
  const u32 part = (u32)block_index() / tiles_across / tiles_down;
  const PairRun run = run_at(tap_offsets, (i32)taps, run_length(tap_offsets, taps, runs), part);
  const i32 size = run.end - run.begin;

  // Threads past the last channel load that one.
  GLOBAL const element* x_channels =
      x + OFFSET1(x, 0) + min_of(first_row + 4 * (thread % side_quads), (SHAPE(x, 1) - 1) & ~3);
  GLOBAL const element* grad_channels =
      grad + OFFSET1(grad, 0) +
      min_of(first_column + 4 * (thread % side_quads), (SHAPE(grad, 1) - 1) & ~3);
  RealQuad sums[8][2] = {{{{0}}}};
  // A pair's rows are looked up two steps before they are multiplied, and loaded one step before.
  i32 input = -1;
  i32 output = -1;
  for (i32 first = 0, stage = 0; first < size + 2 * step_pairs; first += step_pairs) {
    const Quad next_left = load_quad(x_channels + input * STRIDE(x, 0), 1, input >= 0, true);
    const Quad next_right =
        load_quad(grad_channels + output * STRIDE(grad, 0), 1, input >= 0, true);
    const i32 pair = first + thread / side_quads;
    input = pair < size ? inputs[run.begin + pair] : -1;
    output = pair < size ? outputs[run.begin + pair] : -1;
    if (first >= 2 * step_pairs) {
      UNROLL for (i32 i = 0; i < step_pairs / slices; ++i) {
        SHARED_POINTER const RealQuad* left =
            stages + stage + (i * slices + thread / slice_threads) * side_quads;
        add_outer_product(sums, left + down, threads_across, patch_quads,
                          left + BLOCK_THREADS + across, threads_across, patch_quads);
      }
    }
    if (STAGES == 1) SYNC_THREADS();
    stage ^= (STAGES - 1) * 2 * BLOCK_THREADS;
    stages[stage + thread] = widen_quad(next_left);
    stages[stage + BLOCK_THREADS + thread] = widen_quad(next_right);
    SYNC_THREADS();
  }

  UNROLL for (i32 i = 0; i < 4 * patch_quads; ++i) {
    UNROLL for (i32 q = 0; q < patch_quads; ++q) stages[q * BLOCK_THREADS + thread] = sums[i][q];
    SYNC_THREADS();
    // One thread per element of this row of every patch.
    for (i32 at = thread; at < 4 * patch_quads * slice_threads; at += BLOCK_THREADS) {
      const i32 member = at / 4 % slice_threads;
      const i32 q = at / 4 / slice_threads;
      real total = 0;
      UNROLL for (i32 slice = 0; slice < slices; ++slice) {
        total += stages[q * BLOCK_THREADS + slice * slice_threads + member].at[at % 4];
      }
      const i64 y =
          first_row + 4 * (i / 4 * threads_across + place_down(member, threads_across)) + i % 4;
      const i64 z =
          first_column + 4 * (q * threads_across + place_across(member, threads_across)) + at % 4;
      if (y < SHAPE(x, 1) && z < SHAPE(grad, 1)) {
        parts[(part * SHAPE(x, 1) + y) * SHAPE(grad, 1) + z] = total;
      }
    }
    SYNC_THREADS();
  }
}

// Variants: Float32 Float64 Float16 BFloat16

/// The terms that are loaded together, so that their latencies overlap. A rough estimate.
#define TERM_UNROLL 16
/// The rows and columns that one block adds up for the gradient of the bias. A rough estimate:
/// fewer rows give this kernel more blocks, and add_parts more terms. The bits depend on them.
#define BIAS_ROWS 1024
#define BIAS_COLUMNS 16

/// Parts of the sum of the rows, as [parts][Cout].
KERNEL sum_rows(INPUT(element, grad), GLOBAL real* parts) {
  SHARED real sums[BLOCK_THREADS];
  const i32 threads_down = BLOCK_THREADS / BIAS_COLUMNS;
  const i64 tiles = (SHAPE(grad, 1) - 1) / BIAS_COLUMNS + 1;
  const i64 part = block_index() / tiles;
  const i64 column = block_index() % tiles * BIAS_COLUMNS + thread_index() % BIAS_COLUMNS;
  const i64 end = column < SHAPE(grad, 1) ? min_of((part + 1) * BIAS_ROWS, SHAPE(grad, 0)) : 0;
  real sum = 0;
  for (i64 first = part * BIAS_ROWS + thread_index() / BIAS_COLUMNS; first < end;
       first += TERM_UNROLL * threads_down) {
    UNROLL for (i32 i = 0; i < TERM_UNROLL; ++i) {
      const i64 row = first + i * threads_down;
      sum += row < end ? widen(AT2(grad, row, column)) : 0;
    }
  }
  sums[thread_index()] = sum;
  SYNC_THREADS();
  if (thread_index() >= BIAS_COLUMNS || end == 0) return;
  UNROLL for (i32 i = 1; i < threads_down; ++i) sum += sums[i * BIAS_COLUMNS + thread_index()];
  parts[part * SHAPE(grad, 1) + column] = sum;
}

/// Adds up parts [count][inner] into `out` [taps][inner]: each tap's runs, or for one tap all.
KERNEL add_parts(GLOBAL const real* parts, i64 count, i64 inner, GLOBAL const i64* tap_offsets,
                 i64 taps, i64 runs, FLAT_OUTPUT(element, out)) {
  const i64 tap = global_thread_index() / inner;
  if (tap >= taps) return;
  const u32 length = taps > 1 ? run_length(tap_offsets, taps, runs) : 1;
  const i64 end = tap + 1 < taps ? first_run(tap_offsets, (i32)tap + 1, length) : count;
  GLOBAL const real* own = parts + (global_thread_index() - tap * inner);
  real sum = 0;
  for (i64 part = first_run(tap_offsets, (i32)tap, length); part < end; part += TERM_UNROLL) {
    UNROLL for (i32 i = 0; i < TERM_UNROLL; ++i) {
      sum += part + i < end ? own[(part + i) * inner] : 0;
    }
  }
  out[offset_in(out_axes, global_thread_index())] = narrow(sum);
}
