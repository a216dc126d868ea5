#pragma once

// Where deformable attention takes a sample. The gradient of a location jumps at the edge of a
// cell, so all backends use these very steps.

#include "math/portable.h"

BEGIN_MATH

/// The square of four pixels around a sample. Corner k is at (row + k / 2, column + k % 2).
GENERIC struct SampleCell {
  int32_t row;  ///< From -1, as is `column`.
  int32_t column;
  int32_t corners;  ///< Bit k is set if corner k is on the map. With none, the rest is zero too.
  real down;        ///< The sample's distance from corner 0, as is `right`.
  real right;
};

/// (x, y) runs from 0 to 1 across a map, and may be any number. Sides are at most 2^24.
GENERIC FUNCTION OF_REAL(SampleCell) sample_cell(real x, real y, int32_t height, int32_t width,
                                                 bool is_discrete) {
  OF_REAL(SampleCell) cell = {0, 0, 0, 0, 0};
  real row = y * (real)height - 0.5F;
  real column = x * (real)width - 0.5F;
  if (is_discrete) {
    row = floor(clamped(y * (real)height + 0.5F, (real)0, (real)(height - 1)));
    column = floor(clamped(x * (real)width + 0.5F, (real)0, (real)(width - 1)));
  }
  if (height > 0 && row >= -1 && row < (real)height && column >= -1 && column < (real)width) {
    cell.row = (int32_t)floor(row);
    cell.column = (int32_t)floor(column);
    cell.down = row - floor(row);
    cell.right = column - floor(column);
    const int32_t across = (cell.column >= 0 ? 1 : 0) + (cell.column + 1 < width ? 2 : 0);
    cell.corners = (cell.row >= 0 ? across : 0) + (cell.row + 1 < height ? 4 * across : 0);
    if (is_discrete) cell.corners = 1;
  }
  return cell;
}

/// A corner's share of a sample's weight.
GENERIC FUNCTION real corner_weight(real weight, real down, real right, int32_t corner) {
  return weight * (corner < 2 ? 1 - down : down) * (corner % 2 == 0 ? 1 - right : right);
}

/// A bilinear sample, and its derivatives per pixel.
GENERIC struct SampleSlopes {
  real value;
  real along_x;
  real along_y;
};

/// `at` holds the four corners, with zero for those off the map.
GENERIC FUNCTION OF_REAL(SampleSlopes) sample_slopes(const real* at, real down, real right) {
  const real top = (1 - right) * at[0] + right * at[1];
  const real bottom = (1 - right) * at[2] + right * at[3];
  const OF_REAL(SampleSlopes) slopes = {(1 - down) * top + down * bottom,
                                        (1 - down) * (at[1] - at[0]) + down * (at[3] - at[2]),
                                        bottom - top};
  return slopes;
}

END_MATH
