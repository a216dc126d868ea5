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

/// A box that is turned about the z axis. A flat one has z = 0 and a depth of 1. The footprint is
/// zero for a box that overlaps nothing, and NaN for one that is not finite.
GENERIC struct BasicRotatedBox {
  real x;
  real y;
  real z;
  real length;   ///< Half the footprint's longer side.
  real breadth;  ///< Half its shorter side.
  real depth;
  real cosine;  ///< Of the longer side's direction.
  real sine;
  real angle_error;  ///< What rounding took from that direction, if the box is thin. Otherwise 0.
  real area;
};

/// A pair's IoU is off by about an epsilon times its aspect ratio. From this ratio on, float32
/// needs more precision across the boxes to stay well within 1e-4.
#define THIN_ASPECT_RATIO 128

GENERIC FUNCTION bool is_thin(real length, real breadth) {
  return sizeof(real) == 4 && length > THIN_ASPECT_RATIO * breadth;
}

/// Boxes whose upright bounds do not intersect have an overlap of exactly 0, or NaN.
GENERIC FUNCTION OF_REAL(BasicBox) bounds_of(OF_REAL(BasicRotatedBox) box) {
  // Two epsilons of the centre make the bounds round outwards. 32 of the length are some three
  // times what the rounding errors of a pair can move an edge.
  const real slack = sizeof(real) == 4 ? 0x1p-22F : 0x1p-51F;
  const real reach_x = box.length * fabs(box.cosine) + box.breadth * fabs(box.sine) +
                       slack * (fabs(box.x) + 16 * box.length);
  const real reach_y = box.length * fabs(box.sine) + box.breadth * fabs(box.cosine) +
                       slack * (fabs(box.y) + 16 * box.length);
  const OF_REAL(BasicBox) bounds = {box.x - reach_x, box.y - reach_y, box.x + reach_x,
                                    box.y + reach_y};
  return bounds;
}

/// rotated_box_from() without its `angle_error`, and without branches. `turn` is of `angle`, and
/// `solid` is 1, or 0 for a flat box.
GENERIC FUNCTION OF_REAL(BasicRotatedBox) box_facing(OF_REAL(Direction) turn, real x, real y,
                                                     real z, real width, real height, real depth,
                                                     real angle, real solid) {
  const real length = 0.5F * max_of(width, height);
  const real breadth = 0.5F * min_of(width, height);
  const real area = 4 * (length * breadth);
  const real used_depth = solid * depth + (1 - solid);
  const real zero_or_nan =
      (0 * x + 0 * y + 0 * z) + (0 * width + 0 * height + 0 * depth) + 0 * angle;
  // A size below about the smallest normal number counts as zero: it has lost its precision. So
  // does one that overflows, as does a box so far out that sums of a few coordinates would.
  const real least = min_of(breadth, 0x1p-24F * min_of(area, area * used_depth));
  const real nan_if_vast = 0 * (area * used_depth) + 0 * (16 * (fabs(x) + fabs(y) + length));
  const real counts = (least + nan_if_vast > 0 ? (real)1 : (real)0) + zero_or_nan;
  const OF_REAL(BasicRotatedBox) box = {counts * x,
                                        counts * y,
                                        solid * z,
                                        counts * length,
                                        counts * breadth,
                                        used_depth,
                                        height > width ? -turn.sine : turn.cosine,
                                        height > width ? turn.cosine : turn.sine,
                                        0,
                                        4 * ((counts * length) * breadth)};
  return box;
}

/// With `is_flat`, z and the depth need only be finite.
GENERIC FUNCTION OF_REAL(BasicRotatedBox) rotated_box_from(real x, real y, real z, real width,
                                                           real height, real depth, real angle,
                                                           bool is_flat) {
  const OF_REAL(Direction) turn = direction_of(angle);
  OF_REAL(BasicRotatedBox) box =
      box_facing(turn, x, y, z, width, height, depth, angle, (real)!is_flat);
  if (is_thin(box.length, box.breadth)) box.angle_error = direction_error(angle, turn);
  return box;
}

