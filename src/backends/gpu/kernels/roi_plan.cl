// Variants: FLOAT32 FLOAT64
// Turns boxes into plans. `real` is the geometry's type, and its arithmetic is that of
// shared/roi_geometry.h to the bit, so that all backends agree on which samples are on the map.

#include "roi_layout.cl"

typedef struct {
  real start;
  real bin;
  real grid;  ///< Samples a bin, on the map or not.
  real edge;
  i32 last_pixel;
  bool is_adaptive;
} RoiAxis;

FUNCTION real position_of(RoiAxis axis, i64 bin, real sample) {
  const real origin = axis.start + (real)bin * axis.bin;
  const real middle = sample + (real)0.5F;
  return origin + (isfinite(middle * axis.bin) ? divide(middle * axis.bin, axis.grid)
                                               : middle * divide(axis.bin, axis.grid));
}

FUNCTION i32 pixel_at(RoiAxis axis, real t) {
  return (i32)MIN((i64)CLAMP(t, 0, axis.edge), axis.last_pixel);
}

/// The pixels that the samples of bins [first_bin, last_bin] can touch, or the nearest one.
FUNCTION Span reach_of(RoiAxis axis, i64 first_bin, i64 last_bin) {
  const real from = position_of(axis, first_bin, 0);
  const real to = position_of(axis, last_bin, axis.grid - 1);
  const Span reach = {pixel_at(axis, MIN(from, to)), pixel_at(axis, ceil(MAX(from, to))) + 1};
  return reach;
}

typedef struct __attribute__((aligned(8))) {
  i32 index;
  f32 weight;
} NarrowTap;

/// The weights have the type in which the features are summed, which may not be the geometry's.
typedef struct {
  GLOBAL u8* taps;
  bool is_wide;
  i32 room;
} Matrix;

FUNCTION Tap tap_at(Matrix matrix, i32 place) {
  if (matrix.is_wide) return ((GLOBAL const Tap*)matrix.taps)[place];
  const NarrowTap stored = ((GLOBAL const NarrowTap*)matrix.taps)[place];
  const Tap tap = {stored.index, stored.weight};
  return tap;
}

FUNCTION void put_tap(Matrix matrix, i32 place, i32 index, real weight) {
  if (matrix.is_wide) {
    const Tap tap = {index, weight};
    ((GLOBAL Tap*)matrix.taps)[place] = tap;
  } else {
    const NarrowTap tap = {index, (f32)weight};
    ((GLOBAL NarrowTap*)matrix.taps)[place] = tap;
  }
}

/// Room for a row. Rows lie in whatever order they ask, which changes no result.
FUNCTION Span claim(Matrix matrix, SHARED_POINTER u32* used, i32 size) {
  const u32 begin = ATOMIC_ADD(used, (u32)size);
  const bool fits = (i64)begin + size <= matrix.room;
  const Span span = {fits ? (i32)begin : 0, fits ? (i32)begin + size : 0};
  return span;
}

/// Writes a tap for each pixel that the bin's samples touch, in a time bounded by the map.
FUNCTION Span write_bin(Matrix matrix, SHARED_POINTER u32* used, RoiAxis axis, i64 bin) {
  const Span reach = reach_of(axis, bin, bin);
  const i32 pixels = reach.end - reach.begin;
  const Span room = claim(matrix, used, 2 * axis.grid < (real)pixels ? 2 * (i32)axis.grid : pixels);
  Span row = {room.begin, room.begin};
  real first = 0;
  real count = axis.grid;
  if (axis.is_adaptive && axis.grid > 8) {
    const real spacing = divide(axis.bin, axis.grid);
    const real origin = axis.start + (real)bin * axis.bin;
    const real skipped = floor(divide(-1 - origin, spacing)) - 4;
    first = MAX(skipped, 0);
    const real on_map = divide(axis.edge - origin, spacing) + 4 - first;
    count = MIN(axis.grid - first, on_map);
    count = MIN(count, 2 * axis.edge + 12);
  }
  const i64 samples = count > 0 ? (i64)count : 0;
  // Samples come by rising position, so only `pixel` and the next can still gain weight.
  i32 pixel = 0;
  real weight = 0;
  real next_weight = 0;
  for (i64 i = 0; i <= samples; ++i) {
    const bool is_past_end = i == samples;
    const real t = position_of(axis, bin, first + (real)(axis.bin < 0 ? samples - 1 - i : i));
    if (!is_past_end && !(t >= -1 && t <= axis.edge)) continue;
    const i32 low = is_past_end ? -1 : pixel_at(axis, t);
    while (pixel != low && weight + next_weight > 0) {
      if (weight > 0 && row.end < room.end) {
        put_tap(matrix, row.end++, pixel, divide(weight, axis.grid));
      }
      weight = next_weight;
      next_weight = 0;
      ++pixel;
    }
    pixel = low;
    const real fraction = t > 0 && low < axis.last_pixel ? t - floor(t) : 0;
    weight += 1 - fraction;
    next_weight += fraction;
  }
  return row;
}

