#pragma once

/// The levels of a pyramid that one launch takes. OpenCL needs a parameter for each one's buffer.
#define ROI_LEVELS 8

/// A plan is two sparse matrices per box, one for each axis, in which each row is a span of taps. A
/// row is a bin and its taps are pixels, or the other way round for the gradient. Axis 0 is y.
typedef struct {
  i64 boxes;
  i64 images;
  i64 levels;
  i64 bins[2];
  i64 pixels[2];  ///< Of the largest level.
  i64 taps[2];    ///< The capacity of each matrix.
} RoiPlan;

typedef struct __attribute__((aligned(8))) {
  i32 begin;
  i32 end;
} Span;

typedef struct __attribute__((aligned(2 * sizeof(real)))) {
  i32 index;
  real weight;
} Tap;

/// The map that a box samples.
typedef struct __attribute__((aligned(8))) {
  i32 level;  ///< -1: one that another launch takes.
  i32 image;
} RoiSource;

/// Where one axis of one box starts in an array that gives each box sizes[0] + sizes[1] entries.
#define FIRST_OF(sizes, box, axis) ((box) * ((sizes)[0] + (sizes)[1]) + (axis) * (sizes)[0])

/// The lines of a pyramid are its rows, then its columns, then the images of each level.
FUNCTION i64 line_count(RoiPlan plan) {
  return plan.pixels[0] + plan.pixels[1] + plan.levels * plan.images;
}
