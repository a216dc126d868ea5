#pragma once

/// Each pair is (y, x).
typedef struct {
  i64 size[2];
  i64 stride[2];
  i64 dilation[2];
  i64 padding[2];
} Window;

typedef struct {
  i32 size[2];
  i64 windows[2];
  i64 first_row;
} WindowedImage;
