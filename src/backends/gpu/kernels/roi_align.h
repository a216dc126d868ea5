// NOLINTBEGIN(modernize-use-using)

/// The channels that one item sums at once, so that they share the reading of a plan.
#define ROI_CHANNELS 8

/// The lanes that work out one axis of one box.
#define PLAN_TEAM 32

/// A plan is two sparse matrices a box, one for each axis, each row a span of taps. A row is a bin
/// and its taps name pixels, or the other way round for the gradient. Axis 0 is y.
typedef struct {
  i64 boxes;
  i64 images;
  i64 bins[2];
  i64 pixels[2];
  i64 taps[2];  ///< The room for each matrix's taps.
} RoiPlan;

typedef struct __attribute__((aligned(8))) {
  i32 begin;
  i32 end;
} Span;

// NOLINTEND(modernize-use-using)
