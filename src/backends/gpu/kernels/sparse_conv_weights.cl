// Variants: FLOAT32 FLOAT64 FLOAT16 BFLOAT16
// The gradients of the weight and the bias: partial sums, and then their totals in a fixed order.

#include "pair_runs.cl"
#include "sparse_conv.h"

#define CORRELATE_PARAMETERS                                                                 \
  INPUT(element, x), INPUT(element, grad), GLOBAL const i64 *tap_offsets,    \
      i64 taps, GLOBAL const i32 *inputs, GLOBAL const i32 *outputs, i64 length_bits,        \
      GLOBAL real *parts
#define CORRELATE_ARGUMENTS \
  PASS(x), PASS(grad), tap_offsets, taps, inputs, outputs, length_bits, parts

// Each side of a step is one quad a lane. float64 has room for one stage only.
#define STAGES WIDEST_PATCH

/// parts[run] = x' * grad over a run of pairs, as [Cin][Cout]. A group takes a square tile of that.
/// The tile needs only some of the lanes, so teams of that many share out the pairs. Rows are
/// whole quads.
FUNCTION void correlate(CORRELATE_PARAMETERS, SHARED_POINTER RealQuad* stages, i32 lanes_across,
                        i32 patch_quads) {
  const i32 lane = lane_index();
  const i32 side_quads = lanes_across * patch_quads;
  const i32 step_pairs = GROUP_SIZE / side_quads;
  const i32 team_size = lanes_across * lanes_across;
  const i32 teams = GROUP_SIZE / team_size;
  const i32 down = lane % team_size / lanes_across;
  const i32 across = lane % lanes_across;
  const u32 tiles_down = (u32)((SHAPE(x, 1) - 1) / (4 * side_quads) + 1);
  const u32 tiles_across = (u32)((SHAPE(grad, 1) - 1) / (4 * side_quads) + 1);
  const i32 first_column = (u32)group_index() % tiles_across * 4 * side_quads;
  const i32 first_row = (u32)group_index() / tiles_across % tiles_down * 4 * side_quads;
  const i64 part = (u32)group_index() / tiles_across / tiles_down;
  const PairRun run = run_at(tap_offsets, taps, (i32)length_bits, part);
  const i32 size = (i32)(run.end - run.begin);

  // Lanes past the last channel load that one.
  GLOBAL const element* x_channels =
      x + OFFSET1(x, 0) + MIN(first_row + 4 * (lane % side_quads), (SHAPE(x, 1) - 1) & ~3);
  GLOBAL const element* grad_channels =
      grad + OFFSET1(grad, 0) +
      MIN(first_column + 4 * (lane % side_quads), (SHAPE(grad, 1) - 1) & ~3);
  RealQuad sums[8][2] = {{{{0}}}};
  // A pair's rows are looked up two steps before they are multiplied, and loaded one step before.
  i32 input = -1;
  i32 output = -1;
  for (i32 first = 0, stage = 0; first < size + 2 * step_pairs; first += step_pairs) {
    const Quad next_left = load_quad(x_channels + input * STRIDE(x, 0), 1, input >= 0, true);
    const Quad next_right =
        load_quad(grad_channels + output * STRIDE(grad, 0), 1, input >= 0, true);
    const i32 pair = first + lane / side_quads;
    input = pair < size ? inputs[run.begin + pair] : -1;
    output = pair < size ? outputs[run.begin + pair] : -1;
    if (first >= 2 * step_pairs) {
      UNROLL for (i32 i = 0; i < step_pairs / teams; ++i) {
        SHARED_POINTER const RealQuad* left =
            stages + stage + (i * teams + lane / team_size) * side_quads;
        add_outer_product(sums, left + down, lanes_across, patch_quads, left + GROUP_SIZE + across,
                          lanes_across, patch_quads);
      }
    }
    if (STAGES == 1) SYNC_GROUP();
    stage ^= (STAGES - 1) * 2 * GROUP_SIZE;
    stages[stage + lane] = widen_quad(next_left);
    stages[stage + GROUP_SIZE + lane] = widen_quad(next_right);
    SYNC_GROUP();
  }

  UNROLL for (i32 i = 0; i < 4 * patch_quads; ++i) {
    UNROLL for (i32 q = 0; q < patch_quads; ++q) stages[q * GROUP_SIZE + lane] = sums[i][q];
    SYNC_GROUP();
    // One lane an element of this row of every patch.
    for (i32 at = lane; at < 4 * patch_quads * team_size; at += GROUP_SIZE) {
      const i32 member = at / 4 % team_size;
      const i32 q = at / 4 / team_size;
      real total = 0;
      UNROLL for (i32 team = 0; team < teams; ++team) {
        total += stages[q * GROUP_SIZE + team * team_size + member].at[at % 4];
      }
      const i64 y = first_row + 4 * (i / 4 * lanes_across + member / lanes_across) + i % 4;
      const i64 z = first_column + 4 * (q * lanes_across + member % lanes_across) + at % 4;
      if (y < SHAPE(x, 1) && z < SHAPE(grad, 1)) {
        parts[(part * SHAPE(x, 1) + y) * SHAPE(grad, 1) + z] = total;
      }
    }
    SYNC_GROUP();
  }
}

