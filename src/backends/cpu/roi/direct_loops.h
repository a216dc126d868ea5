#pragma once

// Scalar loops that use the map where it lies, with any strides. A box's axes are worked out on
// the stack, and serve a group of channels at a time.

#include <limits>

#include "backends/shared/roi/bins.h"

namespace foveal::cpu {

/// Along each axis of a box, in bins or in samples.
inline constexpr int64_t kMaxDirectSteps = 256;

template <Pooling kPooling, class W>
struct DirectAxis {
  /// A sample's two pixels, as offsets. No weight is zero, which would turn Inf into NaN.
  struct Sample {
    int64_t low;
    int64_t high;
    W low_weight;
    W high_weight;
  };

  /// A bin's pixels or samples.
  struct Side {
    int32_t first;
    int32_t end;
    bool has_zero;  ///< As in BinSide.
  };

  void cut(const PixelAxis<W>& axis, int64_t bins, int64_t /*stride*/) {
    for (int64_t bin = 0; bin < bins; ++bin) {
      const auto [first, end] = axis.pixels(bin);
      sides[bin] = {first, std::max(first, end), false};
    }
  }

  void cut(const RoiAxis<W>& axis, int64_t bins, int64_t stride) {
    const W share = is_mean(kPooling) ? 1 / axis.grid() : 1;
    int32_t count = 0;
    for (int64_t bin = 0; bin < bins; ++bin) {
      const int32_t first = count;
      bool has_zero = false;
      axis.for_each_sample(bin, [&](double position) {
        const auto pixel = static_cast<int32_t>(position);
        const auto fraction = static_cast<W>(position - pixel);
        const int64_t low = pixel * stride;
        if (fraction > 0) {
          samples[count++] = {low, low + stride, (1 - fraction) * share, fraction * share};
        } else {
          const W weight = kPooling == Pooling::MaxCorner ? 1 : share / 2;
          samples[count++] = {low, low, weight, weight};
          has_zero = kPooling == Pooling::MaxCorner;
        }
      });
      const bool lacks_some = count == first || static_cast<W>(count - first) < axis.grid();
      sides[bin] = {first, count, has_zero || lacks_some};
    }
  }

  std::span<const Sample> samples_of(const Side& side) const {
    return {samples + side.first, samples + side.end};
  }

  Side sides[kMaxDirectSteps];
  Sample samples[takes_pixels(kPooling) ? 1 : kMaxDirectSteps];
};

template <Pooling kPooling, class W>
class DirectBox {
  using Side = typename DirectAxis<kPooling, W>::Side;
  template <class T, size_t kCount>
  using Each = std::array<T, kCount>;

 public:
  DirectBox(Size2d bins, Size2d map, Size2d strides) : bins_(bins), map_(map), strides_(strides) {}

  void cut(const backend::RoiSampling& rois, BinRounding rounding, int64_t box, bool has_image) {
    const auto [rows, columns] = axes_of<takes_pixels(kPooling), W>(
        kPooling, rounding, rois, box, bins_, has_image ? map_ : Size2d{0});
    rows_.cut(rows, bins_.height, strides_.height);
    columns_.cut(columns, bins_.width, strides_.width);
  }

  /// Bin (i, j) of each plane.
  template <size_t kCount>
  Each<W, kCount> pool(const Each<const W*, kCount>& planes, int64_t i, int64_t j) const {
    const Side& rows = rows_.sides[i];
    const Side& columns = columns_.sides[j];
    Each<W, kCount> results;
    results.fill(is_mean(kPooling) ? 0 : -std::numeric_limits<W>::infinity());
    if constexpr (takes_pixels(kPooling)) {
      pool_pixels(planes, rows, columns, results);
    } else {
      pool_samples(planes, rows, columns, results);
    }
    const bool has_zero =
        takes_pixels(kPooling) ? area_of(rows, columns) == 0 : rows.has_zero || columns.has_zero;
    if (!is_mean(kPooling) && has_zero) {
      for (W& result : results) result = larger(0, result);
    }
    return results;
  }

  /// y * W + x of the bin's first pixel that has this value, which is its maximum.
  int32_t find(const W* plane, int64_t i, int64_t j, W maximum) const {
    int64_t found = -1;
    // Backwards and to the end, since an early exit would be unpredictable.
    for (int64_t y = rows_.sides[i].end - 1; y >= rows_.sides[i].first; --y) {
      for (int64_t x = columns_.sides[j].end - 1; x >= columns_.sides[j].first; --x)
        found += (y * map_.width + x - found) & -int64_t{plane[offset_of(y, x)] == maximum};
    }
    return maximum > -std::numeric_limits<W>::infinity() ? static_cast<int32_t>(found) : -1;
  }

