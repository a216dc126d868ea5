// NOLINTBEGIN(modernize-use-using)

#define CUT_ROWS 32
#define CUT_COLUMNS 64
#define FOLD_TILE 1024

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
} WindowedImage;

// NOLINTEND(modernize-use-using)
