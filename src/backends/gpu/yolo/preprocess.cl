// Variants: Float32 Float64 Float16 BFloat16

/// One thread per pixel of out[n], whose channel c gets levels[c][its grey level].
KERNEL letterbox_image(INPUT(u8, pixels), i64 height, i64 width, i64 top, i64 left, Flag is_bicubic,
                       i64 pad_value, GLOBAL const f32* levels, i64 n, OUTPUT(element, out)) {
  const i64 y = global_thread_index() / SHAPE(out, 3);
  const i64 x = global_thread_index() - y * SHAPE(out, 3);
  if (y >= SHAPE(out, 2)) return;
  const bool is_padding = y < top || y >= top + height || x < left || x >= left + width;
  i32 sums[3] = {0, 0, 0};
  if (!is_padding) {
    const struct Taps down = taps_of(is_bicubic, y - top, SHAPE(pixels, 0), height);
    const struct Taps across = taps_of(is_bicubic, x - left, SHAPE(pixels, 1), width);
    UNROLL for (i32 i = 0; i < kMaxTaps; ++i) {
      UNROLL for (i32 j = 0; j < kMaxTaps; ++j) {
        const i32 weight = down.weights[i] * across.weights[j];
        if (weight == 0) continue;
        GLOBAL const u8* pixel = pixels + OFFSET2(pixels, tap_source(down, i, SHAPE(pixels, 0)),
                                                  tap_source(across, j, SHAPE(pixels, 1)));
        UNROLL for (i32 c = 0; c < 3; ++c) sums[c] += weight * pixel[c * STRIDE(pixels, 2)];
      }
    }
  }
  UNROLL for (i32 c = 0; c < 3; ++c) {
    const i64 level = is_padding ? pad_value : grey_level_of(sums[c]);
    AT4(out, n, c, y, x) = narrow(levels[256 * c + level]);
  }
}
