#include "roi_align.h"

typedef struct __attribute__((aligned(2 * sizeof(real)))) {
  i32 index;
  real weight;
} Tap;

/// Where one axis of one box starts in an array that gives each box sizes[0] + sizes[1] places.
#define FIRST_OF(sizes, box, axis) ((box) * ((sizes)[0] + (sizes)[1]) + (axis) * (sizes)[0])

/// The lines of a map are its rows, then its columns, then its images.
FUNCTION i64 line_count(RoiPlan plan) { return plan.pixels[0] + plan.pixels[1] + plan.images; }
