#pragma once

// yolo_box's formulas, which are those of YOLOv3 and PP-YOLO.

#include "math/box.h"
#include "math/exponential.h"
#include "math/logarithm.h"

BEGIN_MATH

/// An anchor's channels start with the box's four.
enum { kObjectnessField = 4, kFirstClassField = 5 };

/// objectness^(1 - factor) iou^factor, of two probabilities.
GENERIC FUNCTION real iou_aware_confidence(real objectness, real overlap, real factor) {
  if (factor == 0) return objectness;
  if (factor == 1) return overlap;
  return portable_exp((1 - factor) * portable_log(objectness) + factor * portable_log(overlap));
}

/// The sizes along one axis.
GENERIC struct HeadAxis {
  real cells;
  real input;  ///< The network's, in pixels. The anchor is in the same pixels.
  real anchor;
  real image;
};

/// A box's two sides in the image. `position` is the sigmoid of its logit, and `size_factor` the
/// exponential of its own.
GENERIC FUNCTION OF_REAL(BoxAxis) sides_in_image(OF_REAL(HeadAxis) axis, real cell, real position,
                                                 real size_factor, real scale, bool clips) {
  const real shift = scale * position - 0.5F * (scale - 1);
  const real center = divide((cell + shift) * axis.image, axis.cells);
  const real half_size = 0.5F * divide(size_factor * axis.anchor * axis.image, axis.input);
  OF_REAL(BoxAxis) sides = {center - half_size, center + half_size};
  if (clips) {
    sides.first = max_of(sides.first, 0);
    sides.second = min_of(sides.second, axis.image - 1);
  }
  return sides;
}

END_MATH
