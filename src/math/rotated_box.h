#pragma once

// Rotated boxes, in two and three dimensions, and their overlap.
//
// No polygon is built. In the frame of one box, clamping the other's outline to that box leaves an
// outline of their intersection, whose area is the integral of clamp(y) d clamp(x) around it. That
// is continuous in its inputs, so nearly equal boxes and shared edges are no special cases, and it
// has no branches, so loops over pairs vectorise.

#include "math/box.h"
#include "math/trigonometry.h"

BEGIN_MATH

/// A box that is turned about the z axis. A flat one has z = 0 and a depth of 1.
GENERIC struct ALIGNED_ON_GPU(16) BasicRotatedBox {
  /// Contains the footprint. It is zero for a box that overlaps nothing, and NaN for one that is
  /// not finite.
  OF_REAL(BasicBox) bounds;
  real x;
  real y;
  real z;
  real half_width;
  real half_height;
  real depth;
  real cosine;
  real sine;
};

GENERIC FUNCTION real footprint_area(OF_REAL(BasicRotatedBox) box) {
  return 4 * (box.half_width * box.half_height);
}

/// With `is_flat`, z and the depth need only be finite.
GENERIC FUNCTION OF_REAL(BasicRotatedBox) rotated_box_from(real x, real y, real z, real width,
                                                           real height, real depth, real angle,
                                                           bool is_flat) {
  const OF_REAL(Direction) turn = direction_of(angle);
  const real reach_x = 0.5F * width * fabs(turn.cosine) + 0.5F * height * fabs(turn.sine);
  const real reach_y = 0.5F * width * fabs(turn.sine) + 0.5F * height * fabs(turn.cosine);
  // Some epsilons, so that the bounds round outwards even far from the origin.
  const real slack = sizeof(real) == 4 ? 0x1p-22F : 0x1p-51F;
  const real outer_x = reach_x + slack * (fabs(x) + 4 * reach_x);
  const real outer_y = reach_y + slack * (fabs(y) + 4 * reach_y);
  OF_REAL(BasicRotatedBox) box = {{x - outer_x, y - outer_y, x + outer_x, y + outer_y},
                                  x,
                                  y,
                                  is_flat ? 0 : z,
                                  0.5F * width,
                                  0.5F * height,
                                  is_flat ? 1 : depth,
                                  turn.cosine,
                                  turn.sine};
  // A size below about the smallest normal number counts as zero: it has lost its precision.
  const real volume = footprint_area(box) * box.depth;
  const bool has_size = width > 0 && 0x1p-24F * min_of(footprint_area(box), volume) > 0;
  if (!has_size || !isfinite(volume + box_area(box.bounds) + angle * 0 + z * 0 + depth * 0)) {
    const real zero_or_nan =
        (0 * x + 0 * y + 0 * z) + (0 * width + 0 * height + 0 * depth) + 0 * angle;
    box.bounds = box_from(kXyxy, zero_or_nan, zero_or_nan, zero_or_nan, zero_or_nan);
  }
  return box;
}

/// clamped(), as two selections that need no branch.
GENERIC FUNCTION real limited(real value, real low, real high) {
  return min_of(max_of(value, low), high);
}

/// The integral of y, clamped to +-`height`, along an edge that rises from (x, y) to `end_x`, over
/// the part whose x is within +-`width`. `run` is 1 / `slope`.
GENERIC FUNCTION real area_under_edge(real x, real y, real end_x, real slope, real run, real width,
                                      real height) {
  const real start = limited(x, -width, width);
  const real end = limited(end_x, -width, width);
  const real enters = limited(x - (height + y) * run, start, end);
  const real leaves = limited(x + (height - y) * run, start, end);
  const real mean = limited(y + (0.5F * (enters + leaves) - x) * slope, -height, height);
  return height * ((end - leaves) - (enters - start)) + mean * (leaves - enters);
}

