#pragma once

// A spatial index of 3D boxes: grids whose cells are hashed into buckets, each of which lists the
// boxes that reach its cells. Hashing makes the memory follow the boxes, however far apart they
// are. An item's main grid has cells of its median box's size, and boxes that are far larger or
// smaller get grids of their own.

#include "backends/shared/points/box_frame.h"

namespace foveal::cpu {

template <class Real>
struct BoxGrid {
  /// Rises with the coordinate, so a box's points lie between the cells of its bounds.
  [[gnu::always_inline]] int32_t cell(int axis, Real coordinate) const {
    constexpr Real kMaxCell = 1 << 30;
    const Real at = coordinate * scale[axis] + shift[axis];
    const Real low = at > -kMaxCell ? at : -kMaxCell;  // Also for NaN.
    return static_cast<int32_t>(low < kMaxCell ? low : kMaxCell);
  }

  /// Multiplicative hashing, by the powers of the inverse of the root of x^4 = x + 1. Like the
  /// golden ratio in one dimension, they spread neighbouring cells evenly.
  [[gnu::always_inline]] uint32_t bucket(uint32_t x, uint32_t y, uint32_t z) const {
    return (x * 0xD1B54A33U + y * 0xABC98389U + z * 0x8CB92BA7U) >> unused_bits;
  }

  Xyz<Real> scale;  ///< Cells per unit
  Xyz<Real> shift;
  int unused_bits;
  const int32_t* starts;  ///< Of each bucket's boxes, and the end of the last's
  const int32_t* boxes;   ///< Rising within each bucket
};

/// The grids of one item's boxes, in `scratch`. Each box that can hold a point is in one of them.
template <class Real>
std::span<const BoxGrid<Real>> grids_of(std::span<const BoxFrame<Real>> boxes, Scratch& scratch);

}  // namespace foveal::cpu