KERNEL correlate_16_columns(CORRELATE_PARAMETERS) {
  SHARED RealQuad stages[STAGES * 2 * GROUP_SIZE];
  correlate(CORRELATE_ARGUMENTS, stages, 4, 1);
}

/// The wider tiles are not for float64.
KERNEL correlate_32_columns(CORRELATE_PARAMETERS) {
  SHARED RealQuad stages[STAGES * 2 * GROUP_SIZE];
  correlate(CORRELATE_ARGUMENTS, stages, 8, 1);
}

KERNEL correlate_64_columns(CORRELATE_PARAMETERS) {
  SHARED RealQuad stages[STAGES * 2 * GROUP_SIZE];
  correlate(CORRELATE_ARGUMENTS, stages, 8, WIDEST_PATCH);
}

#define TERMS_AT_ONCE 16

/// Parts of the sum of the rows, as [parts][Cout].
KERNEL sum_rows(INPUT(element, grad), GLOBAL real* parts) {
  const i64 begin = item_index() / SHAPE(grad, 1) * BIAS_ROWS;
  const i64 end = MIN(begin + BIAS_ROWS, SHAPE(grad, 0));
  const i64 column = item_index() % SHAPE(grad, 1);
  if (begin >= end) return;
  real sum = 0;
  for (i64 row = begin; row < end; row += TERMS_AT_ONCE) {
    UNROLL for (i32 i = 0; i < TERMS_AT_ONCE; ++i) {
      sum += row + i < end ? widen(AT2(grad, row + i, column)) : 0;
    }
  }
  parts[item_index()] = sum;
}

/// Adds up parts [count][inner] into `out` [taps][inner]: each tap's runs, or for one tap all.
KERNEL add_parts(GLOBAL const real* parts, i64 count, i64 inner, GLOBAL const i64* tap_offsets,
                 i64 taps, i64 length_bits, GLOBAL element* out, Walk out_walk) {
  const i64 tap = item_index() / inner;
  if (tap >= taps) return;
  const i64 end = tap + 1 < taps ? first_run(tap_offsets, tap + 1, (i32)length_bits) : count;
  GLOBAL const real* own = parts + (item_index() - tap * inner);
  real sum = 0;
  for (i64 part = tap > 0 ? first_run(tap_offsets, tap, (i32)length_bits) : 0; part < end;
       part += TERMS_AT_ONCE) {
    UNROLL for (i32 i = 0; i < TERMS_AT_ONCE; ++i) {
      sum += part + i < end ? own[(part + i) * inner] : 0;
    }
  }
  out[offset_in(out_walk, item_index())] = narrow(sum);
}
