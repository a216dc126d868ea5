// Variants: Float32 Float64 Float16 BFloat16

#include "backends/gpu/sequence/windows.cl"

/// A block's elements of `out`: up to FOLD_CHANNELS channels, which is a warp, by a warp or more of
/// pixels, so that accesses along either axis coalesce.
#define FOLD_TILE 1024
#define FOLD_CHANNELS 32

/// The first window whose span along an axis reaches a padded coordinate.
FUNCTION i64 first_window(i64 padded, i64 size, i64 stride, i64 dilation) {
  const i64 behind = padded - (size - 1) * dilation;
  return behind > 0 ? (behind + stride - 1) / stride : 0;
}

/// The tap at this distance from a window's start, or -1 between taps.
FUNCTION i64 tap_at_distance(i64 distance, i64 dilation) {
  if (dilation == 1) return distance;
  return distance % dilation == 0 ? distance / dilation : -1;
}

/// The sum of the gradients of all copies of one pixel.
FUNCTION real fold_pixel(INPUT(element, grad), Window window, WindowedImage image, i64 channel,
                         i64 y, i64 x) {
  if (y >= image.size[0] || x >= image.size[1]) return 0;
  y += window.padding[0];
  x += window.padding[1];
  const i64 top = first_window(y, window.size[0], window.stride[0], window.dilation[0]);
  const i64 left = first_window(x, window.size[1], window.stride[1], window.dilation[1]);
  real sum = 0;
  for (i64 down = top; down < image.windows[0] && down * window.stride[0] <= y; ++down) {
    const i64 i = tap_at_distance(y - down * window.stride[0], window.dilation[0]);
    if (i < 0) continue;
    for (i64 across = left; across < image.windows[1] && across * window.stride[1] <= x; ++across) {
      const i64 j = tap_at_distance(x - across * window.stride[1], window.dilation[1]);
      if (j < 0) continue;
      sum += widen(AT2(grad, image.first_row + down * image.windows[1] + across,
                       (channel * window.size[0] + i) * window.size[1] + j));
    }
  }
  return sum;
}

/// One block per tile of 2^channel_bits channels by FOLD_TILE >> channel_bits pixels of an image.
KERNEL fold_windows(INPUT(element, grad), OUTPUT(element, out), Window window,
                    GLOBAL const WindowedImage* images, i64 channel_bits, Flag reads_along_channels,
                    Flag writes_along_channels) {
  SHARED real tile[FOLD_TILE + FOLD_CHANNELS];
  const i32 bits = (i32)channel_bits;
  const i32 channels = 1 << bits;
  const i32 pixels = FOLD_TILE >> bits;
  const i64 area = SHAPE(out, 2) * SHAPE(out, 3);
  const i64 channel_tiles = (SHAPE(out, 1) + channels - 1) >> bits;
  const i64 pixel_tiles = (area + pixels - 1) / pixels;
  const i64 first_channel = block_index() % channel_tiles * channels;
  const i64 first_pixel = block_index() / channel_tiles % pixel_tiles * pixels;
  const i64 n = block_index() / channel_tiles / pixel_tiles;

  for (i32 i = thread_index(); i < FOLD_TILE; i += BLOCK_THREADS) {
    const i32 c = reads_along_channels ? i & (channels - 1) : i / pixels;
    const i32 p = reads_along_channels ? i >> bits : i & (pixels - 1);
    if (first_channel + c >= SHAPE(out, 1) || first_pixel + p >= area) continue;
    tile[c * (pixels + 1) + p] =
        fold_pixel(PASS(grad), window, images[n], first_channel + c,
                   (first_pixel + p) / SHAPE(out, 3), (first_pixel + p) % SHAPE(out, 3));
  }
  SYNC_THREADS();
  for (i32 i = thread_index(); i < FOLD_TILE; i += BLOCK_THREADS) {
    const i32 c = writes_along_channels ? i & (channels - 1) : i / pixels;
    const i32 p = writes_along_channels ? i >> bits : i & (pixels - 1);
    if (first_channel + c >= SHAPE(out, 1) || first_pixel + p >= area) continue;
    AT4(out, n, first_channel + c, (first_pixel + p) / SHAPE(out, 3),
        (first_pixel + p) % SHAPE(out, 3)) = narrow(tile[c * (pixels + 1) + p]);
  }
}
