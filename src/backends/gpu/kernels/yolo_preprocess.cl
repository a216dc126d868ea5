// Variants: FLOAT32 FLOAT64 FLOAT16 BFLOAT16
// The fixed-point resizing of shared/detection/resampling.h, to the bit.

#define WEIGHT_BITS 11

FUNCTION i32 fixed_point(f32 weight) {
  return (i32)(weight * (1 << WEIGHT_BITS) + (weight < 0 ? -0.5F : 0.5F));
}

/// The four pixels around a resized pixel's centre along one axis. Bilinear uses the middle two.
FUNCTION void find_taps(bool is_bicubic, i64 index, i64 length, i64 resized, i64 stride,
                        i64* offsets, i32* weights) {
  const i64 numerator = (2 * index + 1) * length - resized;
  const i64 before = numerator < 0 ? -1 : numerator / (2 * resized);
  const f32 t = divide_f32((f32)(numerator - before * 2 * resized), (f32)(2 * resized));
  const f32 u = 1 - t;
  weights[0] = is_bicubic ? fixed_point(-0.75F * t * u * u) : 0;
  weights[2] = fixed_point(is_bicubic ? (1.25F * u - 2.25F) * u * u + 1 : t);
  weights[3] = is_bicubic ? fixed_point(-0.75F * u * t * t) : 0;
  weights[1] = (1 << WEIGHT_BITS) - weights[0] - weights[2] - weights[3];
  UNROLL for (i32 i = 0; i < 4; ++i) offsets[i] = CLAMP(before - 1 + i, 0, length - 1) * stride;
}

/// One item a pixel of out[n], whose channel c gets levels[c][its grey level].
KERNEL letterbox_image(INPUT(u8, pixels), i64 height, i64 width, i64 top, i64 left, i64 is_bicubic,
                       i64 pad_value, GLOBAL const f32* levels, i64 n, OUTPUT(element, out)) {
  const i64 y = item_index() / SHAPE(out, 3);
  const i64 x = item_index() - y * SHAPE(out, 3);
  if (y >= SHAPE(out, 2)) return;
  const bool is_padding = y < top || y >= top + height || x < left || x >= left + width;
  i32 sums[3] = {0, 0, 0};
  if (!is_padding) {
    i64 rows[4];
    i64 columns[4];
    i32 down[4];
    i32 across[4];
    find_taps(is_bicubic != 0, y - top, SHAPE(pixels, 0), height, STRIDE(pixels, 0), rows, down);
    find_taps(is_bicubic != 0, x - left, SHAPE(pixels, 1), width, STRIDE(pixels, 1), columns,
              across);
    UNROLL for (i32 i = 0; i < 4; ++i) {
      UNROLL for (i32 j = 0; j < 4; ++j) {
        if (down[i] * across[j] == 0) continue;
        GLOBAL const u8* pixel = pixels + pixels_axes.first + rows[i] + columns[j];
        UNROLL for (i32 c = 0; c < 3; ++c) {
          sums[c] += down[i] * across[j] * pixel[c * STRIDE(pixels, 2)];
        }
      }
    }
  }
  UNROLL for (i32 c = 0; c < 3; ++c) {
    const i32 level = (sums[c] + (1 << (2 * WEIGHT_BITS - 1))) >> (2 * WEIGHT_BITS);
    const i64 shown = is_padding ? pad_value : CLAMP(level, 0, 255);
    AT4(out, n, c, y, x) = narrow(levels[256 * c + shown]);
  }
}
