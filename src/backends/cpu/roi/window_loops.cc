#include "backends/cpu/roi/window_loops.h"

#include <tuple>

#define HWY_TARGET_INCLUDE "backends/cpu/roi/window_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// A rough estimate of how many cover the latency of memory.
constexpr int64_t kBoxesAhead = 6;

template <class W>
using WindowTag = hn::CappedTag<W, kWindowPixels<W>>;

/// Calls loop(for_each_row), where for_each_row(visit) calls visit(offset, weight). A bin has few
/// rows, and how many is hard to predict. So one jump settles that for a whole row of bins.
template <class W, class Loop>
HWY_INLINE void with_rows(std::span<const PixelTap<W>> taps, int64_t stride, const Loop& loop) {
  const WindowTag<W> d;
  const auto unrolled = [&]<int kCount>() HWY_ATTR __attribute__((always_inline)) {
    int64_t offsets[kCount];
    hn::Vec<WindowTag<W>> weights[kCount];
    for (int i = 0; i < kCount; ++i) {
      offsets[i] = taps[i].pixel * stride;
      weights[i] = Set(d, taps[i].weight);
    }
    loop([&](const auto& visit) HWY_ATTR {
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) visit(offsets[i], weights[i]);
    });
  };
  if constexpr (!kIsFallbackTarget) {
    switch (taps.size()) {
      case 1:
        return unrolled.template operator()<1>();
      case 2:
        return unrolled.template operator()<2>();
      case 3:
        return unrolled.template operator()<3>();
      case 4:
        return unrolled.template operator()<4>();
    }
  }
  loop([&](const auto& visit) HWY_ATTR {
    for (const PixelTap<W> tap : taps) visit(tap.pixel * stride, Set(d, tap.weight));
  });
}

/// The product, but zero for the pixels outside the bin, whatever their `values`.
template <class D>
HWY_INLINE hn::Vec<D> weighted(D d, const hn::TFromD<D>* weights, hn::Vec<D> values) {
  const auto factors = LoadU(d, weights);
  return IfThenElseZero(Gt(factors, Zero(d)), Mul(factors, values));
}

template <class T>
HWY_FLATTEN void pool(const WindowPlan<Wide<T>>& plan, const ConstView& x, BinRow bins,
                      int64_t first_box, int64_t end_box, const View& out) {
  using W = Wide<T>;
  const WindowTag<W> d;
  const int64_t width = out.shape[3];
  const int64_t channel = (bins.channel * out.shape[2] + bins.row) * width;
  const int64_t plane_stride = x.strides[1];
  for (int64_t box = first_box; box < end_box; ++box) {
    const T* const planes =
        address_of<T>(x) + offset_of(x, plan.bins.footprints()[box].image, channel);
    T* const to = address_of<T>(out) + box * x.shape[1] + channel;
    prefetch_ahead(to + width - 1, kBoxesAhead * x.shape[1] * int64_t{sizeof(T)});
    const std::span<const Window<W>> windows = plan.windows[box];
    with_rows(plan.bins[box].rows[bins.row].taps, x.strides[2], [&](const auto& rows) HWY_ATTR {
      auto window = windows.begin();
      for (int64_t bin = 0; bin < width; ++bin) {
        auto sum = Zero(d);
        for (; window != windows.end() && window->bin == bin; ++window) {
          const T* const pixels = planes + bin * plane_stride + window->first;
          for (int64_t i = 0; i < kWindowPixels<W>; i += kLanes<WindowTag<W>>) {
            auto columns = Zero(d);
            rows([&](int64_t row, auto weight) HWY_ATTR {
              columns = MulAdd(weight, load_lanes(d, pixels + row + i), columns);
            });
            sum = Add(sum, weighted(d, window->weights + i, columns));
          }
        }
        to[bin] = convert<T>(GetLane(SumOfLanes(d, sum)));
      }
    });
  }
}

template <class T>
HWY_FLATTEN void spread(const WindowPlan<Wide<T>>& plan, const ConstView& grad, BinRow bins,
                        const PlaneSums& sums) {
  using W = Wide<T>;
  const WindowTag<W> d;
  // Copies, which the stores cannot alias.
  W* const planes = static_cast<W*>(sums.data);
  const int64_t plane_stride = sums.channel_stride;
  const int64_t step = grad.strides[3];
  const int64_t box_stride = grad.strides[0];
  const T* const first = address_of<T>(grad) + offset_of(grad, 0, bins.channel, bins.row);
  const T* const last = first + (grad.shape[3] - 1) * step;
  const std::span<const int32_t> boxes = sums.boxes;
  for (int64_t k = 0; k < std::ssize(boxes); ++k) {
    const int64_t box = boxes[k];
    const T* const from = first + box * box_stride;
    hwy::Prefetch(last + boxes[std::min(k + kBoxesAhead, std::ssize(boxes) - 1)] * box_stride);
    with_rows(plan.bins[box].rows[bins.row].taps, sums.row_stride, [&](const auto& rows) HWY_ATTR {
      for (const Window<W>& window : plan.windows[box]) {
        W* const pixels = planes + window.bin * plane_stride + window.first;
        const auto value = Set(d, convert<W>(from[window.bin * step]));
        for (int64_t i = 0; i < kWindowPixels<W>; i += kLanes<WindowTag<W>>) {
          const auto columns = weighted(d, window.weights + i, value);
          rows([&](int64_t row, auto weight) HWY_ATTR {
            StoreU(MulAdd(weight, columns, LoadU(d, pixels + row + i)), d, pixels + row + i);
          });
        }
      }
    });
  }
}

template <class... T>
constexpr std::tuple kLoops{WindowLoops<T>{pool<T>, spread<T>}...};

}  // namespace

const auto* window_loops_of_target() { return &kLoops<float, double, Float16, BFloat16>; }

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(window_loops_of_target);

template <class T>
WindowLoops<T> window_loops() {
  return std::get<WindowLoops<T>>(*HWY_DYNAMIC_DISPATCH(window_loops_of_target)());
}

template WindowLoops<float> window_loops();
template WindowLoops<double> window_loops();
template WindowLoops<Float16> window_loops();
template WindowLoops<BFloat16> window_loops();

}  // namespace foveal::cpu
#endif