/// The first bin whose reach has passed `pixel`: with its near end if `wholly`, else its far one.
FUNCTION i32 first_bin_past(RoiAxis axis, i32 bins, i32 pixel, bool wholly) {
  i32 low = 0;
  while (low < bins) {
    const i32 middle = low + (bins - low) / 2;
    const Span reach = reach_of(axis, middle, middle);
    const i32 near = axis.bin < 0 ? pixel - (reach.end - 1) : reach.begin - pixel;
    if (wholly ? near > 0 : near + (reach.end - reach.begin) > 0) {
      bins = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// The place of a pixel among a bin's taps, or -1.
FUNCTION i32 find_tap(Matrix matrix, Span row, i32 pixel) {
  while (row.begin < row.end) {
    const i32 middle = row.begin + (row.end - row.begin) / 2;
    const i32 found = tap_at(matrix, middle).index;
    if (found == pixel) return middle;
    if (found < pixel) {
      row.begin = middle + 1;
    } else {
      row.end = middle;
    }
  }
  return -1;
}

/// Writes one column of the matrix by bin as a row of the matrix by pixel.
FUNCTION Span write_pixel(Matrix matrix, SHARED_POINTER u32* used, Matrix by_bin,
                          GLOBAL const Span* bin_rows, RoiAxis axis, i32 bins, i32 pixel) {
  const i32 first = first_bin_past(axis, bins, pixel, false);
  const i32 end = first_bin_past(axis, bins, pixel, true);
  i32 count = 0;
  for (i32 bin = first; bin < end; ++bin) count += find_tap(by_bin, bin_rows[bin], pixel) >= 0;
  const Span row = claim(matrix, used, count);
  for (i32 bin = first, place = row.begin; place < row.end; ++bin) {
    const i32 found = find_tap(by_bin, bin_rows[bin], pixel);
    if (found >= 0) put_tap(matrix, place++, bin, tap_at(by_bin, found).weight);
  }
  return row;
}

/// The image that a box names, or -1.
FUNCTION i64 named_image(real index, i64 images) {
  return index >= 0 && index < 0x1p30F && index == floor(index) && (i64)index < images ? (i64)index
                                                                                       : -1;
}

KERNEL find_faulty_roi(ANY(corners), ANY(indices), i64 has_indices, i64 images,
                       GLOBAL u32* first_fault) {
  const i64 box = item_index();
  if (box >= SHAPE(corners, 0)) return;
  bool is_sound = !has_indices || named_image(REAL1(indices, box), images) >= 0;
  for (i32 i = 0; i < 4; ++i) is_sound = is_sound && isfinite(REAL2(corners, box, i));
  if (!is_sound) ATOMIC_MIN(first_fault, (u32)box);
}

/// One team an axis of a box. `reaches` gets, for each box, the rows, columns and images that it
/// touches. The matrices by pixel are made only for the gradient, and only within that reach.
KERNEL plan_rois(ANY(corners), ANY(indices), i64 has_indices, GLOBAL const i64* offsets,
                 Number spatial_scale, i64 sampling_ratio, i64 aligned, RoiPlan plan,
                 i64 has_wide_weights, GLOBAL Span* reaches, GLOBAL Span* bin_rows,
                 GLOBAL u8* bin_taps, i64 for_gradient, GLOBAL Span* pixel_rows,
                 GLOBAL u8* pixel_taps) {
  SHARED u32 used[GROUP_SIZE / PLAN_TEAM][2];
  const i32 team = lane_index() / PLAN_TEAM;
  const i32 member = lane_index() % PLAN_TEAM;
  const i32 side = team % 2;
  const bool is_idle = item_index() / (2 * PLAN_TEAM) >= plan.boxes;
  const i64 box = is_idle ? 0 : item_index() / (2 * PLAN_TEAM);
  const i32 bins = (i32)(side == 0 ? plan.bins[0] : plan.bins[1]);
  const i32 pixels = (i32)(side == 0 ? plan.pixels[0] : plan.pixels[1]);
  const i64 image = has_indices ? named_image(REAL1(indices, box), plan.images)
                                : item_of(offsets, plan.images, box);

  RoiAxis axis;
  const real scale = real_of(spatial_scale);
  const real shift = aligned ? 0.5F : 0;
  axis.start = REAL2(corners, box, 1 - side) * scale - shift;
  const real extent = (REAL2(corners, box, 3 - side) * scale - shift) - axis.start;
  axis.bin = divide(aligned ? extent : MAX(extent, 1), (real)bins);
  axis.is_adaptive = sampling_ratio == 0;
  axis.grid = axis.is_adaptive ? ceil(axis.bin) : (real)sampling_ratio;
  axis.edge = (real)pixels;
  axis.last_pixel = pixels - 1;
  const bool has_samples = isfinite(extent) && axis.grid > 0 && pixels > 0 && image >= 0;
  const Span nothing = {0, 0};
  const Span reach = has_samples && !is_idle ? reach_of(axis, 0, bins - 1) : nothing;
  if (member == 0 && !is_idle) {
    const Span images = {(i32)MAX(image, 0), (i32)image + 1};
    reaches[3 * box + side] = reach;
    if (side == 0) reaches[3 * box + 2] = images;
  }
  if (member < 2) used[team][member] = 0;
  SYNC_GROUP();

  const i64 first_byte = FIRST_OF(plan.taps, box, side) * (has_wide_weights ? 16 : 8);
  const i32 room = (i32)(side == 0 ? plan.taps[0] : plan.taps[1]);
  const Matrix by_bin = {bin_taps + first_byte, has_wide_weights != 0, room};
  GLOBAL Span* rows = bin_rows + FIRST_OF(plan.bins, box, side);
  for (i64 bin = member; bin < bins && !is_idle; bin += PLAN_TEAM) {
    rows[bin] = has_samples ? write_bin(by_bin, &used[team][0], axis, bin) : nothing;
  }
  SYNC_GROUP();

  if (!for_gradient) return;
  const Matrix by_pixel = {pixel_taps + first_byte, has_wide_weights != 0, room};
  for (i64 pixel = (i64)reach.begin + member; pixel < reach.end; pixel += PLAN_TEAM) {
    pixel_rows[FIRST_OF(plan.pixels, box, side) + pixel] =
        write_pixel(by_pixel, &used[team][1], by_bin, rows, axis, bins, (i32)pixel);
  }
}

/// Makes masks [words of 64 boxes][lines]: the boxes that reach each row, column and image. For
/// each image, `word_ranges`, which starts as zeros, gets (words - first word, last word + 1).
KERNEL mask_rois(RoiPlan plan, GLOBAL const Span* reaches, i64 words, GLOBAL u64* masks,
                 GLOBAL i32* word_ranges) {
  const i64 word = item_index() / line_count(plan);
  if (word >= words) return;
  const i64 line = item_index() - word * line_count(plan);
  const i32 kind = line < plan.pixels[0] ? 0 : line < plan.pixels[0] + plan.pixels[1] ? 1 : 2;
  const i64 place = line - (kind > 0 ? plan.pixels[0] : 0) - (kind > 1 ? plan.pixels[1] : 0);
  u64 mask = 0;
  UNROLL for (i32 bit = 0; bit < 64; ++bit) {
    const Span reach = reaches[3 * MIN(64 * word + bit, plan.boxes - 1) + kind];
    mask |= (u64)(64 * word + bit < plan.boxes && reach.begin <= place && place < reach.end) << bit;
  }
  masks[item_index()] = mask;
  if (kind == 2 && mask != 0) {
    ATOMIC_MAX(word_ranges + 2 * place, (i32)(words - word));
    ATOMIC_MAX(word_ranges + 2 * place + 1, (i32)(word + 1));
  }
}
