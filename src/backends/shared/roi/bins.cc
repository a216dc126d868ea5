#include "backends/shared/roi/bins.h"

#include <cstdlib>

namespace foveal {
namespace {

/// One axis of one box, cut into bins of whole pixels. Neighbouring bins may share one.
template <class Real>
class PixelAxis {
 public:
  /// `is_inclusive`: whether the pixel at the box's far side belongs to it.
  PixelAxis(Real from, Real to, Real scale, BinRounding rounding, bool is_inclusive, int64_t bins,
            int64_t length)
      : rounding_(rounding), bins_(bins), length_(static_cast<double>(length)) {
    const bool is_rfcn = rounding == BinRounding::Rfcn;
    start_ = is_rfcn ? std::round(from) * scale : std::round(from * scale);
    const double end = is_rfcn ? (std::round(to) + 1) * scale
                               : std::round(to * scale) + (is_inclusive ? 1.0 : 0.0);
    is_finite_ = std::isfinite(end - start_);
    extent_ = std::max(end - start_, is_rfcn ? 0.1 : 1.0);
  }

  /// The bin's pixels on the map, as [first, end).
  std::array<int32_t, 2> pixels(int64_t bin) const {
    if (!is_finite_) return {0, 0};
    const auto on_map = [&](double t) { return static_cast<int32_t>(std::clamp(t, 0.0, length_)); };
    if (rounding_ == BinRounding::Rfcn) {
      return {on_map(std::floor(edge(bin))), on_map(std::ceil(edge(bin + 1)))};
    }
    if (rounding_ == BinRounding::Exact && extent_ < 0x1p62) {
      // Apart, so that no product overflows.
      const auto [whole, rest] = std::div(static_cast<int64_t>(extent_), bins_);
      const int64_t first = bin * whole + floor_div(bin * rest, bins_);
      const int64_t end = (bin + 1) * whole + ceil_div((bin + 1) * rest, bins_);
      return {on_map(start_ + static_cast<double>(first)),
              on_map(start_ + static_cast<double>(end))};
    }
    // Halved, which rounds alike, so that the extent cannot overflow Real.
    const Real size = static_cast<Real>(extent_ / 2) / static_cast<Real>(bins_);
    return {on_map(start_ + std::floor(2.0 * (static_cast<Real>(bin) * size))),
            on_map(start_ + std::ceil(2.0 * (static_cast<Real>(bin + 1) * size)))};
  }

 private:
  /// Rounded to the corners' precision, so that their own rounding errors do not add a pixel.
  Real edge(int64_t bin) const {
    const double share = static_cast<double>(bin) / static_cast<double>(bins_);
    const double product = static_cast<double>(bin) * extent_;
    return static_cast<Real>(
        start_ + (std::isfinite(product) ? product / static_cast<double>(bins_) : share * extent_));
  }

  BinRounding rounding_;
  int64_t bins_;
  double length_;
  double start_;
  double extent_;
  bool is_finite_;
};

/// Makes one side after another. Without memory for the taps, it only counts them.
template <class Weight>
class SideWriter {
 public:
  SideWriter(Pooling pooling, PixelTap<Weight>* taps) : pooling_(pooling), taps_(taps) {}

  int64_t count() const { return count_; }

  template <class Real>
  BinSide<Weight> side_of(const PixelAxis<Real>& axis, int64_t bin) {
    const auto [first, end] = axis.pixels(bin);
    if (first >= end) return {};
    if (pooling_ == Pooling::MaxPixel) return {{}, first, end};
    const int64_t start = count_;
    const double weight = 1.0 / (end - first);
    for (int32_t pixel = first; pixel < end; ++pixel) add(pixel, weight);
    return side_since(start, false);
  }

  template <class Real>
  BinSide<Weight> side_of(const RoiAxis<Real>& axis, int64_t bin) {
    const int64_t start = count_;
    if (pooling_ == Pooling::MeanSample) {
      add_merged(axis, bin);
      return side_since(start, false);
    }
    int64_t on_map = 0;
    bool has_zero = false;
    axis.for_each_sample(bin, [&](double t) {
      const auto low = static_cast<int32_t>(t);
      const double fraction = t - low;
      ++on_map;
      if (static_cast<Weight>(fraction) > 0) {
        add(low, 1 - fraction);
        add(low + 1, fraction);
      } else if (pooling_ == Pooling::MaxSample) {
        add(low, 0.5);
        add(low, 0.5);
      } else {
        add(low, 1);
        has_zero = true;
      }
    });
    return side_since(start, has_zero || static_cast<Real>(on_map) < axis.grid());
  }

