// Variants: Float32 Float64
// Turns boxes into plans. `real` is the type of the geometry.

#include "backends/gpu/roi/layout.cl"

/// The threads that plan one axis of one box. Only speed depends on this being a warp.
#define WARP_THREADS 32

typedef struct {
  OF_REAL(SampleAxis) samples;
  i32 last_pixel;
} MapAxis;

FUNCTION i32 pixel_at(MapAxis axis, real t) {
  return (i32)min_of((i64)clamped(t, 0, axis.samples.edge), axis.last_pixel);
}

/// The pixels that the samples of bins [first_bin, last_bin] can touch, or the nearest one.
FUNCTION Span footprint_of(MapAxis axis, i64 first_bin, i64 last_bin) {
  const real from = sample_position(axis.samples, first_bin, (real)0);
  const real to = sample_position(axis.samples, last_bin, axis.samples.grid - 1);
  const Span footprint = {pixel_at(axis, min_of(from, to)),
                          pixel_at(axis, ceil(max_of(from, to))) + 1};
  return footprint;
}

typedef struct __attribute__((aligned(8))) {
  i32 index;
  f32 weight;
} NarrowTap;

/// The weights have the type in which the features are summed, which may not be the geometry's.
typedef struct {
  GLOBAL u8* taps;
  bool is_wide;
  i32 capacity;
} TapMatrix;

FUNCTION Tap tap_at(TapMatrix matrix, i32 slot) {
  if (matrix.is_wide) return ((GLOBAL const Tap*)matrix.taps)[slot];
  const NarrowTap stored = ((GLOBAL const NarrowTap*)matrix.taps)[slot];
  const Tap tap = {stored.index, stored.weight};
  return tap;
}

FUNCTION void put_tap(TapMatrix matrix, i32 slot, i32 index, real weight) {
  if (matrix.is_wide) {
    const Tap tap = {index, weight};
    ((GLOBAL Tap*)matrix.taps)[slot] = tap;
  } else {
    const NarrowTap tap = {index, (f32)weight};
    ((GLOBAL NarrowTap*)matrix.taps)[slot] = tap;
  }
}

/// Reserves a row's taps. The order in which rows get theirs changes no result.
FUNCTION Span allocate_row(TapMatrix matrix, SHARED_POINTER u32* used, i32 size) {
  const u32 begin = atomicAdd(used, (u32)size);
  const bool fits = (i64)begin + size <= matrix.capacity;
  const Span span = {fits ? (i32)begin : 0, fits ? (i32)begin + size : 0};
  return span;
}

