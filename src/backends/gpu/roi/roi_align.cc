#include "foveal/backend/roi_align.h"
#include "backends/kernels.h"

#include <algorithm>

#include "backends/gpu/primitives.h"
#include "backends/shared/roi/geometry.h"
#include "core/strides.h"

namespace foveal::gpu {
namespace {

#include "backends/gpu/kernels/roi_align.h"

using backend::RoiSampling;

/// The most lanes that share a position. More read longer runs, and fewer keep a slab in cache.
constexpr int64_t kPoolLanes = 8;
constexpr int64_t kUnpoolLanes = 16;

DType geometry_type(const RoiSampling& rois, DType features) {
  const bool is_wide = features == DType::Float64 || rois.corners.dtype == DType::Float64;
  return is_wide ? DType::Float64 : DType::Float32;
}

std::optional<backend::RoiFault> check_rois(const Context& context,
                                            const backend::CheckRois& call) {
  const RoiSampling& rois = call.rois;
  Job job(context, rois.corners.device);
  const auto first_fault = job.take_filled<u32>(1, ~0U);
  job.launch({"find_faulty_roi", geometry_type(rois, DType::Float32)}, rois.corners.shape[0],
             job.input(rois.corners), job.input(rois.images.value_or(kAbsent)),
             rois.images.has_value(), call.image_count, first_fault);
  const int64_t box = job.read(first_fault);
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
  std::optional<backend::RoiFault> fault = foveal::check_rois(context, alone);
  if (fault) fault->box = box;
  return fault;
}

struct Matrices {
  Array<Span> rows{};
  Array<u8> taps{};
};

struct Plans {
  RoiPlan layout;
  Array<Span> reaches;
  Matrices by_bin;
  Matrices by_pixel;
};

Plans make_plans(Job& job, const RoiSampling& rois, const Dims& map, const Dims& pooled,
                 DType features, bool for_gradient) {
  RoiPlan layout{pooled[0], map[0], {pooled[2], pooled[3]}, {map[2], map[3]}, {}};
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t bins = layout.bins[axis];
    // Bins share only the pixels at their ends. Twice that leaves room for rounding.
    int64_t taps = 2 * (layout.pixels[axis] + 2 * bins) + 16;
    if (rois.sampling_ratio > 0) taps = std::min(taps, 2 * bins * rois.sampling_ratio);
    check_countable(taps, "taps along an axis of a box");
    layout.taps[axis] = taps;
  }
  const bool has_wide_weights = features == DType::Float64;
  const auto take_matrices = [&](const i64(&rows)[2]) {
    const int64_t bytes = (layout.taps[0] + layout.taps[1]) * (has_wide_weights ? 16 : 8);
    return Matrices{job.take<Span>(layout.boxes * (rows[0] + rows[1])),
                    job.take<u8>(saturating_product(layout.boxes, bytes))};
  };
  const Plans plans{layout, job.take<Span>(3 * layout.boxes), take_matrices(layout.bins),
                    for_gradient ? take_matrices(layout.pixels) : Matrices{}};
  job.launch({"plan_rois", geometry_type(rois, features)}, 2 * layout.boxes * PLAN_TEAM,
             job.input(rois.corners), job.input(rois.images.value_or(kAbsent)),
             rois.images.has_value(), job.table(rois.offsets), rois.spatial_scale,
             rois.sampling_ratio, rois.aligned, layout, has_wide_weights, plans.reaches,
             plans.by_bin.rows, plans.by_bin.taps, for_gradient, plans.by_pixel.rows,
             plans.by_pixel.taps);
  return plans;
}

/// How items share the channels. Where those lie side by side, so do a few lanes.
struct Slabs {
  Slabs(const ConstView& source, const ConstView& out, const ConstView& map, int64_t most_lanes)
      : are_packed(has_quads(source, 1) && has_quads(out, 1)) {
    const int64_t items = ceil_div(out.shape[1], ROI_CHANNELS);
    if (layout_like(map) == Layout::ChannelsLast) lane_bits = bits_for(std::min(items, most_lanes));
    groups_of_each = ceil_div(out.shape[0] * out.shape[2] * out.shape[3], GROUP_SIZE >> lane_bits);
    groups = groups_of_each * ceil_div(items, 1 << lane_bits);
  }

  bool are_packed;
  int lane_bits = 0;
  int64_t groups_of_each;
  int64_t groups;
};

void roi_align(const Context& context, const backend::RoiAlign& call) {
  Job job(context, call.x.device);
  const ConstView x = job.input(call.x);
  const View out = job.output(call.out);
  const Plans plans = make_plans(job, call.rois, x.shape, out.shape, x.dtype, false);
  const Slabs slabs(x, out, x, kPoolLanes);
  job.launch_groups({slabs.are_packed ? "pool_packed_rois" : "pool_rois", x.dtype}, slabs.groups, x,
                    out, slabs.lane_bits, slabs.groups_of_each, plans.layout, plans.reaches,
                    plans.by_bin.rows, plans.by_bin.taps);
  job.finish();
}

void roi_align_backward(const Context& context, const backend::RoiAlignBackward& call) {
  Job job(context, call.grad.device);
  const ConstView grad = job.input(call.grad);
  const View out = job.output(call.out);
  const Plans plans = make_plans(job, call.rois, out.shape, grad.shape, grad.dtype, true);
  const int64_t words = ceil_div(grad.shape[0], 64);
  const auto masks = job.take<u64>(words * (out.shape[0] + out.shape[2] + out.shape[3]));
  const auto word_ranges = job.take_filled<i32>(2 * out.shape[0], 0);
  job.launch("mask_rois", masks.size, plans.layout, plans.reaches, words, masks, word_ranges);
  const Slabs slabs(grad, out, out, kUnpoolLanes);
  job.launch_groups({slabs.are_packed ? "unpool_packed_rois" : "unpool_rois", grad.dtype},
                    slabs.groups, grad, out, slabs.lane_bits, slabs.groups_of_each, plans.layout,
                    words, masks, word_ranges, plans.by_pixel.rows, plans.by_pixel.taps);
  job.finish();
}

}  // namespace

template <>
backend::Kernel<backend::CheckRois> kernel() {
  return {check_rois};
}

template <>
backend::Kernel<backend::RoiAlign> kernel() {
  return {roi_align};
}

template <>
backend::Kernel<backend::RoiAlignBackward> kernel() {
  return {roi_align_backward};
}

}  // namespace foveal::gpu
