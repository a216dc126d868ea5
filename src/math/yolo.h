#pragma once

// How YOLO heads encode the box of the cell at (column, row). `t` is the cell's four box fields,
// and the result is in the network's pixels.

#include "math/box.h"
#include "math/exponential.h"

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

END_MATH
