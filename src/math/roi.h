#pragma once

// Where RoIAlign takes its samples. A sample that is one rounding error past the edge of the
// feature map changes a result by much more than rounding, so all backends use these very steps.

#include "math/portable.h"

BEGIN_MATH

/// The samples along one axis of one box. Lengths are in pixels of the feature map.
GENERIC struct SampleAxis {
  real start;
  real bin;   ///< The size of a bin, which is negative for a mirrored box.
  real grid;  ///< Samples per bin, on the map or not. It may be zero, or beyond any integer type.
  real edge;  ///< The length of the map.
  bool is_adaptive;
};

/// `from` and `to` are the box's sides, before scaling.
GENERIC FUNCTION OF_REAL(SampleAxis) sample_axis(real from, real to, real scale, bool aligned,
                                                 int64_t sampling_ratio, int64_t bins,
                                                 int64_t length) {
  OF_REAL(SampleAxis) axis;
  const real shift = aligned ? 0.5F : 0;
  axis.start = from * scale - shift;
  const real extent = (to * scale - shift) - axis.start;
  axis.bin = divide(aligned ? extent : max_of(extent, 1), (real)bins);
  axis.is_adaptive = sampling_ratio == 0;
  axis.grid = axis.is_adaptive ? ceil(axis.bin) : (real)sampling_ratio;
  if (!(isfinite(extent) && axis.grid > 0 && length > 0)) axis.grid = 0;
  axis.edge = (real)length;
  return axis;
}

/// In torchvision's order of operations, unless that overflows.
GENERIC FUNCTION real sample_position(OF_REAL(SampleAxis) axis, int64_t bin, real sample) {
  const real origin = axis.start + (real)bin * axis.bin;
  const real middle = sample + 0.5F;
  return origin + (isfinite(middle * axis.bin) ? divide(middle * axis.bin, axis.grid)
                                               : middle * divide(axis.bin, axis.grid));
}

/// Whether a sample at this position counts. The others are zero.
GENERIC FUNCTION bool is_on_map(OF_REAL(SampleAxis) axis, real position) {
  return position >= -1 && position <= axis.edge;
}

/// Consecutive samples of one bin.
GENERIC struct SampleRange {
  real first;
  int64_t count;
};

/// A range with all of the bin's samples that are on the map. With adaptive sampling, its length is
/// bounded by the map's, however large the bin.
GENERIC FUNCTION OF_REAL(SampleRange) samples_near_map(OF_REAL(SampleAxis) axis, int64_t bin) {
  real first = 0;
  real count = axis.grid;
  // A few samples are not worth three divisions.
  if (axis.is_adaptive && axis.grid > 8) {
    // Samples are between half a pixel and one pixel apart. The margins cover rounding.
    const real step = divide(axis.bin, axis.grid);
    const real origin = axis.start + (real)bin * axis.bin;
    const real before_map = floor(divide(-1 - origin, step)) - 4;
    first = max_of(before_map, 0);
    const real up_to_edge = divide(axis.edge - origin, step) + 4 - first;
    count = min_of(min_of(axis.grid - first, up_to_edge), 2 * axis.edge + 12);
  }
  const OF_REAL(SampleRange) range = {first, count > 0 ? (int64_t)count : 0};
  return range;
}

/// The position of the range's i-th sample, counted so that positions rise in a mirrored box too.
GENERIC FUNCTION real rising_position(OF_REAL(SampleAxis) axis, int64_t bin,
                                      OF_REAL(SampleRange) range, int64_t i) {
  return sample_position(axis, bin, range.first + (real)(axis.bin < 0 ? range.count - 1 - i : i));
}

END_MATH
