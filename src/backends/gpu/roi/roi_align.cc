#include "foveal/backend/roi_align.h"
#include "backends/gpu/executor.h"
#include "core/strides.h"

namespace foveal::gpu {

#include "backends/gpu/roi/plan.cl"
#include "backends/gpu/roi/roi_align.cl"

namespace {

using backend::RoiSampling;

/// The maximum threads per position. Rough estimates: more read longer contiguous runs, and fewer
/// make a slab small enough to stay in the cache.
constexpr int64_t kMaxPoolThreads = 8;
constexpr int64_t kMaxUnpoolThreads = 16;

DType geometry_type(const RoiSampling& rois, DType features) {
  const bool is_wide = features == DType::Float64 || rois.corners.dtype == DType::Float64;
  return is_wide ? DType::Float64 : DType::Float32;
}

struct Matrices {
  Array<Span> rows{};
  Array<Tap> taps{};
};

struct Plans {
  RoiPlan layout;
  Array<Span> footprints;
  Matrices by_bin;
  Matrices by_pixel;
};

Plans make_plans(Executor& exec, const RoiSampling& rois, const Dims& map, const Dims& pooled,
                 DType features, bool for_gradient) {
  RoiPlan layout{pooled[0], map[0], {pooled[2], pooled[3]}, {map[2], map[3]}, {}};
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t bins = layout.bins[axis];
    // Bins share only the pixels at their ends. Twice that leaves a margin for rounding.
    int64_t taps = 2 * (layout.pixels[axis] + 2 * bins) + 16;
    if (rois.sampling_ratio > 0) taps = std::min(taps, 2 * bins * rois.sampling_ratio);
    check_fits_int32(taps, "taps along an axis of a box");
    layout.taps[axis] = taps;
  }
  const auto take_matrices = [&](const i64(&rows)[2]) {
    const int64_t taps = saturating_product(layout.boxes, layout.taps[0] + layout.taps[1]);
    return Matrices{exec.take<Span>(layout.boxes * (rows[0] + rows[1])),
                    exec.take<Tap>(taps, features)};
  };
  const Plans plans{layout, exec.take<Span>(3 * layout.boxes), take_matrices(layout.bins),
                    for_gradient ? take_matrices(layout.pixels) : Matrices{}};
  exec.launch(
      kKernel<plan_rois>, Threads{2 * layout.boxes * WARP_THREADS, geometry_type(rois, features)},
      exec.input(rois.corners), exec.input(rois.images.value_or(kAbsent)), rois.images.has_value(),
      exec.upload(rois.offsets), rois.spatial_scale, rois.sampling_ratio, rois.aligned, layout,
      features == DType::Float64, plans.footprints, plans.by_bin.rows, plans.by_bin.taps,
      for_gradient, plans.by_pixel.rows, plans.by_pixel.taps);
  return plans;
}

/// How threads share the channels. With channels last, neighbouring threads take neighbouring ones.
struct Slabs {
  int thread_bits;
  int64_t blocks_per_slab;
  Blocks blocks;
};

Slabs slabs_of(const ConstView& source, const ConstView& out, const ConstView& map,
               int64_t max_threads) {
  const int64_t threads = ceil_div(out.shape[1], ROI_CHANNELS);
  const int bits =
      layout_like(map) == Layout::ChannelsLast ? bits_for(std::min(threads, max_threads)) : 0;
  const int64_t positions = out.shape[0] * out.shape[2] * out.shape[3];
  const int64_t blocks = ceil_div(positions, BLOCK_THREADS >> bits);
  const bool is_vectorized = has_quads(source, 1) && has_quads(out, 1);
  return {bits, blocks, {blocks * ceil_div(threads, 1 << bits), source.dtype, is_vectorized}};
}

}  // namespace

template <>
std::optional<backend::RoiFault> kernel(const Context& context, const backend::CheckRois& call) {
  const RoiSampling& rois = call.rois;
  Executor exec(context, rois.corners.device);
  const auto first_fault = exec.take_filled<u32>(1, ~0U);
  exec.launch(kKernel<find_faulty_roi>,
              Threads{rois.corners.shape[0], geometry_type(rois, DType::Float32)},
              exec.input(rois.corners), exec.input(rois.images.value_or(kAbsent)),
              rois.images.has_value(), call.image_count, first_fault);
  const int64_t box = exec.read(first_fault);
  if (box >= rois.corners.shape[0]) return std::nullopt;

  // The host's check says what is wrong with that one box.
  const auto fetch = [&](const ConstView& view) {
    return to(context, view.sliced(0, box, box + 1), Device{});
  };
  const Tensor corners = fetch(rois.corners);
  const Tensor image = rois.images ? fetch(*rois.images) : Tensor();
  backend::CheckRois alone = call;
  alone.rois.corners = corners;
  if (rois.images) alone.rois.images = image;
  std::optional<backend::RoiFault> fault = host::kernel(context, alone);
  if (fault) fault->box = box;
  return fault;
}

template <>
void kernel(const Context& context, const backend::RoiAlign& call) {
  Executor exec(context, call.x.device);
  const ConstView x = exec.input(call.x);
  const View out = exec.output(call.out);
  const Plans plans = make_plans(exec, call.rois, x.shape, out.shape, x.dtype, false);
  const Slabs slabs = slabs_of(x, out, x, kMaxPoolThreads);
  exec.launch(kKernel<pool_rois>, slabs.blocks, x, out, slabs.thread_bits, slabs.blocks_per_slab,
              plans.layout, plans.footprints, plans.by_bin.rows, plans.by_bin.taps);
  exec.finish();
}

template <>
void kernel(const Context& context, const backend::RoiAlignBackward& call) {
  Executor exec(context, call.grad.device);
  const ConstView grad = exec.input(call.grad);
  const View out = exec.output(call.out);
  const Plans plans = make_plans(exec, call.rois, out.shape, grad.shape, grad.dtype, true);
  const int64_t words = ceil_div(grad.shape[0], 64);
  const auto masks = exec.take<u64>(words * (out.shape[0] + out.shape[2] + out.shape[3]));
  const auto word_ranges = exec.take_filled<i32>(2 * out.shape[0], 0);
  exec.launch(kKernel<mask_rois>, Threads{masks.size}, plans.layout, plans.footprints, words, masks,
              word_ranges);
  const Slabs slabs = slabs_of(grad, out, out, kMaxUnpoolThreads);
  exec.launch(kKernel<unpool_rois>, slabs.blocks, grad, out, slabs.thread_bits,
              slabs.blocks_per_slab, plans.layout, words, masks, word_ranges, plans.by_pixel.rows,
              plans.by_pixel.taps);
  exec.finish();
}

}  // namespace foveal::gpu
