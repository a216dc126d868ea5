// Variants: Float32 Float64 Float16 BFloat16
// One thread per quad of `out`. `table` is [taps][rows of out]: a row's pair, or -1. `sources` has
// the row that a pair reads.

/// The taps that are looked up together, so that their latencies overlap. It divides the taps of
/// the usual 3x3 and 3x3x3 windows.
#define LINK_UNROLL 9
#define QUAD_OF(name, row) \
  read_quad(name + OFFSET2(name, row, channel), STRIDE(name, 1), channels, is_vectorized)

/// A bit for each of the next taps in which a row has a pair.
FUNCTION u32 linked_taps(GLOBAL const i32* table, i64 first, i64 taps, i64 rows, i64 row) {
  u32 linked = 0;
  UNROLL for (i32 i = 0; i < LINK_UNROLL; ++i) {
    linked |= (u32)(first + i < taps && table[(first + i) * rows + row] >= 0) << i;
  }
  return linked;
}

/// The maximum of a window's rows, or their mean.
KERNEL pool_rows(INPUT(element, x), GLOBAL const i32* table, GLOBAL const i32* sources, i64 taps,
                 Flag is_max, OUTPUT(element, out), Flag is_vectorized) {
  const i64 row = global_thread_index() / ((SHAPE(out, 1) + 3) / 4);
  const i64 channel = 4 * (global_thread_index() - row * ((SHAPE(out, 1) + 3) / 4));
  const i64 channels = SHAPE(out, 1) - channel;
  if (row >= SHAPE(out, 0)) return;
  RealQuad pooled = {{0, 0, 0, 0}};
  i32 count = 0;
  for (i64 first = 0; first < taps; first += LINK_UNROLL) {
    for (u32 left = linked_taps(table, first, taps, SHAPE(out, 0), row); left; left &= left - 1) {
      const i32 input = sources[table[(first + lowest_bit(left)) * SHAPE(out, 0) + row]];
      const RealQuad values = QUAD_OF(x, input);
      UNROLL for (i32 i = 0; i < 4; ++i) {
        const real value = values.at[i];
        const bool is_larger = count == 0 || value > pooled.at[i] || value != value;
        pooled.at[i] = !is_max ? pooled.at[i] + value : is_larger ? value : pooled.at[i];
      }
      ++count;
    }
  }
  if (!is_max && count > 0) {
    UNROLL for (i32 i = 0; i < 4; ++i) pooled.at[i] = divide(pooled.at[i], (real)count);
  }
  write_quad(pooled, out + OFFSET2(out, row, channel), STRIDE(out, 1), channels, is_vectorized);
}

/// `counts` is the number of each output's inputs.
KERNEL unpool_means(INPUT(element, grad), GLOBAL const i32* counts, GLOBAL const i32* table,
                    GLOBAL const i32* sources, i64 taps, OUTPUT(element, out), Flag is_vectorized) {
  const i64 row = global_thread_index() / ((SHAPE(out, 1) + 3) / 4);
  const i64 channel = 4 * (global_thread_index() - row * ((SHAPE(out, 1) + 3) / 4));
  const i64 channels = SHAPE(out, 1) - channel;
  if (row >= SHAPE(out, 0)) return;
  RealQuad sum = {{0, 0, 0, 0}};
  for (i64 first = 0; first < taps; first += LINK_UNROLL) {
    for (u32 left = linked_taps(table, first, taps, SHAPE(out, 0), row); left; left &= left - 1) {
      const i32 output = sources[table[(first + lowest_bit(left)) * SHAPE(out, 0) + row]];
      const RealQuad terms = QUAD_OF(grad, output);
      UNROLL for (i32 i = 0; i < 4; ++i) sum.at[i] += divide(terms.at[i], (real)counts[output]);
    }
  }
  write_quad(sum, out + OFFSET2(out, row, channel), STRIDE(out, 1), channels, is_vectorized);
}

/// A bit for each of the four values that equals its maximum.
FUNCTION u32 maxima_among(RealQuad values, RealQuad maxima) {
  u32 found = 0;
  UNROLL for (i32 i = 0; i < 4; ++i) {
    const real value = values.at[i];
    found |= (u32)(value == maxima.at[i] || (value != value && maxima.at[i] != maxima.at[i])) << i;
  }
  return found;
}

/// `output_table` and `input_rows` are the forward list's. They are read only if the first of tied
/// inputs gets the whole gradient.
KERNEL unpool_maxima(INPUT(element, grad), INPUT(element, x), INPUT(element, y),
                     GLOBAL const i32* table, GLOBAL const i32* sources, i64 taps,
                     Flag first_takes_all, GLOBAL const i32* output_table,
                     GLOBAL const i32* input_rows, OUTPUT(element, out), Flag is_vectorized) {
  const i64 row = global_thread_index() / ((SHAPE(out, 1) + 3) / 4);
  const i64 channel = 4 * (global_thread_index() - row * ((SHAPE(out, 1) + 3) / 4));
  const i64 channels = SHAPE(out, 1) - channel;
  if (row >= SHAPE(out, 0)) return;
  const RealQuad own = QUAD_OF(x, row);
  RealQuad sum = {{0, 0, 0, 0}};
  for (i64 first = 0; first < taps; first += LINK_UNROLL) {
    for (u32 left = linked_taps(table, first, taps, SHAPE(out, 0), row); left; left &= left - 1) {
      const i64 tap = first + lowest_bit(left);
      const i32 output = sources[table[tap * SHAPE(out, 0) + row]];
      const RealQuad maxima = QUAD_OF(y, output);
      const RealQuad terms = QUAD_OF(grad, output);
      u32 wins = maxima_among(own, maxima);
      for (i64 earlier = 0; first_takes_all && wins != 0 && earlier < tap; ++earlier) {
        const i32 other = output_table[earlier * SHAPE(y, 0) + output];
        if (other >= 0) wins &= ~maxima_among(QUAD_OF(x, input_rows[other]), maxima);
      }
      UNROLL for (i32 i = 0; i < 4; ++i) sum.at[i] += wins >> i & 1 ? terms.at[i] : 0;
    }
  }
  write_quad(sum, out + OFFSET2(out, row, channel), STRIDE(out, 1), channels, is_vectorized);
}

// Variants: Float32

/// One thread per row of the table.
KERNEL count_pairs(GLOBAL const i32* table, i64 taps, i64 rows, GLOBAL i32* counts) {
  const i64 row = global_thread_index();
  if (row >= rows) return;
  i32 count = 0;
  for (i64 first = 0; first < taps; first += LINK_UNROLL) {
    count += count_bits(linked_taps(table, first, taps, rows, row));
  }
  counts[row] = count;
}
