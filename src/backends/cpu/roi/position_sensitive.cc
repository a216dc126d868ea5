// Plans and schedules the loops of window_loops.h. A task has the planes of one row of bins, which
// stay in the cache while it goes through the boxes.

#include "backends/cpu/roi/direct.h"
#include "backends/cpu/roi/window_loops.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "backends/shared/roi/span_writer.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// Of the forward pass. Their plans fit an L2 cache.
constexpr int64_t kBoxesPerTask = 512;
/// The cost of one bin, in the unit of workers_for(). A rough estimate.
constexpr int64_t kBinCost = 64;

template <class W>
WindowPlan<W> plan_of(Pooling pooling, BinRounding rounding, const backend::RoiSampling& rois,
                      const Dims& map, const Dims& pooled, Scratch& scratch) {
  const WindowPlan<W> plan{{pooling, rounding, rois, map, pooled, scratch},
                           scratch.take_span<std::span<const Window<W>>>(pooled[0])};
  const auto last_start = static_cast<int32_t>(std::max<int64_t>(map[3] - kWindowPixels<W>, 0));
  SpanWriter<Window<W>> writer(scratch);
  for (int64_t box = 0; box < pooled[0]; ++box) {
    for (int32_t bin = 0; bin < pooled[3]; ++bin) {
      Window<W>* window = nullptr;
      for (const PixelTap<W>& tap : plan.bins[box].columns[bin].taps) {
        if (!window || tap.pixel < window->first || tap.pixel - window->first >= kWindowPixels<W>)
          window = &writer.push({{}, std::min(tap.pixel, last_start), bin});
        window->weights[tap.pixel - window->first] += tap.weight;
      }
    }
    plan.windows[box] = writer.finish();
  }
  return plan;
}

/// `x` if windows can read it, and else a copy that they can.
ConstView with_whole_windows(const Context& context, const ConstView& x, int64_t window_pixels,
                             Scratch& scratch) {
  if (x.strides[3] == 1 && x.shape[3] >= window_pixels && is_aligned(x)) return x;
  Dims shape = x.shape;
  shape[3] = std::max(shape[3], window_pixels);
  const View copy = scratch.take_array(shape, x.dtype);
  if (shape != x.shape) zero_in_parallel(context, copy);
  copy_view(context, x, copy.sliced(3, 0, x.shape[3]));
  return copy;
}

void pool(const Context& context, const backend::RoiAlign& call, Pooling pooling,
          BinRounding rounding = {}) {
  if (call.x.size() == 0 || call.out.size() == 0) return fill_with_zeros(context, call.out);
  if (pool_directly(context, call, pooling, rounding)) return;
  Scratch scratch(context);
  const Dims& shape = call.out.shape;
  const DenseOutput out(call.out, scratch);
  visit_float(call.x.dtype, [&]<class T>(T) {
    using W = Wide<T>;
    const ConstView x = with_whole_windows(context, call.x, kWindowPixels<W>, scratch);
    const auto plan = plan_of<W>(pooling, rounding, call.rois, call.x.shape, shape, scratch);
    const WindowLoops<T> loops = window_loops<T>();
    const int64_t rows = shape[1] * shape[2];
    const int64_t tasks = ceil_div(shape[0], kBoxesPerTask) * rows;
    const int workers = workers_for(context, tasks, saturating_product(call.out.size(), kBinCost));
    parallel_for(context, workers, tasks, [&](int64_t task, int /*worker*/) {
      const int64_t first = task / rows * kBoxesPerTask;
      loops.pool(plan, x, {task % rows / shape[2], task % shape[2]}, first,
                 std::min(first + kBoxesPerTask, shape[0]), out.view());
    });
  });
  out.commit(context);
}

void spread(const Context& context, const backend::RoiAlignBackward& call, Pooling pooling,
            BinRounding rounding = {}) {
  if (call.grad.size() == 0) return fill_with_zeros(context, call.out);
  if (spread_directly(context, call, pooling, rounding)) return;
  Scratch scratch(context);
  const ConstView grad =
      is_aligned(call.grad) ? call.grad : dense_input(context, call.grad, scratch);
  const Dims& shape = grad.shape;
  visit_float(grad.dtype, [&]<class T>(T) {
    using W = Wide<T>;
    const auto plan = plan_of<W>(pooling, rounding, call.rois, call.out.shape, shape, scratch);
    const WindowLoops<T> loops = window_loops<T>();
    const PlaneTasks tasks{shape[3], Layout::Contiguous, kWindowPixels<W>,
                           saturating_product(grad.size(), kBinCost)};
    sum_in_planes(context, call.rois, call.out, tasks, [&](const PlaneSums& sums) {
      const int64_t row = sums.channel / shape[3];
      loops.spread(plan, grad, {row / shape[2], row % shape[2]}, sums);
    });
  });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::PsRoiPool& call) {
  pool(context, call, Pooling::MeanPixel, call.rounding);
}

template <>
void kernel(const Context& context, const backend::PsRoiPoolBackward& call) {
  spread(context, call, Pooling::MeanPixel, call.rounding);
}

template <>
void kernel(const Context& context, const backend::PsRoiAlign& call) {
  pool(context, call, Pooling::MeanSample);
}

template <>
void kernel(const Context& context, const backend::PsRoiAlignBackward& call) {
  spread(context, call, Pooling::MeanSample);
}

}  // namespace foveal::cpu