/// clamped(), as two selections that need no branch.
GENERIC FUNCTION real limited(real value, real low, real high) {
  return min_of(max_of(value, low), high);
}

/// The part of an edge that lies in a box.
GENERIC struct EdgePart {
  real ends;  ///< The sum of the x at which it enters and leaves.
  real area;  ///< The integral of y between those.
};

/// For an edge that rises from (x, y) to `end_y`, and is within the box's width from `start` to
/// `end`. `run` is 1 / `slope`.
/// The integral of its clamped y is area + height * (start + end - ends).
GENERIC FUNCTION OF_REAL(EdgePart) part_in_box(real x, real y, real end_y, real start, real end,
                                               real slope, real run, real height) {
  // Rounding could make a steep edge enter although it ends below the box.
  const real from = end_y > -height ? x : end;
  const real enters = limited(from - (height + y) * run, start, end);
  const real leaves = limited(from + (height - y) * run, start, end);
  const real mean = limited(y + (0.5F * (enters + leaves) - x) * slope, -height, height);
  const OF_REAL(EdgePart) part = {enters + leaves, mean * (leaves - enters)};
  return part;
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
  const real fall = divide(max_of(cosine, 0x1p-64F), max_of(sine, 0x1p-64F));
  const real left = limited(x - right_x, -width, width);
  const real top = limited(x + top_x, -width, width);
  const real bottom = limited(x - top_x, -width, width);
  const real right = limited(x + right_x, -width, width);
  // The two upper edges, and the two lower ones. A falling edge is mirrored into a rising one,
  // which negates its integral.
  const OF_REAL(EdgePart) a =
      part_in_box(x - right_x, y - right_y, y + top_y, left, top, rise, fall, height);
  const OF_REAL(EdgePart) b =
      part_in_box(x + top_x, -(y + top_y), -(y + right_y), top, right, fall, rise, height);
  const OF_REAL(EdgePart) c =
      part_in_box(x - top_x, y - top_y, y + right_y, bottom, right, rise, fall, height);
  const OF_REAL(EdgePart) d =
      part_in_box(x - right_x, right_y - y, top_y - y, left, bottom, fall, rise, height);
  // One sum in two orders. The first is exactly 0 for a box that passes above, and the second for
  // one that passes below, so separate boxes share nothing, whatever the rounding.
  const real clamped_part = min_of((2 * left - a.ends) + (b.ends - 2 * right) + (c.ends - d.ends),
                                   (2 * left - d.ends) + (c.ends - 2 * right) + (b.ends - a.ends));
  return (a.area - b.area) - (c.area - d.area) + height * clamped_part;
}

/// One box's centre and direction, in the frame of another.
GENERIC struct Pose {
  real x;
  real y;
  real cosine;
  real sine;
};

/// Pairs are computed in the frame of the narrower box, where rounding errors sweep the least area.
GENERIC FUNCTION bool is_frame(OF_REAL(BasicRotatedBox) box, OF_REAL(BasicRotatedBox) other) {
  return box.breadth <= other.breadth;
}

GENERIC FUNCTION OF_REAL(Pose) pose_of(OF_REAL(BasicRotatedBox) a, OF_REAL(BasicRotatedBox) b) {
  const bool in_a = is_frame(a, b);
  const real cosine = in_a ? a.cosine : b.cosine;
  const real sine = in_a ? a.sine : b.sine;
  const real turn = a.cosine * b.sine - a.sine * b.cosine;
  // Both boxes are symmetric about their centres, so the offset's sign does not matter.
  const OF_REAL(Pose) pose = {(b.x - a.x) * cosine + (b.y - a.y) * sine,
                              (b.y - a.y) * cosine - (b.x - a.x) * sine,
                              a.cosine * b.cosine + a.sine * b.sine, in_a ? turn : -turn};
  return pose;
}

