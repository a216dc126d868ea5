// Variants: FLOAT32 FLOAT64 FLOAT16 BFLOAT16
// One item four channels of a row of `out`. `links` is [taps][rows of out]: the row to read, or -1.

#define TAPS_AT_ONCE 9
#define QUAD_OF(name, row) \
  read_quad(name + OFFSET2(name, row, channel), STRIDE(name, 1), channels, are_packed)

/// A bit for each of the next taps in which a row has a link. Their loads go out together.
FUNCTION u32 linked_taps(GLOBAL const i32* links, i64 first, i64 taps, i64 rows, i64 row) {
  u32 linked = 0;
  UNROLL for (i32 i = 0; i < TAPS_AT_ONCE; ++i) {
    linked |= (u32)(first + i < taps && links[(first + i) * rows + row] >= 0) << i;
  }
  return linked;
}

KERNEL pool_maxima(INPUT(element, x), GLOBAL const i32* links, i64 taps, OUTPUT(element, out),
                   i64 are_packed) {
  const i64 row = item_index() / ((SHAPE(out, 1) + 3) / 4);
  const i64 channel = 4 * (item_index() - row * ((SHAPE(out, 1) + 3) / 4));
  const i64 channels = SHAPE(out, 1) - channel;
  if (row >= SHAPE(out, 0)) return;
  RealQuad most = {{0, 0, 0, 0}};
  bool is_first = true;
  for (i64 first = 0; first < taps; first += TAPS_AT_ONCE) {
    for (u32 left = linked_taps(links, first, taps, SHAPE(out, 0), row); left; left &= left - 1) {
      const RealQuad values = QUAD_OF(x, links[(first + lowest_bit(left)) * SHAPE(out, 0) + row]);
      UNROLL for (i32 i = 0; i < 4; ++i) {
        const real value = values.at[i];
        if (is_first || value > most.at[i] || value != value) most.at[i] = value;
      }
      is_first = false;
    }
  }
  write_quad(most, out + OFFSET2(out, row, channel), STRIDE(out, 1), channels, are_packed);
}

/// A bit for each of the four values that equals its maximum.
FUNCTION u32 maxima_among(RealQuad values, RealQuad most) {
  u32 found = 0;
  UNROLL for (i32 i = 0; i < 4; ++i) {
    const real value = values.at[i];
    found |= (u32)(value == most.at[i] || (value != value && most.at[i] != most.at[i])) << i;
  }
  return found;
}

/// `rivals`, the links of the outputs, is read only if the first of tied inputs takes all.
KERNEL unpool_maxima(INPUT(element, grad), INPUT(element, x), INPUT(element, y),
                     GLOBAL const i32* links, i64 taps, i64 first_takes_all,
                     GLOBAL const i32* rivals, OUTPUT(element, out), i64 are_packed) {
  const i64 row = item_index() / ((SHAPE(out, 1) + 3) / 4);
  const i64 channel = 4 * (item_index() - row * ((SHAPE(out, 1) + 3) / 4));
  const i64 channels = SHAPE(out, 1) - channel;
  if (row >= SHAPE(out, 0)) return;
  const RealQuad own = QUAD_OF(x, row);
  RealQuad sum = {{0, 0, 0, 0}};
  for (i64 first = 0; first < taps; first += TAPS_AT_ONCE) {
    for (u32 left = linked_taps(links, first, taps, SHAPE(out, 0), row); left; left &= left - 1) {
      const i64 tap = first + lowest_bit(left);
      const i32 output = links[tap * SHAPE(out, 0) + row];
      const RealQuad most = QUAD_OF(y, output);
      const RealQuad terms = QUAD_OF(grad, output);
      u32 wins = maxima_among(own, most);
      for (i64 earlier = 0; first_takes_all && wins != 0 && earlier < tap; ++earlier) {
        const i32 rival = rivals[earlier * SHAPE(y, 0) + output];
        if (rival >= 0) wins &= ~maxima_among(QUAD_OF(x, rival), most);
      }
      UNROLL for (i32 i = 0; i < 4; ++i) sum.at[i] += wins >> i & 1 ? terms.at[i] : 0;
    }
  }
  write_quad(sum, out + OFFSET2(out, row, channel), STRIDE(out, 1), channels, are_packed);
}
