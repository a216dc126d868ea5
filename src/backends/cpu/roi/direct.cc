#include "backends/cpu/roi/direct.h"

#include "backends/cpu/roi/direct_loops.h"
#include "backends/cpu/roi/plane_sums.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"
#include "core/strides.h"

namespace foveal::cpu {
namespace {

/// Channels that are pooled together, in registers.
constexpr int64_t kGroupChannels = 4;
/// Channels that share the work of cutting a box. Threads divide a box that has more.
constexpr int64_t kPartChannels = 64;
constexpr int64_t kTasks = 64;
/// Costs are estimated from up to this many boxes.
constexpr int64_t kProbedBoxes = 16;
/// This many samples of a group take as long as planning a box.
constexpr int64_t kGroupSamplesPerPlan = 32;

int64_t samples_per_box(const backend::RoiSampling& rois, const View& out) {
  return saturating_product(out.shape[2] * out.shape[3], rois.sampling_ratio * rois.sampling_ratio);
}

Size2d plane_of(const Dims& dims) { return {dims[2], dims[3]}; }

struct Forward {
  RoiSelection selection;
  const ConstView& x;
  const View& out;
  BinRounding rounding = {};
  const View* argmax = nullptr;
};

/// Pools `count` parts of boxes.
template <Pooling kPooling, class W, size_t kCount>
[[gnu::flatten]] void pool_parts(const Forward& call, int64_t first, int64_t count) {
  const ConstView& x = call.x;
  const View& out = call.out;
  const View* const argmax = call.argmax;
  const int64_t channels = out.shape[1];
  const Size2d bins = plane_of(out.shape);
  const int64_t planes_per_channel = x.shape[1] / channels;
  const int64_t bin_stride = planes_per_channel > 1 ? x.strides[1] : 0;
  DirectBox<kPooling, W> loops(bins, plane_of(x.shape), plane_of(x.strides));

  const auto pool_group = [&](int64_t box, int64_t image, int64_t first_channel) {
    // A short group repeats its last channel.
    const auto channel = [&](int64_t c) { return std::min(first_channel + c, channels - 1); };
    std::array<const W*, kCount> planes;
    std::array<W*, kCount> results;
    for (size_t c = 0; c < kCount; ++c) {
      planes[c] = address_of<W>(x) + offset_of(x, image, channel(c) * planes_per_channel);
      results[c] = address_of<W>(out) + offset_of(out, box, channel(c));
    }
    for (int64_t i = 0; i < bins.height; ++i) {
      for (int64_t j = 0; j < bins.width; ++j) {
        auto of_bin = planes;
        for (const W*& plane : of_bin)
          plane += is_mean(kPooling) ? (i * bins.width + j) * bin_stride : 0;
        const auto pooled = loops.pool(of_bin, i, j);
        for (size_t c = 0; c < kCount; ++c) results[c][offset_of(out, 0, 0, i, j)] = pooled[c];
        for (size_t c = 0; kPooling == Pooling::MaxPixel && argmax && c < kCount; ++c) {
          store(*argmax, offset_of(*argmax, box, channel(c), i, j),
                loops.find(planes[c], i, j, pooled[c]));
        }
      }
    }
  };
  const int64_t parts = ceil_div(channels, kPartChannels);
  for (int64_t i = first / parts, part = first % parts; count > 0; ++i, part = 0) {
    const int64_t box = call.selection.row_of(i);
    const std::optional<int64_t> image = image_of(call.selection.rois, box, x.shape[0]);
    loops.cut(call.selection.rois, call.rounding, box, image.has_value());
    const int64_t taken = std::min(count, parts - part);
    const int64_t end = std::min(channels, (part + taken) * kPartChannels);
    for (int64_t channel = part * kPartChannels; channel < end; channel += kCount)
      pool_group(box, image.value_or(0), channel);
    count -= taken;
  }
}

template <class W, size_t kCount>
auto* loop_for(Pooling pooling) {
  // In the order of Pooling.
  constexpr std::array kLoops{
      pool_parts<Pooling::MaxPixel, W, kCount>, pool_parts<Pooling::MaxSample, W, kCount>,
      pool_parts<Pooling::MaxCorner, W, kCount>, pool_parts<Pooling::MeanPixel, W, kCount>,
      pool_parts<Pooling::MeanSample, W, kCount>};
  return kLoops[static_cast<size_t>(pooling)];
}

/// `cost` is in the unit of workers_for().
void run(const Context& context, const Forward& call, Pooling pooling, int64_t cost) {
  const int64_t channels = call.out.shape[1];
  auto* const loop = call.x.dtype == DType::Float64 ? loop_for<double, kGroupChannels>(pooling)
                     : channels == 1                ? loop_for<float, 1>(pooling)
                                                    : loop_for<float, kGroupChannels>(pooling);
  const int64_t parts = call.selection.count * ceil_div(channels, kPartChannels);
  parallel_for_ranges(context, parts, parts / kTasks + 1, cost,
                      [&](int64_t first, int64_t count) { loop(call, first, count); });
}

template <Pooling kPooling, class W>
[[gnu::flatten]] void spread_boxes(const backend::RoiAlignBackward& call, BinRounding rounding,
                                   const PlaneSums& sums) {
  const Size2d bins = plane_of(call.grad.shape);
  const int64_t first = sums.channel / (bins.height * bins.width);
  const int64_t end = first + sums.channels / (bins.height * bins.width);
  DirectBox<kPooling, W> loops(bins, plane_of(call.out.shape),
                               {sums.row_stride, sums.pixel_stride});
  for (const int64_t box : sums.boxes) {
    loops.cut(call.rois, rounding, box, true);
    int64_t plane = 0;
    for (int64_t channel = first; channel < end; ++channel) {
      for (int64_t i = 0; i < bins.height; ++i) {
        for (int64_t j = 0; j < bins.width; ++j, plane += sums.channel_stride) {
          loops.spread(static_cast<W*>(sums.data) + plane, i, j,
                       load<W>(call.grad, offset_of(call.grad, box, channel, i, j)));
        }
      }
    }
  }
}

/// A call in either direction.
struct Job {
  const ConstView& map;
  const Dims& pooled;
  const backend::RoiSampling& rois;
  Pooling pooling;
  bool is_backward;
};

/// Of one box, in cycles of a Zen 3 core. They are rough fits to timings.
struct Costs {
  double direct = 0;
  double prepared = 0;
};

Costs costs_of(const Job& job, int64_t box) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const Dims& map = job.map.shape;
  const auto corners = corners_of<double>(job.rois, box);
  // Along an axis: the pixels under the box, and the samples or pixels that its bins read.
  const auto measure = [&](int axis) {
    const double extent = std::abs(corners[3 - axis] - corners[1 - axis]) * job.rois.spatial_scale;
    const double pixels = std::min(real(map[2 + axis]), extent + 1);
    const int64_t ratio = takes_pixels(job.pooling) ? 0 : job.rois.sampling_ratio;
    const double bins = real(job.pooled[2 + axis]);
    return std::array{pixels, ratio > 0 ? bins * real(ratio) : pixels + bins - 1};
  };
  const auto [height, rows] = measure(0);
  const auto [width, columns] = measure(1);
  const double reads = rows * columns;
  const double bins = real(job.pooled[2] * job.pooled[3]);
  const double channels = real(job.pooled[1]);
  const double read = takes_pixels(job.pooling) ? 2 : 6;
  const double groups = real(ceil_div(job.pooled[1], kGroupChannels));
  // Position-sensitive bins of a planar map miss the cache, each in a plane of its own.
  const double bin = is_mean(job.pooling) && job.map.strides[3] == 1 ? 50 : 20;
  const double direct = job.is_backward || job.pooled[1] == 1
                            ? channels * (read * reads + 26 * bins)
                            : groups * (2.5 * read * reads + bin * bins + 40);