/// What rounding takes from a - b: Knuth's two-sum.
GENERIC FUNCTION real difference_error(real a, real b) {
  const real part = (a - b) - a;
  return (a - ((a - b) - part)) - (b + part);
}

/// What rounding the two products takes from a * b - c * d.
GENERIC FUNCTION real determinant_error(real a, real b, real c, real d) {
  return fma(a, b, -(a * b)) - fma(c, d, -(c * d));
}

/// Thin boxes overlap much only if they are nearly parallel. Then `y` and `sine` are small
/// differences of large terms, and this adds what rounding took from those. Other pairs are kept.
GENERIC FUNCTION OF_REAL(Pose) refined(OF_REAL(Pose) rough, OF_REAL(BasicRotatedBox) a,
                                       OF_REAL(BasicRotatedBox) b) {
  const bool in_a = is_frame(a, b);
  const real cosine = in_a ? a.cosine : b.cosine;
  const real sine = in_a ? a.sine : b.sine;
  const real y_error = determinant_error(b.y - a.y, cosine, b.x - a.x, sine) +
                       (difference_error(b.y, a.y) * cosine - difference_error(b.x, a.x) * sine) -
                       (in_a ? a.angle_error : b.angle_error) * rough.x;
  const real turn_error = determinant_error(a.cosine, b.sine, a.sine, b.cosine) +
                          (b.angle_error - a.angle_error) * rough.cosine;
  const real y = rough.y + y_error;
  const real turn = rough.sine + (in_a ? turn_error : -turn_error);
  const bool a_is_thin = is_thin(a.length, a.breadth);
  const bool b_is_thin = is_thin(b.length, b.breadth);
  const bool applies = a_is_thin || b_is_thin;
  const OF_REAL(Pose) pose = {rough.x, applies ? y : rough.y, rough.cosine,
                              applies ? turn : rough.sine};
  return pose;
}

/// At most either footprint. What is not above 0, such as NaN, means nothing in common.
GENERIC FUNCTION real footprint_intersection(OF_REAL(Pose) at, OF_REAL(BasicRotatedBox) a,
                                             OF_REAL(BasicRotatedBox) b) {
  const bool in_a = is_frame(a, b);
  // A half turn changes nothing, and mirroring y reverses a turn.
  const real area =
      area_within(in_a ? a.length : b.length, min_of(a.breadth, b.breadth), at.x,
                  at.cosine * at.sine < 0 ? -at.y : at.y, in_a ? b.length : a.length,
                  max_of(a.breadth, b.breadth), at.sine == 0 ? 1 : fabs(at.cosine), fabs(at.sine));
  return min_of(area, min_of(a.area, b.area));
}

/// The overlap of boxes of these sizes: from 0 to 1, and NaN if one is not finite.
GENERIC FUNCTION real overlap_given(real common, real first, real second, Overlap overlap) {
  const real ratio = overlap_of_areas(common, first, second, overlap);
  return common > 0 ? ratio : fabs(0 * first * second);
}

/// The overlap of boxes whose footprints share `area`. For flat ones it is overlap_given() of that.
GENERIC FUNCTION real volume_overlap(real area, OF_REAL(BasicRotatedBox) a,
                                     OF_REAL(BasicRotatedBox) b, Overlap overlap) {
  const real depth =
      min_of(0.5F * a.depth + 0.5F * b.depth - fabs(b.z - a.z), min_of(a.depth, b.depth));
  return overlap_given(area * max_of(depth, 0), a.area * a.depth, b.area * b.depth, overlap);
}

GENERIC FUNCTION real rotated_overlap(OF_REAL(BasicRotatedBox) a, OF_REAL(BasicRotatedBox) b,
                                      Overlap overlap) {
  OF_REAL(Pose) at = pose_of(a, b);
  if (is_thin(a.length, a.breadth) || is_thin(b.length, b.breadth)) at = refined(at, a, b);
  return volume_overlap(footprint_intersection(at, a, b), a, b, overlap);
}

END_MATH