/// Writes a tap for each pixel that the bin's samples touch, in a time bounded by the map.
FUNCTION Span write_bin(TapMatrix matrix, SHARED_POINTER u32* used, MapAxis axis, i64 bin) {
  const Span footprint = footprint_of(axis, bin, bin);
  const i32 pixels = footprint.end - footprint.begin;
  const Span reserved = allocate_row(
      matrix, used, 2 * axis.samples.grid < (real)pixels ? 2 * (i32)axis.samples.grid : pixels);
  Span row = {reserved.begin, reserved.begin};
  const OF_REAL(SampleRange) range = samples_near_map(axis.samples, bin);
  // Samples come by rising position, so only `pixel` and the next can still gain weight.
  i32 pixel = 0;
  real weight = 0;
  real next_weight = 0;
  for (i64 i = 0; i <= range.count; ++i) {
    const bool is_past_end = i == range.count;
    const real t = rising_position(axis.samples, bin, range, i);
    if (!is_past_end && !is_on_map(axis.samples, t)) continue;
    const i32 low = is_past_end ? -1 : pixel_at(axis, t);
    while (pixel != low && weight + next_weight > 0) {
      if (weight > 0 && row.end < reserved.end) {
        put_tap(matrix, row.end++, pixel, divide(weight, axis.samples.grid));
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

/// The distance from a pixel to the nearer or the farther end of a bin's footprint, in the
/// direction in which the bins advance.
FUNCTION i32 distance_to_bin(MapAxis axis, i32 pixel, i32 bin, bool to_far_end) {
  const Span footprint = footprint_of(axis, bin, bin);
  const i32 near = axis.samples.bin < 0 ? pixel - (footprint.end - 1) : footprint.begin - pixel;
  return to_far_end ? near + (footprint.end - 1 - footprint.begin) : near;
}

/// The slot of a pixel among a bin's taps, or -1.
FUNCTION i32 find_tap(TapMatrix matrix, Span row, i32 pixel) {
  i32 slot = row.begin;
  PARTITION_POINT(i32, slot, row.end, tap_at(matrix, middle).index < pixel);
  return slot < row.end && tap_at(matrix, slot).index == pixel ? slot : -1;
}

/// Writes one column of the matrix by bin as a row of the matrix by pixel.
FUNCTION Span write_pixel(TapMatrix matrix, SHARED_POINTER u32* used, TapMatrix by_bin,
                          GLOBAL const Span* bin_rows, MapAxis axis, i32 bins, i32 pixel) {
  i32 first = 0;
  PARTITION_POINT(i32, first, bins, distance_to_bin(axis, pixel, middle, true) < 0);
  i32 end = first;
  PARTITION_POINT(i32, end, bins, distance_to_bin(axis, pixel, middle, false) <= 0);
  i32 count = 0;
  for (i32 bin = first; bin < end; ++bin) count += find_tap(by_bin, bin_rows[bin], pixel) >= 0;
  const Span row = allocate_row(matrix, used, count);
  for (i32 bin = first, slot = row.begin; slot < row.end; ++bin) {
    const i32 found = find_tap(by_bin, bin_rows[bin], pixel);
    if (found >= 0) put_tap(matrix, slot++, bin, tap_at(by_bin, found).weight);
  }
  return row;
}

/// A box's image, or -1 if the number is not the index of one.
FUNCTION i64 image_index(real index, i64 images) {
  return index >= 0 && index < 0x1p30F && index == floor(index) && (i64)index < images ? (i64)index
                                                                                       : -1;
}

KERNEL find_faulty_roi(INPUT(void, corners), INPUT(void, indices), Flag has_indices, i64 images,
                       GLOBAL u32* first_fault) {
  const i64 box = global_thread_index();
  if (box >= SHAPE(corners, 0)) return;
  bool is_valid = !has_indices || image_index(REAL1(indices, box), images) >= 0;
  for (i32 i = 0; i < 4; ++i) is_valid = is_valid && isfinite(REAL2(corners, box, i));
  if (!is_valid) atomicMin(first_fault, (u32)box);
}

typedef struct {
  Scalar spatial_scale;
  Scalar least_area;
  i32 pixels[2];
} PlanLevel;

typedef struct {
  PlanLevel at[ROI_LEVELS];
  Scalar later_area;  ///< From which a box belongs to a later launch's levels. NaN: there are none.
  i64 has_earlier;    ///< Whether an earlier launch takes the boxes that are too small for these.
} PlanLevels;

#if HAS_FLOAT64
typedef f64 Area;
#define AREA_OF(scalar) f64_of_bits((scalar).wide_bits)
#else
typedef f32 Area;
#define AREA_OF(scalar) (scalar).narrow
#endif

/// One warp per axis of a box. `footprints` gets the rows and columns that each box touches. The
/// matrices by pixel are made only for the gradient, within that footprint, and `word_ranges` is
/// then cleared for mask_rois.
KERNEL plan_rois(INPUT(void, corners), INPUT(void, indices), Flag has_indices,
                 GLOBAL const i64* offsets, PlanLevels levels, i64 sampling_ratio, Flag aligned,
                 RoiPlan plan, Flag has_wide_weights, GLOBAL RoiSource* sources,
                 GLOBAL Span* bin_rows, GLOBAL Tap* bin_taps, Flag for_gradient,
                 GLOBAL Span* footprints, GLOBAL Span* pixel_rows, GLOBAL Tap* pixel_taps,
                 GLOBAL i32* word_ranges, FAULT(bad_index), FAULT(bad_corner)) {
  SHARED u32 used[BLOCK_THREADS / WARP_THREADS][2];
  const i32 warp = thread_index() / WARP_THREADS;
  const i32 lane = thread_index() % WARP_THREADS;
  const i32 side = warp % 2;
  if (for_gradient && global_thread_index() < 2 * plan.levels * plan.images) {
    word_ranges[global_thread_index()] = 0;
  }
  const i64 box = global_thread_index() / (2 * WARP_THREADS);
  const bool is_idle = box >= plan.boxes;
  const Box nowhere = {0, 0, 0, 0};
  const Box roi = is_idle ? nowhere : read_box(PASS(corners), box, kXyxy);
  const i64 image = is_idle       ? -1
                    : has_indices ? image_index(REAL1(indices, box), plan.images)
                                  : segment_of(offsets, plan.images, box);

  const Area area = ((Area)roi.x2 - roi.x1) * ((Area)roi.y2 - roi.y1);
  i32 level = levels.has_earlier ? -1 : 0;
  for (i32 i = 0; i < plan.levels; ++i) {
    if (AREA_OF(levels.at[i].least_area) <= area) level = i;
  }
  if (AREA_OF(levels.later_area) <= area) level = -1;
  const PlanLevel map = levels.at[max_of(level, 0)];

  const i32 bins = (i32)(side == 0 ? plan.bins[0] : plan.bins[1]);
  const i32 pixels = side == 0 ? map.pixels[0] : map.pixels[1];
  const MapAxis axis = {
      sample_axis(side == 0 ? roi.y1 : roi.x1, side == 0 ? roi.y2 : roi.x2,
                  real_of(map.spatial_scale), aligned, sampling_ratio, bins, pixels),
      pixels - 1};
  const bool has_samples = axis.samples.grid > 0 && image >= 0 && level >= 0;
  const Span nothing = {0, 0};
  const Span footprint = has_samples && for_gradient ? footprint_of(axis, 0, bins - 1) : nothing;
  if (lane == 0 && !is_idle) {
    const RoiSource source = {level, (i32)max_of(image, 0)};
    if (side == 0) sources[box] = source;
    if (side == 0 && image < 0) REPORT_FAULT(bad_index, box);
    if (side == 0 && !box_is_finite(roi)) REPORT_FAULT(bad_corner, box);
    if (for_gradient) footprints[2 * box + side] = footprint;
  }
  if (lane < 2) used[warp][lane] = 0;
  SYNC_THREADS();

  const i64 first_byte = FIRST_OF(plan.taps, box, side) * (has_wide_weights ? 16 : 8);
  const i32 capacity = (i32)(side == 0 ? plan.taps[0] : plan.taps[1]);
  const TapMatrix by_bin = {(GLOBAL u8*)bin_taps + first_byte, has_wide_weights != 0, capacity};
  GLOBAL Span* rows = bin_rows + FIRST_OF(plan.bins, box, side);
  for (i64 bin = lane; bin < bins && !is_idle; bin += WARP_THREADS) {
    rows[bin] = has_samples ? write_bin(by_bin, &used[warp][0], axis, bin) : nothing;
  }
  SYNC_THREADS();

  if (!for_gradient) return;
  const TapMatrix by_pixel = {(GLOBAL u8*)pixel_taps + first_byte, has_wide_weights != 0, capacity};
  for (i64 pixel = (i64)footprint.begin + lane; pixel < footprint.end; pixel += WARP_THREADS) {
    pixel_rows[FIRST_OF(plan.pixels, box, side) + pixel] =
        write_pixel(by_pixel, &used[warp][1], by_bin, rows, axis, bins, (i32)pixel);
  }
}

// Variants: Float32

/// The boxes whose loads are in flight together.
#define MASK_UNROLL 16

/// Makes masks [words of 64 boxes][lines]: the boxes that touch each line. For each image of each
/// level, `word_ranges` gets (words - first word, last word + 1).
KERNEL mask_rois(RoiPlan plan, GLOBAL const RoiSource* sources, GLOBAL const Span* footprints,
                 i64 words, GLOBAL u64* masks, GLOBAL i32* word_ranges) {
  const i64 word = global_thread_index() / line_count(plan);
  if (word >= words) return;
  const i64 line = global_thread_index() - word * line_count(plan);
  const i32 count = (i32)min_of(plan.boxes - 64 * word, 64);
  const i64 map = line - plan.pixels[0] - plan.pixels[1];
  const i32 side = line >= plan.pixels[0];
  const i64 pixel = line - side * plan.pixels[0];
  u64 mask = 0;
  NO_UNROLL for (i32 first = 0; first < count; first += MASK_UNROLL) {
    UNROLL for (i32 i = 0; i < MASK_UNROLL; ++i) {
      const i64 box = 64 * word + min_of(first + i, count - 1);
      const Span footprint = footprints[2 * box + side];
      const RoiSource source = sources[box];
      const bool touches = map < 0 ? footprint.begin <= pixel && pixel < footprint.end
                                   : source.level * plan.images + source.image == map;
      mask |= (u64)touches << (first + i);
    }
  }
  mask &= ~(u64)0 >> (64 - count);
  masks[global_thread_index()] = mask;
  if (map >= 0 && mask != 0) {
    atomicMax(word_ranges + 2 * map, (i32)(words - word));
    atomicMax(word_ranges + 2 * map + 1, (i32)(word + 1));
  }
}
