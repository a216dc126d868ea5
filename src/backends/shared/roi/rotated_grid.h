#pragma once

// Where rotated RoIAlign takes its samples: on a grid along the box's sides, which the bins divide.
// A sample that is one rounding error past the edge of the map changes a result by much more than
// rounding, so the SIMD loops repeat the steps of position() exactly.

#include <limits>

#include "backends/shared/roi/geometry.h"

namespace foveal {

/// A weight that underflowed to zero would turn Inf into NaN.
template <class Weight>
inline constexpr Weight kLeastWeight = std::numeric_limits<Weight>::denorm_min();

/// The rows or the columns of a box's samples, across all its bins.
struct GridAxis {
  int64_t per_bin = 0;
  int64_t count = 0;
  /// Samples are length / divisor apart. Dividing last keeps round positions exact.
  double length = 0;
  double divisor = 1;

  double step() const { return length / divisor; }
  /// The steps from the box's centre to a sample.
  double centred(int64_t index) const { return static_cast<double>(2 * index + 1 - count) / 2; }

  template <class Real>
  Real offset(int64_t index) const {
    return static_cast<Real>(centred(index)) * static_cast<Real>(length) /
           static_cast<Real>(divisor);
  }
};

/// A rectangle of a grid's samples: whole bins, or a part of one.
struct Patch {
  int64_t first_row;
  int64_t first_column;
  Size2d per_bin;
  Size2d bins = 1;
};

/// The samples of one box. Lengths are in pixels of the map.
class RotatedGrid {
 public:
  /// The largest patch of one bin.
  static constexpr int64_t kPatchRows = 8;
  static constexpr int64_t kPatchColumns = 32;

  /// `pooled_size` is the box's bins.
  RotatedGrid(const backend::RoiSampling& rois, int64_t box, DType features, Size2d pooled_size,
              Size2d map_size);

  /// The weight of a sample in its bin.
  double share() const {
    return 1 / (static_cast<double>(rows.per_bin) * static_cast<double>(columns.per_bin));
  }

  /// As (y, x).
  std::array<double, 2> position(int64_t row, int64_t column) const {
    return is_float64 ? position_in<double>(row, column) : position_in<float>(row, column);
  }

  /// The pixels that samples can touch. The image is left to the caller.
  Footprint footprint() const;

  /// Calls visit(patch) for patches that have all of a bin's samples on the map. With adaptive
  /// sampling, the time is bounded by the map, however large the bin.
  template <class Visitor>
  void for_each_patch(int64_t bin, const Visitor& visit) const {
    const auto [top, bottom] = rows_near_map(bin / bins.width);
    for (int64_t row = top; row < bottom; row += kPatchRows) {
      const int64_t height = std::min(kPatchRows, bottom - row);
      const auto [left, right] = columns_near_map(bin % bins.width, row, row + height - 1);
      for (int64_t column = left; column < right; column += kPatchColumns)
        visit(Patch{row, column, {height, std::min(kPatchColumns, right - column)}});
    }
  }

  /// Calls visit(y, x, weight) for the one to four pixels around each sample of a bin.
  template <class Visitor>
  void for_each_tap(int64_t bin, const Visitor& visit) const {
    const double weight = share();
    for_each_patch(bin, [&](const Patch& patch) {
      for (int64_t i = 0; i < patch.per_bin.height; ++i) {
        for (int64_t j = 0; j < patch.per_bin.width; ++j) {
          const auto at = position(patch.first_row + i, patch.first_column + j);
          for_each_neighbour(at[0], map.height, [&](int64_t y, double weight_y) {
            for_each_neighbour(at[1], map.width, [&](int64_t x, double weight_x) {
              visit(y, x, std::max(weight * weight_y * weight_x, kLeastWeight<double>));
            });
          });
        }
      }
    });
  }

  Size2d bins;
  Size2d map;
  /// Both are empty for a box without samples.
  GridAxis rows;
  GridAxis columns;
  double centre_x = 0;
  double centre_y = 0;
  double cosine = 1;
  double sine = 0;
  /// Otherwise the numbers above, and the steps of position(), are float32.
  bool is_float64;

 private:
  using Range = std::array<int64_t, 2>;

  template <class Real>
  void place(const backend::RoiSampling& rois, int64_t box);
  Range rows_near_map(int64_t bin_y) const;
  Range columns_near_map(int64_t bin_x, int64_t first_row, int64_t last_row) const;

  template <class Real>
  std::array<double, 2> position_in(int64_t row, int64_t column) const {
    const Real down = rows.offset<Real>(row);
    const Real across = columns.offset<Real>(column);
    const auto c = static_cast<Real>(cosine);
    const auto s = static_cast<Real>(sine);
    return {static_cast<Real>(centre_y) + across * s + down * c,
            static_cast<Real>(centre_x) + across * c - down * s};
  }

  template <class Visitor>
  static void for_each_neighbour(double t, int64_t length, const Visitor& visit) {
    const auto edge = static_cast<double>(length);
    if (!(t >= -1 && t <= edge)) return;
    t = std::clamp(t, 0.0, edge - 1);
    const auto low = static_cast<int64_t>(t);
    const double fraction = t - static_cast<double>(low);
    visit(low, 1 - fraction);
    if (fraction > 0) visit(low + 1, fraction);
  }
};

}  // namespace foveal