  const double map_per_box = real(map[0] * map[2] * map[3]) / real(job.pooled[0]);
  const double plan = 10 * (rows + columns);
  if (is_mean(job.pooling)) {
    const double copy = job.map.strides[3] == 1 ? 0 : map_per_box * real(map[1]);
    const double windows = real(job.pooled[2]) * 25 + 6 * bins + 2 * rows * real(job.pooled[3]);
    return {direct, 150 + plan + copy + channels * windows};
  }
  const double copied = height * (width + 16);
  const double blocks = real(ceil_div(job.pooled[1], 16));
  return {direct, 400 + plan +
                      blocks * (100 + read * reads + 8 * bins + 5 * std::min(copied, map_per_box))};
}

/// Whether every box fits a DirectBox.
template <class W>
bool fits(const Job& job) {
  const Size2d bins = plane_of(job.pooled);
  const int64_t ratio = takes_pixels(job.pooling) ? 1 : job.rois.sampling_ratio;
  if (std::max(bins.height, bins.width) > kMaxDirectSteps / std::max<int64_t>(ratio, 1))
    return false;
  for (int64_t box = 0; ratio == 0 && box < job.pooled[0]; ++box) {
    const auto [rows, columns] =
        axes_of<false, W>(job.pooling, {}, job.rois, box, bins, plane_of(job.map.shape));
    if (std::max(rows.grid() * static_cast<W>(bins.height),
                 columns.grid() * static_cast<W>(bins.width)) > kMaxDirectSteps)
      return false;
  }
  return true;
}

/// The loops have one type for the features and the geometry.
bool has_loops(const backend::RoiSampling& rois, const ConstView& map) {
  const bool is_float = map.dtype == DType::Float32 && rois.corners.dtype != DType::Float64;
  return (is_float || map.dtype == DType::Float64) && map.size() > 0;
}

/// In the unit of workers_for(). Cutting a box takes 100 cycles, and a core streams 8 bytes in
/// each.
int64_t cost_of(int64_t boxes, int64_t cycles_per_box) {
  return saturating_product(boxes, saturating_product(8, cycles_per_box + 100));
}

/// That cost, if the direct loops are the ones to use.
std::optional<int64_t> direct_cost(const Job& job) {
  if (!has_loops(job.rois, job.map)) return std::nullopt;

  const int64_t boxes = job.pooled[0];
  const int64_t probes = std::min(boxes, kProbedBoxes);
  Costs total;
  for (int64_t i = 0; i < probes; ++i) {
    const Costs costs = costs_of(job, i * boxes / probes);
    total = {total.direct + costs.direct, total.prepared + costs.prepared};
  }
  if (total.direct > total.prepared) return std::nullopt;
  if (!(job.map.dtype == DType::Float64 ? fits<double>(job) : fits<float>(job)))
    return std::nullopt;
  return cost_of(boxes, static_cast<int64_t>(std::min(total.direct, 1e15)) / probes);
}

}  // namespace

