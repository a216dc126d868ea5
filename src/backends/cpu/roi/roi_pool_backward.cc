// Each gradient is added to the pixel that its index names. A task owns some planes of one image,
// and reads its share of each box in the order of memory.

#include <atomic>

#include "backends/cpu/cache.h"
#include "backends/cpu/roi/plane_sums.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "core/strides.h"
#include "foveal/backend/roi_pool.h"

namespace foveal::cpu {
namespace {

/// Of a task's planes in float32, unless it would get too few terms of each box. An L1 cache.
constexpr int64_t kTaskBytes = 32 << 10;
constexpr int64_t kMinTaskTerms = 128;
constexpr int64_t kLineChannels = kCacheLine / sizeof(float);
/// In the unit of workers_for(). A rough estimate.
constexpr int64_t kTermCost = 16;
/// Indices are read this far ahead of the stores, so that no load waits for an unknown address.
constexpr int64_t kBatch = 8;
/// A rough estimate of how many cover the latency of memory.
constexpr int64_t kBoxesAhead = 2;

/// Adds values[i] to sums[indices[i] * pixel_stride + i * step], if that index is below `pixels`.
/// Prefetches both inputs `ahead` elements further on.
template <class T, class Stride, class Step>
[[gnu::always_inline]] inline void scatter(const T* values, const uint32_t* indices, int64_t count,
                                           int64_t ahead, uint64_t pixels, Wide<T>* sums,
                                           Stride pixel_stride, Step step) {
  const auto add = [&](int64_t i, uint64_t pixel) {
    if (pixel < pixels) [[likely]]
      sums[pixel * pixel_stride + i * step] += convert<Wide<T>>(values[i]);
  };
  int64_t i = 0;
  for (; i + kBatch <= count; i += kBatch) {
    prefetch_ahead(values + i, ahead * int64_t{sizeof(T)});
    prefetch_ahead(indices + i, ahead * int64_t{sizeof(uint32_t)});
    uint64_t batch[kBatch];
    for (int64_t k = 0; k < kBatch; ++k) batch[k] = indices[i + k];
    std::atomic_signal_fence(std::memory_order_seq_cst);
    for (int64_t k = 0; k < kBatch; ++k) add(i + k, batch[k]);
  }
  for (; i < count; ++i) add(i, indices[i]);
}

/// `grad` and `argmax` are dense, and both have this layout.
template <class T>
void scatter_boxes(const ConstView& grad, const ConstView& argmax, Layout layout, int64_t pixels,
                   const PlaneSums& sums) {
  const int64_t channels = grad.shape[1];
  const int64_t bins = grad.shape[2] * grad.shape[3];
  auto* const planes = static_cast<Wide<T>*>(sums.data);
  for (int64_t i = 0; i < std::ssize(sums.boxes); ++i) {
    const int64_t box = sums.boxes[i];
    const int64_t later = sums.boxes[std::min(i + kBoxesAhead, std::ssize(sums.boxes) - 1)];
    const auto run = [&](int64_t first, int64_t count, Wide<T>* to, auto pixel_stride, auto step) {
      first += box * channels * bins;
      scatter(address_of<T>(grad) + first, address_of<uint32_t>(argmax) + first, count,
              (later - box) * channels * bins, pixels, to, pixel_stride, step);
    };
    if (layout == Layout::ChannelsLast) {
      for (int64_t bin = 0; bin < bins; ++bin) {
        run(bin * channels + sums.channel, sums.channels, planes, sums.pixel_stride,
            sums.channel_stride);
      }
      continue;
    }
    for (int64_t c = 0; c < sums.channels; ++c) {
      const int64_t first = (sums.channel + c) * bins;
      Wide<T>* const plane = planes + c * sums.channel_stride;
      sums.pixel_stride == 1 ? run(first, bins, plane, std::true_type(), std::false_type())
                             : run(first, bins, plane, sums.pixel_stride, int64_t{0});
    }
  }
}

int64_t task_channels(const Context& context, const backend::RoiPoolBackward& call, Layout layout,
                      int64_t cost) {
  const Dims& map = call.out.shape;
  if (layout_like(call.out) == Layout::ChannelsLast) {
    // As many as possible. A part of each pixel would compete for a few sets of each cache.
    const int64_t lines = ceil_div(map[1], kLineChannels);
    return ceil_div(lines, ceil_div(workers_for(context, lines, cost), map[0])) * kLineChannels;
  }
  const int64_t run = layout == Layout::Contiguous ? call.grad.shape[2] * call.grad.shape[3] : 1;
  return std::max(kTaskBytes / int64_t{sizeof(float)} / (map[2] * map[3]),
                  std::min(ceil_div(kMinTaskTerms, run), kLineChannels));
}

}  // namespace

template <>
void kernel(const Context& context, const backend::RoiPoolBackward& call) {
  if (call.grad.size() == 0 || call.out.size() == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  const int64_t bins = call.grad.shape[2] * call.grad.shape[3];
  const int64_t pixels = call.out.shape[2] * call.out.shape[3];
  // With one bin or one channel, the layouts are the same. The longer runs are better.
  const Layout layout = bins == 1                 ? Layout::ChannelsLast
                        : call.grad.shape[1] == 1 ? Layout::Contiguous
                                                  : layout_like(call.grad);
  const ConstView grad = dense_input(context, call.grad, scratch, layout);
  const ConstView argmax = dense_input(context, call.argmax, scratch, layout);
  visit_float(grad.dtype, [&]<class T>(T) {
    const int64_t cost = saturating_product(grad.size(), kTermCost);
    sum_in_planes(
        context, call.rois, call.out,
        {task_channels(context, call, layout, cost), layout_like(call.out), 0, cost},
        [&](const PlaneSums& sums) { scatter_boxes<T>(grad, argmax, layout, pixels, sums); });
  });
}

}  // namespace foveal::cpu