  /// The adjoint of a mean.
  void spread(W* plane, int64_t i, int64_t j, W grad) const {
    const Side& rows = rows_.sides[i];
    const Side& columns = columns_.sides[j];
    if constexpr (takes_pixels(kPooling)) {
      const W share = grad / area_of(rows, columns);
      for (int64_t y = rows.first; y < rows.end; ++y) {
        for (int64_t x = columns.first; x < columns.end; ++x) {
          keep_scalar();
          plane[offset_of(y, x)] += share;
        }
      }
    } else {
      for (const auto y : rows_.samples_of(rows)) {
        for (const auto x : columns_.samples_of(columns)) {
          plane[y.low + x.low] += x.low_weight * (y.low_weight * grad);
          plane[y.low + x.high] += x.high_weight * (y.low_weight * grad);
          plane[y.high + x.low] += x.low_weight * (y.high_weight * grad);
          plane[y.high + x.high] += x.high_weight * (y.high_weight * grad);
        }
      }
    }
  }

 private:
  /// Keeps `best` if `value` is NaN.
  static W larger(W value, W best) { return value > best ? value : best; }

  /// Stops the compiler from vectorising a loop of a few pixels, whose set-up would cost more.
  static void keep_scalar() { asm volatile(""); }

  static W area_of(const Side& rows, const Side& columns) {
    return static_cast<W>(int64_t{rows.end - rows.first} * (columns.end - columns.first));
  }

  int64_t offset_of(int64_t y, int64_t x) const { return y * strides_.height + x * strides_.width; }

  // A mean sums each row apart, which keeps the rounding errors of a large bin small.

  template <size_t kCount>
  void pool_pixels(const Each<const W*, kCount>& planes, const Side& rows, const Side& columns,
                   Each<W, kCount>& results) const {
    const W share = is_mean(kPooling) ? 1 / area_of(rows, columns) : 0;
    for (int64_t y = rows.first; y < rows.end; ++y) {
      Each<W, kCount> sums{};
      for (int64_t x = columns.first; x < columns.end; ++x) {
        keep_scalar();
        for (size_t c = 0; c < kCount; ++c) {
          const W value = planes[c][offset_of(y, x)];
          is_mean(kPooling) ? sums[c] += share * value : results[c] = larger(value, results[c]);
        }
      }
      for (size_t c = 0; c < kCount && is_mean(kPooling); ++c) results[c] += sums[c];
    }
  }

  template <size_t kCount>
  void pool_samples(const Each<const W*, kCount>& planes, const Side& rows, const Side& columns,
                    Each<W, kCount>& results) const {
    for (const auto& y : rows_.samples_of(rows)) {
      Each<W, kCount> sums{};
      for (const auto& x : columns_.samples_of(columns)) {
        for (size_t c = 0; c < kCount; ++c) {
          const W upper_left = planes[c][y.low + x.low];
          const W upper_right = planes[c][y.low + x.high];
          const W lower_left = planes[c][y.high + x.low];
          const W lower_right = planes[c][y.high + x.high];
          W& best = results[c];
          if constexpr (kPooling == Pooling::MaxCorner) {
            best = larger(y.low_weight * x.low_weight * upper_left, best);
            best = larger(y.low_weight * x.high_weight * upper_right, best);
            best = larger(y.high_weight * x.low_weight * lower_left, best);
            best = larger(y.high_weight * x.high_weight * lower_right, best);
          } else {
            const W upper = x.low_weight * upper_left + x.high_weight * upper_right;
            const W lower = x.low_weight * lower_left + x.high_weight * lower_right;
            const W sample = y.low_weight * upper + y.high_weight * lower;
            is_mean(kPooling) ? sums[c] += sample : best = larger(sample, best);
          }
        }
      }
      for (size_t c = 0; c < kCount && is_mean(kPooling); ++c) results[c] += sums[c];
    }
  }

  Size2d bins_;
  Size2d map_;
  Size2d strides_;
  DirectAxis<kPooling, W> rows_;
  DirectAxis<kPooling, W> columns_;
};

}  // namespace foveal::cpu
