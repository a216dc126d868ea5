#include <limits>

#include "backends/kernels.h"
#include "backends/reference/sums.h"
#include "backends/shared/roi/bins.h"

namespace foveal::reference {
namespace {

/// An element of the pooled array, and the plane of the map that it reads.
template <class W>
struct Bin {
  std::array<int64_t, 4> index;
  int64_t image;
  int64_t channel;
  BinSide<W> rows;
  BinSide<W> columns;

  int64_t offset_in(const ConstView& pooled) const {
    return offset_of(pooled, index[0], index[1], index[2], index[3]);
  }
  W pixel(const ConstView& map, int64_t y, int64_t x) const {
    return load_as<W>(map, offset_of(map, image, channel, y, x));
  }
};

template <class Visitor>
void for_each_bin(const Context& context, Pooling pooling, BinRounding rounding,
                  const backend::RoiSampling& rois, const Dims& map, const ConstView& pooled,
                  const Visitor& visit) {
  const auto in_type = [&]<class W>(W) {
    Scratch scratch(context);
    const Dims& shape = pooled.shape;
    const Bins<W> bins(pooling, rounding, rois, map, shape, scratch);
    const int64_t area = shape[2] * shape[3];
    for (int64_t i = 0; i < pooled.size(); ++i) {
      const int64_t box = i / area / shape[1];
      const int64_t c = i / area % shape[1];
      const int64_t y = i % area / shape[3];
      const int64_t x = i % shape[3];
      const int64_t channel = is_mean(pooling) ? c * area + i % area : c;
      visit(Bin<W>{{box, c, y, x},
                   bins.footprints()[box].image,
                   channel,
                   bins[box].rows[y],
                   bins[box].columns[x]});
    }
  };
  pooled.dtype == DType::Float64 ? in_type(double{}) : in_type(float{});
}

/// Calls visit(y, x, weight) for each pair of taps.
template <class W, class Visitor>
void for_each_term(const Bin<W>& bin, const Visitor& visit) {
  for (const auto& y : bin.rows.taps) {
    for (const auto& x : bin.columns.taps) visit(y.pixel, x.pixel, double{y.weight} * x.weight);
  }
}

/// The largest of a bin's samples or corners, and the bin narrowed to the first that has this
/// value. It is computed in W, so that all backends choose the same.
template <class W>
std::pair<W, Bin<W>> largest_of(const Bin<W>& bin, RoiAlignMode mode, const ConstView& map) {
  Bin<W> winner = bin;
  winner.rows = {};
  const Bin<W> none = winner;
  if (bin.rows.empty() || bin.columns.empty()) return {0, none};
  const size_t step = mode == RoiAlignMode::Max ? 2 : 1;
  W best = -std::numeric_limits<W>::infinity();
  for (size_t i = 0; i < bin.rows.taps.size(); i += step) {
    for (size_t j = 0; j < bin.columns.taps.size(); j += step) {
      const auto y = bin.rows.taps.subspan(i, step);
      const auto x = bin.columns.taps.subspan(j, step);
      const auto across = [&](int64_t row) {
        return x[0].weight * bin.pixel(map, row, x[0].pixel) +
               x[1].weight * bin.pixel(map, row, x[1].pixel);
      };
      const W value = step == 1
                          ? y[0].weight * x[0].weight * bin.pixel(map, y[0].pixel, x[0].pixel)
                          : y[0].weight * across(y[0].pixel) + y[1].weight * across(y[1].pixel);
      if (value > best || (value == best && winner.rows.taps.empty())) {
        best = value;
        winner.rows.taps = y;
        winner.columns.taps = x;
      }
    }
  }
  if (best < 0 && (bin.rows.has_zero || bin.columns.has_zero)) return {0, none};
  return {best, winner};
}

template <class W>
void spread(const Bin<W>& bin, const ConstView& grad, Sums& out) {
  const auto value = load_as<double>(grad, bin.offset_in(grad));
  for_each_term(bin, [&](int64_t y, int64_t x, double weight) {
    out(bin.image, bin.channel, y, x) += weight * value;
  });
}

void mean(const Context& context, const backend::RoiAlign& call, Pooling pooling,
          BinRounding rounding = {}) {
  for_each_bin(context, pooling, rounding, call.rois, call.x.shape, call.out, [&](const auto& bin) {
    double sum = 0;
    for_each_term(
        bin, [&](int64_t y, int64_t x, double weight) { sum += weight * bin.pixel(call.x, y, x); });
    store_float(call.out, bin.offset_in(call.out), sum);
  });
}

void mean_backward(const Context& context, const backend::RoiAlignBackward& call, Pooling pooling,
                   BinRounding rounding = {}) {
  Sums out(context, call.out);
  for_each_bin(context, pooling, rounding, call.rois, call.out.shape, call.grad,
               [&](const auto& bin) { spread(bin, call.grad, out); });
  out.commit();
}

}  // namespace

template <>
void kernel(const Context& context, const backend::RoiPool& call) {
  const auto pool = [&](const auto& bin) {
    const bool is_empty = bin.rows.empty() || bin.columns.empty();
    double best = is_empty ? 0 : -std::numeric_limits<double>::infinity();
    int64_t argmax = -1;
    for (int64_t y = bin.rows.first; y < bin.rows.end; ++y) {
      for (int64_t x = bin.columns.first; x < bin.columns.end; ++x) {
        if (const double value = bin.pixel(call.x, y, x); value > best) {
          best = value;
          argmax = y * call.x.shape[3] + x;
        }
      }
    }
    store_float(call.out, bin.offset_in(call.out), best);
    if (call.argmax) store(*call.argmax, bin.offset_in(*call.argmax), static_cast<int32_t>(argmax));
  };
  for_each_bin(context, Pooling::MaxPixel, call.rounding, call.rois, call.x.shape, call.out, pool);
}

template <>
void kernel(const Context& context, const backend::RoiPoolBackward& call) {
  Sums out(context, call.out);
  const Dims& map = call.out.shape;
  const int64_t area = call.grad.shape[2] * call.grad.shape[3];
  for (int64_t i = 0; i < call.grad.size(); ++i) {
    const std::optional<int64_t> image = image_of(call.rois, i / area / map[1], map[0]);
    const int64_t pixel = load<int32_t>(call.argmax, offset_of_position(call.argmax, i));
    if (!image || pixel < 0 || pixel >= map[2] * map[3]) continue;
    out(*image, i / area % map[1], pixel / map[3], pixel % map[3]) +=
        load_as<double>(call.grad, offset_of_position(call.grad, i));
  }
  out.commit();
}

template <>
void kernel(const Context& context, const backend::PsRoiPool& call) {
  mean(context, call, Pooling::MeanPixel, call.rounding);
}

template <>
void kernel(const Context& context, const backend::PsRoiPoolBackward& call) {
  mean_backward(context, call, Pooling::MeanPixel, call.rounding);
}

template <>
void kernel(const Context& context, const backend::PsRoiAlign& call) {
  mean(context, call, Pooling::MeanSample);
}

template <>
void kernel(const Context& context, const backend::PsRoiAlignBackward& call) {
  mean_backward(context, call, Pooling::MeanSample);
}

template <>
void kernel(const Context& context, const backend::RoiAlignMax& call) {
  for_each_bin(context, pooling_of(call.mode), {}, call.rois, call.x.shape, call.out,
               [&](const auto& bin) {
                 const auto best = largest_of(bin, call.mode, call.x).first;
                 store_float(call.out, bin.offset_in(call.out), best);
               });
}

template <>
void kernel(const Context& context, const backend::RoiAlignMaxBackward& call) {
  Sums out(context, call.out);
  for_each_bin(
      context, pooling_of(call.mode), {}, call.rois, call.out.shape, call.grad,
      [&](const auto& bin) { spread(largest_of(bin, call.mode, call.x).second, call.grad, out); });
  out.commit();
}

}  // namespace foveal::reference
