#pragma once

// How YOLO heads encode the box of the cell at (column, row). `t` is the cell's four box fields,
// and the result is in the network's pixels.

#include "math/box.h"
#include "math/exponential.h"
#include "math/trigonometry.h"

BEGIN_MATH

/// YOLOv5's coding. The fields have been through their sigmoid.
GENERIC FUNCTION OF_REAL(BasicBox) anchored_box(const real* t, real column, real row, real stride,
                                                real anchor_width, real anchor_height) {
  return box_from(kCxcywh, (2 * t[0] - 0.5F + column) * stride, (2 * t[1] - 0.5F + row) * stride,
                  4 * t[2] * t[2] * anchor_width, 4 * t[3] * t[3] * anchor_height);
}

/// YOLOX's coding: the centre's offset, and the logarithm of the size.
GENERIC FUNCTION OF_REAL(BasicBox) offset_box(const real* t, real column, real row, real stride) {
  return box_from(kCxcywh, (t[0] + column) * stride, (t[1] + row) * stride,
                  portable_exp(t[2]) * stride, portable_exp(t[3]) * stride);
}

/// YOLOv8's coding: the distances from the cell's centre to the left, top, right and bottom.
GENERIC FUNCTION OF_REAL(BasicBox) distance_box(const real* t, real column, real row, real stride) {
  return box_from(kXyxy, (column + 0.5F - t[0]) * stride, (row + 0.5F - t[1]) * stride,
                  (column + 0.5F + t[2]) * stride, (row + 0.5F + t[3]) * stride);
}

/// The class that an end-to-end head stores as a float, or -1 if that is no class.
FUNCTION int32_t class_label(float stored) {
  return stored >= 0 && stored <= 0x1p24F && stored == floor(stored) ? (int32_t)stored : -1;
}

/// Maps one coordinate from the network's input back into an image of this size.
FUNCTION float undo_letterbox(float value, float padding, float scale, float size) {
  const float mapped = divide_f32(value - padding, scale);
  return clamped(mapped, 0.0F, size);
}

/// Divides the x and y of a rotated box, (cx, cy, w, h, angle), by their scales, in place.
///
/// Unequal scales shear it into a parallelogram. The result is the rectangle of the same centre
/// and area whose long sides lie on that one's, and have their length.
GENERIC FUNCTION void unscale_rotated_box(real* box, real scale_x, real scale_y) {
  const real ratio = divide(scale_x, scale_y);
  real stretch = 1;  // Of the long side, beyond 1 / scale_x.
  int32_t longer = 2;
  if (ratio != 1) {
    const OF_REAL(Direction) width = direction_of(box[4]);
    const real cosine2 = width.cosine * width.cosine;
    const real sine2 = width.sine * width.sine;
    const bool is_wide = box[2] * box[2] * (cosine2 + sine2 * ratio * ratio) >=
                         box[3] * box[3] * (sine2 + cosine2 * ratio * ratio);
    longer = is_wide ? 2 : 3;
    // The long side's new direction, along and across its old one.
    const real along = is_wide ? cosine2 + sine2 * ratio : sine2 + cosine2 * ratio;
    const real across = width.cosine * width.sine * (is_wide ? ratio - 1 : 1 - ratio);
    // That vector's angle and length, without a library's atan2 and hypot, which differ between
    // backends. Each step squares the error, so six reach float32's precision from a right angle.
    real turn = 0;
    real step = 1;
    for (int32_t i = 0; i < 6 && fabs(step) > 1e-4F; ++i) {
      const OF_REAL(Direction) guess = direction_of(turn);
      const real miss = across * guess.cosine - along * guess.sine;
      stretch = along * guess.cosine + across * guess.sine;
      step = divide(miss, stretch + fabs(miss));
      turn += step;
    }
    box[4] += turn;
  }
  box[0] = divide(box[0], scale_x);
  box[1] = divide(box[1], scale_y);
  box[longer] = divide(box[longer] * stretch, scale_x);
  box[5 - longer] = divide(box[5 - longer], stretch * scale_y);
}

/// The upright box around a rotated one.
GENERIC FUNCTION OF_REAL(BasicBox) upright_bounds(const real* box) {
  const OF_REAL(Direction) turn = direction_of(box[4]);
  return box_from(kCxcywh, box[0], box[1], fabs(box[2] * turn.cosine) + fabs(box[3] * turn.sine),
                  fabs(box[2] * turn.sine) + fabs(box[3] * turn.cosine));
}

END_MATH