/// The area that an upright box at the origin, of half sides `width` and `height`, shares with one
/// at (x, y), of half sides `length` and `breadth`, which is turned by up to a quarter turn.
GENERIC FUNCTION real area_within(real width, real height, real x, real y, real length,
                                  real breadth, real cosine, real sine) {
  // From the centre to the rightmost corner, and to the topmost.
  const real right_x = length * cosine + breadth * sine;
  const real right_y = length * sine - breadth * cosine;
  const real top_x = length * cosine - breadth * sine;
  const real top_y = length * sine + breadth * cosine;
  // Finite slopes, so that an edge along an axis gives no NaN.
  const real rise = divide(max_of(sine, 0x1p-64F), max_of(cosine, 0x1p-64F));
  const real fall = divide(1, rise);
  // A falling edge is mirrored into a rising one, which negates its integral.
  const real upper =
      area_under_edge(x - right_x, y - right_y, x + top_x, rise, fall, width, height) -
      area_under_edge(x + top_x, -y - top_y, x + right_x, fall, rise, width, height);
  const real lower =
      area_under_edge(x - top_x, y - top_y, x + right_x, rise, fall, width, height) -
      area_under_edge(x - right_x, right_y - y, x - top_x, fall, rise, width, height);
  // Boxes that one of their four axes separates share exactly nothing, whatever the rounding.
  const real gap = max_of(fabs(x) - (width + right_x), fabs(y) - (height + top_y));
  const real turned_gap =
      max_of(fabs(x * cosine + y * sine) - (length + (width * cosine + height * sine)),
             fabs(y * cosine - x * sine) - (breadth + (width * sine + height * cosine)));
  return max_of(gap, turned_gap) < 0 ? upper - lower : 0;
}

/// At most either footprint, and at most the intersection of the bounds, which is what lets
/// backends skip pairs by their bounds and still agree.
GENERIC FUNCTION real footprint_intersection(OF_REAL(BasicRotatedBox) a,
                                             OF_REAL(BasicRotatedBox) b) {
  // In the smaller box's frame, rounding errors are small beside its area.
  const bool in_a = footprint_area(a) <= footprint_area(b);
  const real frame_cosine = in_a ? a.cosine : b.cosine;
  const real frame_sine = in_a ? a.sine : b.sine;
  // Both boxes are symmetric about their centres, so the offset's sign does not matter.
  const real x = (b.x - a.x) * frame_cosine + (b.y - a.y) * frame_sine;
  const real y = (b.y - a.y) * frame_cosine - (b.x - a.x) * frame_sine;
  const real cosine = a.cosine * b.cosine + a.sine * b.sine;
  const real sine = a.cosine * b.sine - a.sine * b.cosine;
  // A half turn changes nothing, and mirroring y reverses a turn.
  const real turn = in_a ? cosine * sine : -cosine * sine;
  const real area =
      area_within(in_a ? a.half_width : b.half_width, in_a ? a.half_height : b.half_height, x,
                  turn < 0 ? -y : y, in_a ? b.half_width : a.half_width,
                  in_a ? b.half_height : a.half_height, sine == 0 ? 1 : fabs(cosine), fabs(sine));
  const real limit =
      min_of(intersection_area(a.bounds, b.bounds), min_of(footprint_area(a), footprint_area(b)));
  return area > 0 ? min_of(area, limit) : 0;
}

GENERIC FUNCTION real rotated_intersection(OF_REAL(BasicRotatedBox) a, OF_REAL(BasicRotatedBox) b) {
  const real depth =
      min_of(0.5F * a.depth + 0.5F * b.depth - fabs(b.z - a.z), min_of(a.depth, b.depth));
  return footprint_intersection(a, b) * max_of(depth, 0);
}

/// The overlap of boxes whose intersection is `common`: from 0 to 1, and NaN if one is not finite.
GENERIC FUNCTION real overlap_given(real common, OF_REAL(BasicRotatedBox) a,
                                    OF_REAL(BasicRotatedBox) b, Overlap overlap) {
  const real first = footprint_area(a) * a.depth;
  const real second = footprint_area(b) * b.depth;
  const real single = overlap == kIof ? first : min_of(first, second);
  const real ratio = divide(common, overlap == kIou ? first + second - common : single);
  return (common > 0 ? ratio : 0) + (0 * a.bounds.x1 + 0 * b.bounds.x1);
}

GENERIC FUNCTION real rotated_overlap(OF_REAL(BasicRotatedBox) a, OF_REAL(BasicRotatedBox) b,
                                      Overlap overlap) {
  return overlap_given(rotated_intersection(a, b), a, b, overlap);
}

END_MATH