 private:
  void add(int32_t pixel, double weight) {
    if (taps_ != nullptr) taps_[count_] = {pixel, static_cast<Weight>(weight)};
    ++count_;
  }

  template <class Real>
  void add_merged(const RoiAxis<Real>& axis, int64_t bin) {
    constexpr int32_t kNone = -2;
    int32_t pixel = kNone;
    std::array<double, 2> sums{};  // For `pixel` and the next.
    const auto move_to = [&](int32_t low) {
      for (int step = 0; step < 2 && pixel != low; ++step, ++pixel) {
        const double weight = sums[0] / axis.grid();
        if (static_cast<Weight>(weight) > 0) add(pixel, weight);
        sums = {sums[1], 0};
      }
      pixel = low;
    };
    axis.for_each_sample(bin, [&](double t) {
      move_to(static_cast<int32_t>(t));
      sums[0] += 1 - (t - pixel);
      sums[1] += t - pixel;
    });
    move_to(kNone);
  }

  BinSide<Weight> side_since(int64_t start, bool has_zero) const {
    if (taps_ == nullptr || count_ == start) return {};
    const std::span<const PixelTap<Weight>> taps(taps_ + start, taps_ + count_);
    const auto [low, high] = std::ranges::minmax(taps, {}, &PixelTap<Weight>::pixel);
    return {taps, low.pixel, high.pixel + 1, has_zero};
  }

  Pooling pooling_;
  PixelTap<Weight>* taps_;
  int64_t count_ = 0;
};

}  // namespace

template <class Weight>
Footprint footprint_of(const BoxBins<Weight>& bins) {
  const auto reach = [](std::span<const BinSide<Weight>> sides) {
    Footprint all{};
    for (const auto& side : sides) all = enclosing(all, {0, side.first, side.end, 0, 0});
    return all;
  };
  const Footprint down = reach(bins.rows);
  const Footprint across = reach(bins.columns);
  if (down.top == down.bottom || across.top == across.bottom) return {};
  return {0, down.top, down.bottom, across.top, across.bottom};
}

template <class Weight>
Bins<Weight>::Bins(Pooling pooling, BinRounding rounding, const backend::RoiSampling& rois,
                   const Dims& map, const Dims& pooled, Scratch& scratch)
    : size_(pooled[2], pooled[3]),
      sides_(scratch.take_span<BinSide<Weight>>(pooled[0] * (size_.height + size_.width))),
      footprints_(scratch.take_span<Footprint>(pooled[0])) {
  const bool takes_pixels = pooling == Pooling::MaxPixel || pooling == Pooling::MeanPixel;
  const auto write_axis = [&]<class Real>(Real, SideWriter<Weight>& writer, int64_t box, int axis) {
    const auto corner = [&](int i) {
      return load_as<Real>(rois.corners, offset_of(rois.corners, box, i - axis));
    };
    const int64_t bins = pooled[2 + axis];
    BinSide<Weight>* sides = &sides_[box * (size_.height + size_.width) + axis * size_.height];
    const auto write = [&](const auto& cut) {
      for (int64_t bin = 0; bin < bins; ++bin) sides[bin] = writer.side_of(cut, bin);
    };
    // A box without an image is put on a map without pixels.
    const int64_t length = image_of(rois, box, map[0]) ? map[2 + axis] : 0;
    if (!takes_pixels) return write(RoiAxis<Real>(corner(1), corner(3), rois, bins, length));
    write(PixelAxis<Real>(corner(1), corner(3), static_cast<Real>(rois.spatial_scale), rounding,
                          pooling == Pooling::MaxPixel, bins, length));
  };
  const auto write_all = [&](PixelTap<Weight>* taps) {
    SideWriter<Weight> writer(pooling, taps);
    for (int64_t i = 0; i < 2 * pooled[0]; ++i) {
      rois.corners.dtype == DType::Float64 ? write_axis(double{}, writer, i / 2, i % 2)
                                           : write_axis(Weight{}, writer, i / 2, i % 2);
    }
    return writer.count();
  };
  if (const int64_t taps = write_all(nullptr)) write_all(scratch.take<PixelTap<Weight>>(taps));
  for (int64_t box = 0; box < pooled[0]; ++box) {
    footprints_[box] = footprint_of((*this)[box]);
    footprints_[box].image = static_cast<int32_t>(image_of(rois, box, map[0]).value_or(0));
  }
}

template class Bins<float>;
template class Bins<double>;
template Footprint footprint_of(const BoxBins<float>&);
template Footprint footprint_of(const BoxBins<double>&);

}  // namespace foveal
