#pragma once

// Coordinates are u32, which holds every padded image. One in the padding above or to the left
// wraps around, and so fails the same test as one below or to the right.

/// Each pair here and below is (y, x).
typedef struct {
  u32 size[2];
  u32 windows[2];
  i64 first_row;
} WindowedImage;

typedef struct {
  u32 size[2];
  u32 stride[2];
  u32 dilation[2];
  u32 padding[2];
  /// If all images have one size, their table is empty, and this is the first of them.
  i64 has_one_size;
  WindowedImage first_image;
} Window;

FUNCTION WindowedImage windowed_image(Window window, GLOBAL const WindowedImage* images, i64 n) {
  if (!window.has_one_size) return images[n];
  WindowedImage image = window.first_image;
  image.first_row = n * image.windows[0] * image.windows[1];
  return image;
}