bool averages_directly(const backend::RoiSampling& rois, const ConstView& map, const View& out) {
  if (rois.sampling_ratio == 0 || !has_loops(rois, map) || !is_aligned(map) || !is_aligned(out))
    return false;
  const int64_t samples = samples_per_box(rois, out);
  // A planar map would be copied in whole rows, for a single bin.
  const bool is_lone_bin = out.shape[2] * out.shape[3] == 1 && samples <= 4 && map.strides[3] == 1;
  // Its pixels would have to be transposed, too.
  const int64_t limit = (map.strides[3] == 1 ? 2 : 1) * kGroupSamplesPerPlan;
  return is_lone_bin || samples <= limit / ceil_div(map.shape[1], kGroupChannels);
}

void average_directly(const Context& context, const RoiSelection& selection, const ConstView& map,
                      const View& out) {
  const int64_t cycles = 8 * samples_per_box(selection.rois, out) * map.shape[1];
  run(context, {selection, map, out}, Pooling::MeanSample, cost_of(selection.count, cycles));
}

bool pool_directly(const Context& context, const backend::RoiAlign& call, Pooling pooling,
                   BinRounding rounding, const std::optional<View>& argmax) {
  if (call.out.size() == 0 || !is_aligned(call.x) || !is_aligned(call.out)) return false;
  const auto cost = direct_cost({call.x, call.out.shape, call.rois, pooling, false});
  if (!cost) return false;
  run(context, {RoiSelection(call.rois), call.x, call.out, rounding, argmax ? &*argmax : nullptr},
      pooling, *cost);
  return true;
}

bool spread_directly(const Context& context, const backend::RoiAlignBackward& call, Pooling pooling,
                     BinRounding rounding) {
  const Dims& pooled = call.grad.shape;
  const auto cost = direct_cost({call.out, pooled, call.rois, pooling, true});
  if (!cost) return false;
  const auto loop_in = [&]<class W>(W) {
    return takes_pixels(pooling) ? spread_boxes<Pooling::MeanPixel, W>
                                 : spread_boxes<Pooling::MeanSample, W>;
  };
  auto* const loop = call.out.dtype == DType::Float64 ? loop_in(double{}) : loop_in(float{});
  const int64_t bins = pooled[2] * pooled[3];
  const PlaneTasks tasks{round_up(kPartChannels, bins), layout_like(call.out), 0, *cost};
  sum_in_planes(context, call.rois, call.out, tasks,
                [&](const PlaneSums& sums) { loop(call, rounding, sums); });
  return true;
}

}  // namespace foveal::cpu
