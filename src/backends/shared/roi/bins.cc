#include "backends/shared/roi/bins.h"

#include "backends/shared/roi/span_writer.h"

namespace foveal {
namespace {

/// Makes one side after another.
template <class Weight>
class SideWriter {
 public:
  SideWriter(Pooling pooling, Scratch& scratch) : pooling_(pooling), taps_(scratch) {}

  template <class Real>
  BinSide<Weight> side_of(const PixelAxis<Real>& axis, int64_t bin) {
    const auto [first, end] = axis.pixels(bin);
    if (first >= end) return {};
    if (pooling_ == Pooling::MaxPixel) return {{}, first, end};
    const double weight = 1.0 / (end - first);
    for (int32_t pixel = first; pixel < end; ++pixel) add(pixel, weight);
    return {taps_.finish(), first, end};
  }

  template <class Real>
  BinSide<Weight> side_of(const RoiAxis<Real>& axis, int64_t bin) {
    if (pooling_ == Pooling::MeanSample) {
      add_merged(axis, bin);
      return finish(false);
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
    return finish(has_zero || static_cast<Real>(on_map) < axis.grid());
  }

 private:
  void add(int32_t pixel, double weight) { taps_.push({pixel, static_cast<Weight>(weight)}); }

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

  BinSide<Weight> finish(bool has_zero) {
    const std::span<const PixelTap<Weight>> taps = taps_.finish();
    if (taps.empty()) return {};
    const auto [low, high] = std::ranges::minmax(taps, {}, &PixelTap<Weight>::pixel);
    return {taps, low.pixel, high.pixel + 1, has_zero};
  }

  Pooling pooling_;
  SpanWriter<PixelTap<Weight>> taps_;
};

/// Without its image.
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

}  // namespace

template <class Weight>
Bins<Weight>::Bins(Pooling pooling, BinRounding rounding, const backend::RoiSampling& rois,
                   const Dims& map, const Dims& pooled, Scratch& scratch)
    : size_(pooled[2], pooled[3]),
      sides_(scratch.take_span<BinSide<Weight>>(pooled[0] * (size_.height + size_.width))),
      footprints_(scratch.take_span<Footprint>(pooled[0])) {
  SideWriter<Weight> writer(pooling, scratch);
  BinSide<Weight>* side = sides_.data();
  const auto write = [&](const auto& axes) {
    for (int64_t bin = 0; bin < size_.height; ++bin) *side++ = writer.side_of(axes[0], bin);
    for (int64_t bin = 0; bin < size_.width; ++bin) *side++ = writer.side_of(axes[1], bin);
  };
  for (int64_t box = 0; box < pooled[0]; ++box) {
    const std::optional<int64_t> image = image_of(rois, box, map[0]);
    // A box without an image is put on a map without pixels.
    const Size2d size = image ? Size2d{map[2], map[3]} : Size2d{0};
    const auto write_in = [&]<class Real>(Real) {
      takes_pixels(pooling)
          ? write(axes_of<true, Real>(pooling, rounding, rois, box, size_, size))
          : write(axes_of<false, Real>(pooling, rounding, rois, box, size_, size));
    };
    rois.corners.dtype == DType::Float64 ? write_in(double{}) : write_in(Weight{});
    footprints_[box] = footprint_of((*this)[box]);
    footprints_[box].image = static_cast<int32_t>(image.value_or(0));
  }
}

template class Bins<float>;
template class Bins<double>;

}  // namespace foveal
