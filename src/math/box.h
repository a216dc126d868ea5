#pragma once

// Axis-aligned boxes: their formats, area and IoU.

#include "math/portable.h"

#ifdef __cplusplus
#include "foveal/box_format.h"
#include "foveal/overlap.h"

namespace foveal {
inline constexpr BoxFormat kXyxy = BoxFormat::Xyxy;
inline constexpr BoxFormat kXywh = BoxFormat::Xywh;
inline constexpr BoxFormat kCxcywh = BoxFormat::Cxcywh;
inline constexpr Overlap kIou = Overlap::Iou;
inline constexpr Overlap kIos = Overlap::Ios;
inline constexpr Overlap kIof = Overlap::Iof;
}  // namespace foveal
#else
typedef int BoxFormat;
enum { kXyxy, kXywh, kCxcywh };
typedef int Overlap;
enum { kIou, kIos, kIof };
#endif

BEGIN_MATH

GENERIC struct ALIGNED_ON_GPU(16) BasicBox {
  real x1;
  real y1;
  real x2;
  real y2;
};

#ifdef __cplusplus
using Box = BasicBox<float>;
#endif

/// One axis of a box in any format: fields 0 and 2, or 1 and 3.
GENERIC struct BoxAxis {
  real first;
  real second;
};

/// A number that both formats hold is kept exactly.
GENERIC FUNCTION OF_REAL(BoxAxis) convert_axis(BoxFormat from, BoxFormat to, real a, real b) {
  OF_REAL(BoxAxis) axis = {a, b};
  if (from == to) return axis;
  if (from == kXyxy) {
    if (to == kCxcywh) axis.first = 0.5F * (a + b);
    axis.second = b - a;
  } else {
    if (to == kCxcywh) axis.first = a + 0.5F * b;
    if (from == kCxcywh) axis.first = a - 0.5F * b;
    if (to == kXyxy) axis.second = a + (from == kCxcywh ? 0.5F * b : b);
  }
  return axis;
}

/// The corners of a box whose four fields are in `format`.
GENERIC FUNCTION OF_REAL(BasicBox) box_from(BoxFormat format, real a, real b, real c, real d) {
  const OF_REAL(BoxAxis) x = convert_axis(format, kXyxy, a, c);
  const OF_REAL(BoxAxis) y = convert_axis(format, kXyxy, b, d);
  const OF_REAL(BasicBox) box = {x.first, y.first, x.second, y.second};
  return box;
}

GENERIC FUNCTION real box_area(OF_REAL(BasicBox) box) {
  return (box.x2 - box.x1) * (box.y2 - box.y1);
}

/// Zero times an infinity or a NaN is NaN, so this takes one branch instead of four.
GENERIC FUNCTION bool box_is_finite(OF_REAL(BasicBox) box) {
  return (0 * box.x1 + 0 * box.y1) + (0 * box.x2 + 0 * box.y2) == 0;
}

/// A cheap test without branches. If it fails, the IoU is above no threshold.
GENERIC FUNCTION bool boxes_intersect(OF_REAL(BasicBox) a, OF_REAL(BasicBox) b) {
  return (a.x1 < b.x2) & (b.x1 < a.x2) & (a.y1 < b.y2) & (b.y1 < a.y2);
}

GENERIC FUNCTION real intersection_area(OF_REAL(BasicBox) a, OF_REAL(BasicBox) b) {
  const real width = min_of(a.x2, b.x2) - max_of(a.x1, b.x1);
  const real height = min_of(a.y2, b.y2) - max_of(a.y1, b.y1);
  return max_of(width, 0) * max_of(height, 0);
}

/// The intersection over the smaller area, as NMS compares it. Like the IoU, it is above no
/// threshold if either box is empty or inverted, or its area overflows.
GENERIC FUNCTION real ios(OF_REAL(BasicBox) a, OF_REAL(BasicBox) b) {
  const real smaller = min_of(box_area(a), box_area(b));
  return divide(intersection_area(a, b), smaller + (0 * box_area(a) + 0 * box_area(b)));
}

/// The IoU that NMS compares. It is zero or NaN, and so above no threshold, if either box is empty
/// or inverted.
GENERIC FUNCTION real iou(OF_REAL(BasicBox) a, OF_REAL(BasicBox) b) {
  const real intersection = intersection_area(a, b);
  return divide(intersection, box_area(a) + box_area(b) - intersection);
}

/// The overlap of two boxes of areas `first` and `second` that have `common` in common.
GENERIC FUNCTION real overlap_of_areas(real common, real first, real second, Overlap overlap) {
  const real single = overlap == kIof ? first : min_of(first, second);
  return divide(common, overlap == kIou ? first + second - common : single);
}

/// What box_iou returns: zero for empty boxes too, and NaN if a box is not finite.
GENERIC FUNCTION real reported_overlap(OF_REAL(BasicBox) a, OF_REAL(BasicBox) b, Overlap overlap) {
  if (!box_is_finite(a) || !box_is_finite(b) || isnan(box_area(a) + box_area(b))) return NAN;
  const real common = intersection_area(a, b);
  return common > 0 ? overlap_of_areas(common, box_area(a), box_area(b), overlap) : 0;
}

END_MATH
