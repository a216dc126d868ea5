// Variants: Float32<0,1> Float64<0,1> Float16<0,1> BFloat16<0,1>

/// A block's tile of pixels. A thread has four rows of one column, which share its taps.
#define LETTERBOX_ROWS 16
#define LETTERBOX_COLUMNS 64

/// The options of a YoloPreprocess and of its images of one size. Each pair is (y, x).
typedef struct {
  i32 resized[2];
  i32 padding[2];
  i32 pad_value;
  f32 mean[3];
  f32 deviation[3];
} Letterboxing;

/// What a row or a column of the output reads.
typedef struct {
  i64 offsets[kMaxTaps];
  i32 weights[kMaxTaps];
  i32 is_padding;
} SourceTaps;

FUNCTION SourceTaps source_taps(bool is_bicubic, i64 index, i64 resized, i64 length, i64 stride) {
  const struct Taps taps = taps_of(is_bicubic, clamped(index, 0, resized - 1), length, resized);
  SourceTaps source;
  UNROLL for (i32 i = 0; i < kMaxTaps; ++i) {
    // A tap without weight repeats the one before, and so costs neither a branch nor a cache miss.
    const bool repeats = i > 0 && taps.weights[i] == 0;
    source.offsets[i] =
        repeats ? source.offsets[max_of(i - 1, 0)] : tap_source(taps, i, length) * stride;
    source.weights[i] = taps.weights[i];
  }
  source.is_padding = index < 0 || index >= resized;
  return source;
}

FUNCTION void resample_pixel(GLOBAL const u8* image, i64 channel_stride, SourceTaps down,
                             SourceTaps across, i32 taps, i32* greys) {
  UNROLL for (i32 c = 0; c < 3; ++c) {
    i32 sum = 0;
    UNROLL for (i32 i = 0; i < kMaxTaps; ++i) {
      i32 line = 0;
      UNROLL for (i32 j = 0; j < kMaxTaps; ++j) {
        if (i >= taps || j >= taps) continue;
        line += across.weights[j] * image[c * channel_stride + down.offsets[i] + across.offsets[j]];
      }
      sum += down.weights[i] * line;
    }
    greys[c] = grey_level_of(sum);
  }
}

/// One block per tile of `out`, [N, 3, H, W]. `pixels` is [N, height, width, 3]. SPECIALIZATION
/// chooses bicubic taps, which take twice the registers.
KERNEL letterbox_images(INPUT(u8, pixels), Letterboxing options, OUTPUT(element, out)) {
  SHARED element levels[3][BLOCK_THREADS];  // What each of the 256 grey levels becomes.
  SHARED SourceTaps downs[LETTERBOX_ROWS];
  const bool is_bicubic = SPECIALIZATION;
  const i32 thread = thread_index();
  const u32 tiles_across = (u32)(SHAPE(out, 3) - 1) / LETTERBOX_COLUMNS + 1;
  const u32 tiles_down = (u32)(SHAPE(out, 2) - 1) / LETTERBOX_ROWS + 1;
  const u32 band = (u32)block_index() / tiles_across;
  const i64 n = band / tiles_down;
  const i64 top = band % tiles_down * LETTERBOX_ROWS;
  const i64 x = (u32)block_index() % tiles_across * LETTERBOX_COLUMNS + thread % LETTERBOX_COLUMNS;

  UNROLL for (i32 c = 0; c < 3; ++c) {
    levels[c][thread] = narrow(divide_f32((f32)thread - options.mean[c], options.deviation[c]));
  }
  if (thread < LETTERBOX_ROWS) {
    downs[thread] = source_taps(is_bicubic, top + thread - options.padding[0], options.resized[0],
                                SHAPE(pixels, 1), STRIDE(pixels, 1));
  }
  const SourceTaps across = source_taps(is_bicubic, x - options.padding[1], options.resized[1],
                                        SHAPE(pixels, 2), STRIDE(pixels, 2));
  SYNC_THREADS();
  if (x >= SHAPE(out, 3)) return;

  GLOBAL const u8* image = pixels + OFFSET1(pixels, n);
  const i32 rows = (i32)min_of(SHAPE(out, 2) - top, LETTERBOX_ROWS);
  for (i32 row = thread / LETTERBOX_COLUMNS; row < rows; row += BLOCK_THREADS / LETTERBOX_COLUMNS) {
    i32 greys[3] = {options.pad_value, options.pad_value, options.pad_value};
    if (!across.is_padding && !downs[row].is_padding) {
      resample_pixel(image, STRIDE(pixels, 3), downs[row], across, tap_count(is_bicubic), greys);
    }
    UNROLL for (i32 c = 0; c < 3; ++c) AT4(out, n, c, top + row, x) = levels[c][greys[c]];
  }
}
