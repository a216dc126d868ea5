// Variants: Float32 Float64 Float16 BFloat16

#include "backends/gpu/sequence/windows.cl"

/// A block has a tile of `out`, of which a thread has this many rows of one channel and column.
#define FOLD_ROWS 8

typedef struct {
  /// The tile's channels and columns, as powers of two whose product is BLOCK_THREADS.
  u32 channel_bits;
  u32 column_bits;
  /// Whether neighbouring threads take neighbouring channels, or else columns.
  i32 reads_along_channels;
  i32 writes_along_channels;
  /// From one copy of a pixel to the next, along an axis, the window grows by `window_step` and the
  /// tap shrinks by `tap_step`: the dilation and the stride, over their common divisor.
  u32 window_step[2];
  u32 tap_step[2];
} FoldPlan;

/// The copies of one row or column of an image.
typedef struct {
  u32 window;  ///< Of the first.
  u32 tap;
  u32 count;
} Copies;

FUNCTION Copies copies_of(Window window, FoldPlan plan, WindowedImage image, i32 axis, u32 at) {
  Copies copies = {0, 0, 0};
  if (at >= image.size[axis] || image.windows[axis] == 0) return copies;
  const u32 stride = window.stride[axis];
  const u32 dilation = window.dilation[axis];
  const u32 padded = at + window.padding[axis];
  const u32 span = (window.size[axis] - 1) * dilation;
  const u32 last = min_of(padded / stride, image.windows[axis] - 1);
  u32 first = padded > span ? (padded - span - 1) / stride + 1 : 0;
  while (first <= last && (padded - first * stride) % dilation != 0) ++first;
  if (first > last) return copies;
  copies.window = first;
  copies.tap = (padded - first * stride) / dilation;
  copies.count = (last - first) / plan.window_step[axis] + 1;
  return copies;
}

/// Those of a row or a column, with their term of the first one's offset in `grad`.
typedef struct __attribute__((aligned(16))) {
  i64 offset;
  u32 count;
} FoldTerm;

/// A thread's place in the tile, and in a row of shared memory, which is padded against bank
/// conflicts.
typedef struct {
  u32 channel;
  u32 column;
  u32 slot;
} TilePlace;

FUNCTION TilePlace tile_place(FoldPlan plan, bool along_channels) {
  const u32 thread = (u32)thread_index();
  const u32 channel =
      along_channels ? thread & ((1U << plan.channel_bits) - 1) : thread >> plan.column_bits;
  const u32 column =
      along_channels ? thread >> plan.channel_bits : thread & ((1U << plan.column_bits) - 1);
  const u32 index = (channel << plan.column_bits) + column;
  const TilePlace place = {channel, column, index + index / 32};
  return place;
}

/// One block per tile of an image. Its rows and columns are decoded once, so that an element costs
/// no division. A tile spans several of each, whose copies share memory sectors, and passes through
/// shared memory, so that reads and writes can run along different axes.
KERNEL fold_windows(INPUT(element, grad), OUTPUT(element, out), Window window,
                    GLOBAL const WindowedImage* images, FoldPlan plan) {
  SHARED FoldTerm row_terms[FOLD_ROWS];
  SHARED FoldTerm column_terms[BLOCK_THREADS];
  SHARED real tile[FOLD_ROWS][BLOCK_THREADS + BLOCK_THREADS / 32];
  const u32 tiles_across = ((u32)(SHAPE(out, 3) - 1) >> plan.column_bits) + 1;
  const u32 tiles_down = (u32)(SHAPE(out, 2) - 1) / FOLD_ROWS + 1;
  const u32 tiles_deep = ((u32)(SHAPE(out, 1) - 1) >> plan.channel_bits) + 1;
  const u32 band = (u32)block_index() / tiles_across;
  const u32 slab = band / tiles_down;
  const u32 n = slab / tiles_deep;
  const u32 left = ((u32)block_index() - band * tiles_across) << plan.column_bits;
  const u32 top = (band - slab * tiles_down) * FOLD_ROWS;
  const u32 first_channel = (slab - n * tiles_deep) << plan.channel_bits;

  const WindowedImage image = windowed_image(window, images, n);
  const i64 window_strides[2] = {image.windows[1] * STRIDE(grad, 0), STRIDE(grad, 0)};
  const i64 tap_strides[2] = {window.size[1] * STRIDE(grad, 1), STRIDE(grad, 1)};
  i64 steps[2];
  UNROLL for (i32 axis = 0; axis < 2; ++axis) {
    steps[axis] =
        plan.window_step[axis] * window_strides[axis] - plan.tap_step[axis] * tap_strides[axis];
    // The last warp has the rows, so that it need not wait for the columns of the first.
    const u32 i = (u32)(axis == 0 ? BLOCK_THREADS - 1 - thread_index() : thread_index());
    if (i >= (axis == 0 ? FOLD_ROWS : 1U << plan.column_bits)) continue;
    const Copies copies = copies_of(window, plan, image, axis, (axis == 0 ? top : left) + i);
    const FoldTerm term = {copies.window * window_strides[axis] + copies.tap * tap_strides[axis],
                           copies.count};
    (axis == 0 ? row_terms : column_terms)[i] = term;
  }
  SYNC_THREADS();

  TilePlace place = tile_place(plan, plan.reads_along_channels);
  const FoldTerm column = column_terms[place.column];
  const i64 channel = first_channel + place.channel;
  u32 max_down = 0;
  UNROLL for (i32 k = 0; k < FOLD_ROWS; ++k) max_down = max_of(max_down, row_terms[k].count);
  if (channel >= SHAPE(out, 1) || column.count == 0) max_down = 0;
  GLOBAL const element* from = grad + OFFSET1(grad, image.first_row) +
                               channel * window.size[0] * tap_strides[0] + column.offset;
  real sums[FOLD_ROWS] = {0};
  // One loop over both axes, which the compiler does not unroll at the cost of registers. The rows
  // are innermost, so that their loads are in flight together.
  for (u32 down = 0, across = 0; down < max_down;) {
    element copies[FOLD_ROWS];
    UNROLL for (i32 k = 0; k < FOLD_ROWS; ++k) {
      copies[k] = down < row_terms[k].count ? from[row_terms[k].offset] : 0;
    }
    UNROLL for (i32 k = 0; k < FOLD_ROWS; ++k) sums[k] += widen(copies[k]);
    from += steps[1];
    if (++across == column.count) {
      from += steps[0] - across * steps[1];
      across = 0;
      ++down;
    }
  }
  UNROLL for (i32 k = 0; k < FOLD_ROWS; ++k) tile[k][place.slot] = sums[k];
  SYNC_THREADS();

  place = tile_place(plan, plan.writes_along_channels);
  if (first_channel + place.channel >= SHAPE(out, 1) || left + place.column >= SHAPE(out, 3))
    return;
  const i32 rows = (i32)min_of(SHAPE(out, 2) - top, FOLD_ROWS);
  i64 offset = OFFSET4(out, n, first_channel + place.channel, top, left + place.column);
  UNROLL for (i32 k = 0; k < FOLD_ROWS; ++k, offset += STRIDE(out, 2)) {
    if (k < rows) out[offset] = narrow(tile[k][place.slot]);
  }
}
