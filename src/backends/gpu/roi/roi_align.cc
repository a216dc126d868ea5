#include <limits>

#include "backends/gpu/executor.h"
#include "core/strides.h"
#include "foveal/backend/multi_scale_roi_align.h"

namespace foveal::gpu {

#include "backends/gpu/roi/plan.cl"
#include "backends/gpu/roi/roi_align.cl"

namespace {

using backend::RoiLevel;
using backend::RoiSampling;

/// log2 of the maximum threads per position. More read longer contiguous runs, and fewer make a
/// slab small enough to stay in the cache.
constexpr int kMaxThreadBits = 3;

DType geometry_type(const RoiSampling& rois, DType features) {
  const bool is_wide = features == DType::Float64 || rois.corners.dtype == DType::Float64;
  return is_wide ? DType::Float64 : DType::Float32;
}

/// The levels that one launch takes, as the kernels need them.
struct LevelGroup {
  LevelGroup(std::span<const ConstView> pyramid, std::span<const RoiLevel> all_levels, size_t first)
      : views(pyramid.subspan(first, std::min<size_t>(pyramid.size() - first, ROI_LEVELS))) {
    for (size_t i = 0; i < views.size(); ++i) {
      Axes axes{};
      buffers[i].buffer = const_cast<void*>(describe(views[i], axes));
      maps.at[i].first = axes.first;
      std::ranges::copy(axes.strides, maps.at[i].strides);
      levels.at[i].spatial_scale = scalar_of(all_levels[first + i].spatial_scale);
      levels.at[i].least_area = scalar_of(all_levels[first + i].least_area);
      for (int axis = 0; axis < 2; ++axis) {
        maps.at[i].pixels[axis] = levels.at[i].pixels[axis] =
            static_cast<i32>(axes.shape[2 + axis]);
      }
    }
    double later_area = std::numeric_limits<double>::quiet_NaN();
    for (const RoiLevel& later : all_levels.subspan(first + views.size())) {
      later_area = std::fmin(later_area, later.least_area);
    }
    levels.later_area = scalar_of(later_area);
    levels.has_earlier = first > 0;
  }

  std::span<const ConstView> views;
  std::array<Array<element>, ROI_LEVELS> buffers{};
  RoiMaps maps{};
  PlanLevels levels{};
};

#define BUFFERS_OF(group)                                                         \
  (group).buffers[0], (group).buffers[1], (group).buffers[2], (group).buffers[3], \
      (group).buffers[4], (group).buffers[5], (group).buffers[6], (group).buffers[7]

RoiPlan plan_layout(const RoiSampling& rois, std::span<const ConstView> pyramid,
                    const Dims& pooled) {
  RoiPlan layout{pooled[0],
                 pyramid[0].shape[0],
                 std::min<int64_t>(std::ssize(pyramid), ROI_LEVELS),
                 {pooled[2], pooled[3]},
                 {},
                 {}};
  for (int axis = 0; axis < 2; ++axis) {
    for (const ConstView& map : pyramid) {
      layout.pixels[axis] = std::max(layout.pixels[axis], map.shape[2 + axis]);
    }
    const int64_t bins = layout.bins[axis];
    // Bins share only the pixels at their ends. Twice that leaves a margin for rounding.
    int64_t taps = 2 * (layout.pixels[axis] + 2 * bins) + 16;
    if (rois.sampling_ratio > 0) taps = std::min(taps, 2 * bins * rois.sampling_ratio);
    check_fits_int32(taps, "taps along an axis of a box");
    layout.taps[axis] = taps;
  }
  return layout;
}

struct Matrices {
  Array<Span> rows{};
  Array<Tap> taps{};
};

/// The scratch for the boxes' plans, which each group of levels fills in turn.
class Plans {
 public:
  Plans(Executor& exec, const RoiSampling& rois, std::span<const ConstView> pyramid,
        const Dims& pooled, bool for_gradient)
      : layout(plan_layout(rois, pyramid, pooled)),
        sources(exec.take<RoiSource>(layout.boxes)),
        exec_(exec),
        rois_(rois),
        features_(pyramid[0].dtype),
        for_gradient_(for_gradient) {
    rois_.corners = exec.input(rois.corners);
    if (rois.images) {
      rois_.images = exec.input(*rois.images);
    } else {
      offsets_ = exec.upload(rois.offsets);
    }
    by_bin = take_matrices(layout.bins);
    if (!for_gradient) return;
    by_pixel = take_matrices(layout.pixels);
    footprints = exec.take<Span>(2 * layout.boxes);
    word_ranges = exec.take<i32>(2 * layout.levels * layout.images);
  }

  void make(std::string_view operator_name, const LevelGroup& group) {
    layout.levels = std::ssize(group.views);
    const int64_t threads = std::max(2 * layout.boxes * WARP_THREADS, word_ranges.size);
    exec_.launch(kKernel<plan_rois>, Threads{threads, geometry_type(rois_, features_)},
                 rois_.corners, rois_.images.value_or(kAbsent), rois_.images.has_value(), offsets_,
                 group.levels, rois_.sampling_ratio, rois_.aligned, layout,
                 features_ == DType::Float64, sources, by_bin.rows, by_bin.taps, for_gradient_,
                 footprints, by_pixel.rows, by_pixel.taps, word_ranges,
                 exec_.fault(operator_name, "boxes must start with the index of an image", "box"),
                 exec_.fault(operator_name, "boxes must be finite", "box"));
  }

  RoiPlan layout;
  Array<RoiSource> sources;
  Matrices by_bin;
  Matrices by_pixel;
  Array<Span> footprints{};
  Array<i32> word_ranges{};

