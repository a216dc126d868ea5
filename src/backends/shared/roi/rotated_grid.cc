#include "backends/shared/roi/rotated_grid.h"

#include "math/trigonometry.h"

namespace foveal {
namespace {

/// The most samples along an axis whose halves float32 and float64 count exactly. A box with more
/// than the second takes none: any map is a vanishing part of it.
constexpr int64_t kMaxFloat32Count = int64_t{1} << 23;
constexpr double kMaxCount = 0x1p51;
/// How far from the first and last pixels samples are looked for: one pixel, and one for rounding.
constexpr double kMargin = 2;

template <class Real>
GridAxis grid_axis(Real length, int64_t bins, int64_t sampling_ratio) {
  const double per_bin = sampling_ratio > 0 ? static_cast<double>(sampling_ratio)
                                            : std::ceil(length / static_cast<Real>(bins));
  const double count = per_bin * static_cast<double>(bins);
  if (!(std::isfinite(length) && count > 0 && count <= kMaxCount)) return {};
  GridAxis axis{static_cast<int64_t>(per_bin), static_cast<int64_t>(count), length, count};
  if (!std::isfinite(length * static_cast<Real>(count))) {
    axis.length = length / static_cast<Real>(count);
    axis.divisor = 1;
  }
  return axis;
}

std::array<int64_t, 2> samples_of(const GridAxis& axis, int64_t bin) {
  return {bin * axis.per_bin, (bin + 1) * axis.per_bin};
}

/// The part of `range` whose offsets, times `slope`, are from `low` to `high`.
std::array<int64_t, 2> narrowed(std::array<int64_t, 2> range, const GridAxis& axis, double slope,
                                double low, double high) {
  const double step = slope * axis.step();
  if (step == 0) return {range[0], low <= 0 && high >= 0 ? range[1] : range[0]};
  if (step < 0) std::swap(low, high);
  const auto index = [&](double i) {
    return static_cast<int64_t>(std::fmin(std::fmax(i, range[0]), range[1]));
  };
  return {index(std::ceil(low / step - axis.centred(0))),
          index(std::floor(high / step - axis.centred(0)) + 1)};
}

}  // namespace

RotatedGrid::RotatedGrid(const backend::RoiSampling& rois, int64_t box, DType features,
                         Size2d pooled_size, Size2d map_size)
    : bins(pooled_size),
      map(map_size),
      is_float64(features == DType::Float64 || rois.corners.dtype == DType::Float64) {
  is_float64 ? place<double>(rois, box) : place<float>(rois, box);
  if (std::max({rows.count, columns.count, map.height, map.width}) > kMaxFloat32Count)
    is_float64 = true;
}

template <class Real>
void RotatedGrid::place(const backend::RoiSampling& rois, int64_t box) {
  const auto field = [&](int i) {
    return load_as<Real>(rois.corners, offset_of(rois.corners, box, i));
  };
  const auto scale = static_cast<Real>(rois.spatial_scale);
  const Real angle = field(4);
  if (!std::isfinite(angle) || map.height == 0 || map.width == 0) return;
  const Direction<Real> turn = direction_of(angle);
  Real x = field(0) * scale;
  Real y = field(1) * scale;
  Real width = field(2) * scale;
  Real height = field(3) * scale;
  if (rois.aligned) {
    x -= Real{0.5};
    y -= Real{0.5};
  } else {
    // Like an upright box, it grows away from its first corner.
    const Real across = std::max<Real>(1 - width, 0) / 2;
    const Real down = std::max<Real>(1 - height, 0) / 2;
    x += across * turn.cosine - down * turn.sine;
    y += across * turn.sine + down * turn.cosine;
    width = std::max<Real>(width, 1);
    height = std::max<Real>(height, 1);
  }
  const GridAxis down = grid_axis(height, bins.height, rois.sampling_ratio);
  const GridAxis across = grid_axis(width, bins.width, rois.sampling_ratio);
  if (!std::isfinite(x) || !std::isfinite(y) || down.count == 0 || across.count == 0) return;
  rows = down;
  columns = across;
  centre_x = x;
  centre_y = y;
  cosine = turn.cosine;
  sine = turn.sine;
}

Footprint RotatedGrid::footprint() const {
  if (rows.count == 0) return {};
  // Each step of position() is monotonic, so the extremes are at the corners, even when rounded.
  const std::array corners{position(0, 0), position(0, columns.count - 1),
                           position(rows.count - 1, 0),
                           position(rows.count - 1, columns.count - 1)};
  const auto reach = [&](int axis, int64_t length) {
    const auto [low, high] =
        std::minmax({corners[0][axis], corners[1][axis], corners[2][axis], corners[3][axis]});
    return pixels_between(low, high, length);
  };
  const auto [top, bottom] = reach(0, map.height);
  const auto [left, right] = reach(1, map.width);
  return top < bottom && left < right ? Footprint{0, top, bottom, left, right} : Footprint{};
}

RotatedGrid::Range RotatedGrid::rows_near_map(int64_t bin_y) const {
  // The map's shadow on the box's own vertical axis.
  const double half_height = static_cast<double>(map.height - 1) / 2;
  const double half_width = static_cast<double>(map.width - 1) / 2;
  const double middle = (half_height - centre_y) * cosine - (half_width - centre_x) * sine;
  const double reach =
      (half_height + kMargin) * std::abs(cosine) + (half_width + kMargin) * std::abs(sine);
  return narrowed(samples_of(rows, bin_y), rows, 1, middle - reach, middle + reach);
}

RotatedGrid::Range RotatedGrid::columns_near_map(int64_t bin_x, int64_t first_row,
                                                 int64_t last_row) const {
  Range range = samples_of(columns, bin_x);
  const auto clip = [&](double centre, double per_row, double per_column, int64_t length) {
    const auto [low, high] = std::minmax({centre + rows.offset<double>(first_row) * per_row,
                                          centre + rows.offset<double>(last_row) * per_row});
    const double end = static_cast<double>(length - 1) + kMargin;
    range = narrowed(range, columns, per_column, -kMargin - high, end - low);
  };
  clip(centre_x, -sine, cosine, map.width);
  clip(centre_y, cosine, sine, map.height);
  return range;
}

}  // namespace foveal
