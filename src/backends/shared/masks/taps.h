#pragma once

// Which cells of its grid a mask's pixel reads. One linear resize reaches two cells along each
// axis, and two in a row reach three.

#include <algorithm>
#include <cmath>

#include "foveal/backend/masks.h"

namespace foveal {

/// Along one axis, a pixel starts from the value of `cell`, and takes these shares of the step to
/// the next cell and of the step after that. So equal cells give exactly their value.
template <class Real>
struct MaskTaps {
  int32_t cell;  ///< From -1 to the number of cells. Those outside the grid are zero.
  Real near;
  Real far;

  /// value(i) is that of the i-th cell from `cell`.
  template <class Value>
  Real blend(int taps, const Value& value) const {
    const Real two = value(0) + near * (value(1) - value(0));
    return taps == 2 ? two : two + far * (value(2) - value(1));
  }
};

/// The cells [first, first + count) of one axis.
struct CellRange {
  int64_t first;
  int64_t count;

  int64_t end() const { return first + count; }
  bool contains(int64_t cell) const { return cell >= first && cell < end(); }
  CellRange joined(CellRange other) const {
    const int64_t begin = std::min(first, other.first);
    return {begin, std::max(end(), other.end()) - begin};
  }
};

class MaskAxis {
 public:
  MaskAxis(const backend::ResampleMasks::Axis& axis, int64_t cells,
           const backend::ResampleMasks& call)
      : axis_(axis),
        samples_(static_cast<double>(cells) * call.subdivision),
        cells_per_sample_(1 / call.subdivision),
        first_cell_(call.pads_with_zeros ? -1 : 0),
        last_cell_(static_cast<double>(call.pads_with_zeros ? cells : cells - 1)) {}

  /// Without branches, so that a loop over pixels is vectorised.
  template <class Real>
  [[gnu::always_inline]] MaskTaps<Real> taps(int32_t pixel) const {
    // Dividing first is exact for a pixel on either edge of the grid.
    const double exact = (pixel + 0.5 - axis_.start) / axis_.length * samples_ - 0.5;
    const double position = clamp(exact, axis_.first, axis_.last);
    const double sample = std::floor(position);
    const double share = position - sample;
    const double before = in_cells(sample);
    const double after = in_cells(sample + 1);
    const double cell = std::floor(before);
    const double near = before - cell + share * (clamp(after, cell, cell + 1) - before);
    const double far = share * clamp(after - cell - 1, 0, 1);
    return {static_cast<int32_t>(cell), static_cast<Real>(near), static_cast<Real>(far)};
  }

  /// The cells that `count` pixels read, where `count` is at least 1.
  CellRange cells_under(int64_t first_pixel, int64_t count, int tap_count) const {
    const int64_t first = taps<double>(static_cast<int32_t>(first_pixel)).cell;
    const int64_t last = taps<double>(static_cast<int32_t>(first_pixel + count - 1)).cell;
    return {first, last - first + tap_count};
  }

 private:
  /// Unlike std::clamp, by value: a choice between references stays a branch.
  [[gnu::always_inline]] static double clamp(double value, double low, double high) {
    value = value > low ? value : low;
    return value < high ? value : high;
  }

  [[gnu::always_inline]] double in_cells(double sample) const {
    return clamp((sample + 0.5) * cells_per_sample_ - 0.5, first_cell_, last_cell_);
  }

  backend::ResampleMasks::Axis axis_;
  double samples_;
  double cells_per_sample_;
  double first_cell_;
  double last_cell_;
};

/// Both axes of mask `k`, and the cells under its window, which must not be empty.
struct MaskPatch {
  MaskPatch(const backend::ResampleMasks& call, int64_t k)
      : taps(call.subdivision == 1 ? 2 : 3),
        x(call.placements[k].x, call.planes.shape[2], call),
        y(call.placements[k].y, call.planes.shape[1], call),
        columns(x.cells_under(call.windows[k].left, call.windows[k].width, taps)),
        rows(y.cells_under(call.windows[k].top, call.windows[k].height, taps)) {}

  int taps;
  MaskAxis x;
  MaskAxis y;
  CellRange columns;
  CellRange rows;
};

}  // namespace foveal