 private:
  Matrices take_matrices(const i64 (&rows)[2]) {
    const int64_t taps = saturating_product(layout.boxes, layout.taps[0] + layout.taps[1]);
    return {exec_.take<Span>(layout.boxes * (rows[0] + rows[1])), exec_.take<Tap>(taps, features_)};
  }

  Executor& exec_;
  RoiSampling rois_;
  DType features_;
  bool for_gradient_;
  Array<i64> offsets_{};
};

/// How threads share the channels, which follows the layout of what they read.
struct Gather {
  Gather(std::span<const ConstView> sources, std::span<const ConstView> targets)
      : channels(sources[0].shape[1]), dtype(sources[0].dtype) {
    const auto in_quads = [](const ConstView& view) { return has_quads(view, 1); };
    const auto in_planes = [](const ConstView& view) {
      return layout_like(view) != Layout::ChannelsLast && std::in_range<i32>(view.strides[1]);
    };
    const int64_t threads = channels / ROI_CHANNELS(READ_QUADS);
    const bool is_whole = channels % ROI_CHANNELS(READ_QUADS) == 0 && dtype != DType::Float64;
    if (is_whole && std::ranges::all_of(sources, in_quads)) {
      mode = READ_QUADS;
      slabs.thread_bits = std::countr_zero(static_cast<u64>(threads));
    } else if (is_whole && std::ranges::all_of(sources, in_planes)) {
      mode = READ_PLANES;
    } else if (!in_planes(sources[0])) {
      slabs.thread_bits = bits_for(ceil_div(channels, ROI_CHANNELS(READ_ANY)));
    }
    slabs.thread_bits = std::min(slabs.thread_bits, kMaxThreadBits);
    slabs.writes_quads = std::ranges::all_of(targets, in_quads);
  }

  /// Gives a target its blocks in each slab, and returns the first.
  int64_t add_blocks(const Dims& shape) {
    const int64_t positions = shape[0] * shape[2] * shape[3];
    const int64_t blocks = ceil_div(positions, BLOCK_THREADS >> slabs.thread_bits);
    return std::exchange(slabs.blocks_per_slab, slabs.blocks_per_slab + blocks);
  }

  Blocks blocks() const {
    const int64_t count = ceil_div(channels, ROI_CHANNELS(mode) << slabs.thread_bits);
    return {slabs.blocks_per_slab * count, dtype, mode};
  }

  int64_t channels;
  DType dtype;
  int mode = READ_ANY;
  Slabs slabs{};
};

void pool(const Context& context, std::string_view name, const backend::MultiScaleRoiAlign& call) {
  Executor exec(context, call.out.device);
  std::vector<ConstView> pyramid;
  pyramid.reserve(call.maps.size());
  for (const ConstView& map : call.maps) pyramid.push_back(exec.input(map));
  const View out = exec.output(call.out);
  const ConstView target = out;
  Plans plans(exec, call.rois, pyramid, out.shape, false);
  for (size_t first = 0; first < pyramid.size(); first += ROI_LEVELS) {
    const LevelGroup group(pyramid, call.levels, first);
    plans.make(name, group);
    Gather gather(group.views, {&target, 1});
    gather.add_blocks(out.shape);
    exec.launch(kKernel<pool_rois>, gather.blocks(), BUFFERS_OF(group), group.maps, out,
                gather.slabs, plans.layout, plans.sources, plans.by_bin.rows, plans.by_bin.taps);
  }
  exec.finish();
}

void unpool(const Context& context, std::string_view name,
            const backend::MultiScaleRoiAlignBackward& call) {
  Executor exec(context, call.grad.device);
  const ConstView grad = exec.input(call.grad);
  std::vector<ConstView> pyramid;
  pyramid.reserve(call.out.size());
  for (const View& map : call.out) pyramid.emplace_back(exec.output(map));
  Plans plans(exec, call.rois, pyramid, grad.shape, true);
  const int64_t words = ceil_div(grad.shape[0], 64);
  const auto masks = exec.take<u64>(words * line_count(plans.layout));
  for (size_t first = 0; first < pyramid.size(); first += ROI_LEVELS) {
    LevelGroup group(pyramid, call.levels, first);
    plans.make(name, group);
    exec.launch(kKernel<mask_rois>, Threads{words * line_count(plans.layout)}, plans.layout,
                plans.sources, plans.footprints, words, masks, plans.word_ranges);
    Gather gather({&grad, 1}, group.views);
    for (size_t i = 0; i < group.views.size(); ++i) {
      group.maps.at[i].first_block = gather.add_blocks(group.views[i].shape);
    }
    exec.launch(kKernel<unpool_rois>, gather.blocks(), grad, BUFFERS_OF(group), group.maps,
                gather.slabs, plans.layout, words, masks, plans.word_ranges, plans.by_pixel.rows,
                plans.by_pixel.taps);
  }
  exec.finish();
}

}  // namespace

template <>
void kernel(const Context& context, const backend::RoiAlign& call) {
  const RoiLevel level{call.rois.spatial_scale, 0};
  pool(context, backend::RoiAlign::kName, {{&call.x, 1}, {&level, 1}, call.rois, call.out});
}

template <>
void kernel(const Context& context, const backend::RoiAlignBackward& call) {
  const RoiLevel level{call.rois.spatial_scale, 0};
  unpool(context, backend::RoiAlignBackward::kName,
         {call.grad, {&level, 1}, call.rois, {&call.out, 1}});
}

template <>
void kernel(const Context& context, const backend::MultiScaleRoiAlign& call) {
  pool(context, backend::MultiScaleRoiAlign::kName, call);
}

template <>
void kernel(const Context& context, const backend::MultiScaleRoiAlignBackward& call) {
  unpool(context, backend::MultiScaleRoiAlignBackward::kName, call);
}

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

}  // namespace foveal::gpu
