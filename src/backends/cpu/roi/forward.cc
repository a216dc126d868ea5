// Vectors run along the channels. A channels-last map is read where it lies; a planar one goes
// through a ring of rows, transposed to a block of channels, that follows the boxes down the map.

#include <bit>

#include "backends/cpu/prefetcher.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "backends/shared/roi/geometry.h"
#include "core/parallel.h"
#include "core/strides.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/roi/forward.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/roi/taps-inl.h"
#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBoxesPerTask = 8;
constexpr int64_t kMostPrefetchedRows = 4;

/// For the pixels that a row of bins is first to read, if they are mostly neighbours.
template <class T>
Prefetcher rows_new_to(const BoxPlan<Wide<T>>& plan, int64_t bin_y, const T* map, Size2d strides) {
  const std::span<const int32_t> columns = plan.columns.pixels;
  if (columns.empty() || plan.rows[bin_y - 1].empty() || plan.rows[bin_y].empty()) return {};
  const int32_t first = plan.rows[bin_y - 1].back().index + 1;
  const int32_t count = plan.rows[bin_y].back().index + 1 - first;
  const int64_t width = columns.back() - columns.front() + 1;
  if (count <= 0 || 2 * width > 3 * std::ssize(columns)) return {};
  return {map + plan.rows.pixels[first] * strides.height + columns.front() * strides.width,
          width * strides.width, strides.height, count};
}

/// Pools one box from a map whose pixels each hold `channels` adjacent values.
template <int64_t kDepth, class T>
void pool_in_place(const BoxPlan<Wide<T>>& plan, const T* map, Size2d map_strides, int64_t channels,
                   T* out, Size2d bins, Wide<T>* HWY_RESTRICT between, bool streaming,
                   bool prefetches) {
  using W = Wide<T>;
  constexpr int64_t kStep = kLanes<BlendTag<W, kDepth>>;
  const BlendTag<W, kDepth> d;
  const std::span<const int32_t> columns = plan.columns.pixels;
  const int64_t fitting = kPassBytes / sizeof(W) / std::max<int64_t>(std::ssize(columns), 1);
  const int64_t parts = ceil_div(channels, std::max(fitting / kDepth * kDepth, kDepth));
  const int64_t pitch = round_up(ceil_div(channels, parts), kDepth);

  for (int64_t first = 0; first < channels; first += pitch) {
    const int64_t depth = std::min(pitch, channels - first);
    const auto map_row = [&](int32_t slot) HWY_ATTR {
      return map + plan.rows.pixels[slot] * map_strides.height + first;
    };
    const auto column = [&](int32_t slot) HWY_ATTR { return between + slot * pitch; };
    for (int64_t bin_y = 0; bin_y < bins.height; ++bin_y) {
      Prefetcher ahead;
      if (prefetches && parts == 1 && bin_y + 1 < bins.height)
        ahead = rows_new_to(plan, bin_y + 1, map, map_strides);
      const int64_t steps = ahead.steps_for(bins.width);
      with_taps<T>(d, plan.rows[bin_y], map_row, [&](const auto blend) HWY_ATTR {
        W* to = between;
        for (const int32_t x : columns) {
          const int64_t from = x * map_strides.width;
          int64_t c = 0;
          for (; c + kStep <= depth; c += kStep) Store(blend(from + c), d, to + c);
          if (c < depth) Store(blend(from + c, depth - c), d, to + c);
          to += pitch;
        }
      });
      for (int64_t bin_x = 0; bin_x < bins.width; ++bin_x) {
        ahead.step(steps);
        T* to = out + (bin_y * bins.width + bin_x) * channels + first;
        with_taps<W>(d, plan.columns[bin_x], column, [&](const auto blend) HWY_ATTR {
          write_run(d, to, depth, streaming,
                    [&](int64_t c, int64_t n) HWY_ATTR { return blend(c, n); });
        });
      }
    }
  }
}

/// `out` is dense. If it is not channels-last, channels are pooled one at a time.
template <class T, int64_t kDepth>
void pool_boxes_in_place(const Context& context, RoiPlanner<Wide<T>>& planner, const ConstView& x,
                         const View& out, Layout layout, const WhenReady& when_ready) {
  using W = Wide<T>;
  const int64_t channels = layout == Layout::ChannelsLast ? x.shape[1] : 1;
  const Size2d bins{out.shape[2], out.shape[3]};
  const bool streaming =
      should_stream(out.size() * sizeof(T)) && channels * sizeof(T) % kCacheLine == 0;
  const bool prefetches =
      x.strides[3] == channels && channels >= kUsualDepth && should_stream(x.size() * sizeof(T));
  const int64_t tasks = ceil_div(planner.box_count(), kBoxesPerTask);
  const int workers = workers_for(context, tasks, planner.work());
  planner.prepare(Purpose::ForwardInPlace, workers);
  const auto boxes = planner.boxes();
  Scratch scratch(context);
  const int64_t room =
      std::max<int64_t>(kPassBytes / sizeof(W), planner.most_column_slots() * kDepth);
  W* between = scratch.take<W>(workers * room);
  when_ready();

  parallel_for(context, workers, tasks, [&](int64_t task, int worker) HWY_ATTR {
    const int64_t end = std::min(std::ssize(boxes), (task + 1) * kBoxesPerTask);
    for (int64_t i = task * kBoxesPerTask; i < end; ++i) {
      const int64_t box = boxes[i].index;
      const BoxPlan<W> plan = planner.plan(box, worker);
      for (int64_t c = 0; c < x.shape[1]; c += channels) {
        pool_in_place<kDepth>(
            plan, address_of<T>(x) + offset_of(x, planner.footprint(box).image, c),
            {x.strides[2], x.strides[3]}, channels,
            address_of<T>(out) + (planner.row_of(box) * x.shape[1] + c) * bins.height * bins.width,
            bins, between + worker * room, streaming, prefetches);
      }
    }
    finish_streaming(streaming);
  });
}

/// Pools one box from the ring into `pooled`, [bins][kDepth].
template <int64_t kDepth, class W>
HWY_NOINLINE void pool_from_ring(const BoxPlan<W>& plan, const W* ring, const int64_t* row_offsets,
                                 Size2d bins, W* HWY_RESTRICT between, W* HWY_RESTRICT pooled,
                                 Prefetcher& ahead, int64_t steps) {
  constexpr int64_t kStep = kLanes<BlendTag<W, kDepth>>;
  const BlendTag<W, kDepth> d;
  const std::span<const int32_t> columns = plan.columns.pixels;
  const int64_t pitch = std::ssize(columns) * kDepth;
  const int64_t batch = std::max<int64_t>(kPassBytes / sizeof(W) / std::max<int64_t>(pitch, 1), 1);
  const auto ring_row = [&](int32_t slot)
                            HWY_ATTR { return ring + row_offsets[plan.rows.pixels[slot]]; };
  const auto column = [&](int32_t slot) HWY_ATTR { return between + slot * kDepth; };

  for (int64_t first = 0; first < bins.height; first += batch) {
    const int64_t count = std::min(batch, bins.height - first);
    for (int64_t i = 0; i < count; ++i) {
      ahead.step(steps);
      with_taps<W>(d, plan.rows[first + i], ring_row, [&](const auto blend) HWY_ATTR {
        W* to = between + i * pitch;
        for (const int64_t x : columns) {
          for (int64_t c = 0; c < kDepth; c += kStep) Store(blend(x * kDepth + c), d, to + c);
          to += kDepth;
        }
      });
    }
    for (int64_t bin_x = 0; bin_x < bins.width; ++bin_x) {
      ahead.step(steps);
      with_taps<W>(d, plan.columns[bin_x], column, [&](const auto blend) HWY_ATTR {
        W* to = pooled + (first * bins.width + bin_x) * kDepth;
        for (int64_t i = 0; i < count; ++i, to += bins.width * kDepth) {
          for (int64_t c = 0; c < kDepth; c += kStep) Store(blend(i * pitch + c), d, to + c);
        }
      });
    }
  }
}

/// Which parts of each row some box reads, as a bit for each of 64 strips. Only those are loaded.
class Coverage {
 public:
  template <class W>
  Coverage(const RoiPlanner<W>& planner, const Dims& map, Scratch& scratch)
      : height_(map[2]),
        width_(map[3]),
        strip_bits_(
            std::max(static_cast<int>(std::bit_width(static_cast<uint64_t>(width_ - 1))) - 6, 4)),
        strips_(scratch.take<uint64_t>(map[0] * height_)) {
    std::fill_n(strips_, map[0] * height_, 0);
    for (int64_t box = 0; box < planner.box_count(); ++box) {
      const BoxPlan<W> plan = planner.plan(box, 0);
      uint64_t strips = 0;
      for (const int32_t x : plan.columns.pixels) strips |= uint64_t{1} << (x >> strip_bits_);
      for (const int32_t y : plan.rows.pixels)
        strips_[planner.footprint(box).image * height_ + y] |= strips;
    }
  }

  bool is_mostly_read(int64_t image, int64_t y) const {
    return int64_t{std::popcount(strips_[image * height_ + y])} << strip_bits_ > width_ / 2;
  }

  /// Calls visit(first, count) for each run of columns.
  template <class Visitor>
  HWY_INLINE void for_each_run(int64_t image, int64_t y, const Visitor& visit) const {
    for (uint64_t strips = strips_[image * height_ + y]; strips != 0;) {
      const int64_t first = std::countr_zero(strips);
      const int64_t end = first + std::countr_one(strips >> first);
      visit(first << strip_bits_, std::min(end << strip_bits_, width_) - (first << strip_bits_));
      strips &= strips + (uint64_t{1} << first);
    }
  }

 private:
  int64_t height_;
  int64_t width_;
  int strip_bits_;
  uint64_t* strips_;
};

/// `x` has adjacent columns, and `out` is contiguous.
template <class T, int64_t kDepth>
void pool_boxes_through_ring(const Context& context, RoiPlanner<Wide<T>>& planner,
                             const ConstView& x, const View& out, int64_t most_workers,
                             const WhenReady& when_ready) {
  using W = Wide<T>;
  const Size2d bins{out.shape[2], out.shape[3]};
  const int64_t area = bins.height * bins.width;
  const int64_t blocks = ceil_div(x.shape[1], kDepth);
  const bool streaming = should_stream(out.size() * sizeof(T));
  const int workers =
      workers_for(context, std::min(blocks * planner.box_count(), most_workers), planner.work());
  // An image's boxes are split only where there would be too few tasks otherwise.
  const int64_t parts = workers == 1 ? 1 : ceil_div(2 * workers, x.shape[0] * blocks);
  planner.prepare(Purpose::ForwardThroughRing, workers);

  Scratch scratch(context);
  const Coverage coverage(planner, x.shape, scratch);
  const int64_t ring_rows = std::max<int64_t>(planner.most_rows(), 1);
  auto* row_offsets = scratch.take<int64_t>(x.shape[2]);
  for (int64_t y = 0; y < x.shape[2]; ++y) row_offsets[y] = y % ring_rows * x.shape[3] * kDepth;
  const int64_t ring_size = ring_rows * x.shape[3] * kDepth;
  const int64_t between_size =
      std::max<int64_t>(kPassBytes / sizeof(W), planner.most_column_slots() * kDepth);
  const int64_t room = ring_size + between_size + 2 * area * kDepth;
  W* memory = scratch.take<W>(saturating_product(workers, room));
  when_ready();

  parallel_for(
      context, workers, x.shape[0] * blocks * parts, [&](int64_t task, int worker) HWY_ATTR {
        W* ring = memory + worker * room;
        W* between = ring + ring_size;
        W* pooled = between + between_size;
        W* planar = pooled + area * kDepth;
        const int64_t image = task / parts / blocks;
        const int64_t channel = task / parts % blocks * kDepth;
        const int64_t depth = std::min(kDepth, x.shape[1] - channel);
        const auto all = planner.boxes_of(image);
        const int64_t first = task % parts * std::ssize(all) / parts;
        const auto boxes = all.subspan(first, (task % parts + 1) * std::ssize(all) / parts - first);

        int64_t next_row = x.shape[2];
        for (const auto& box : boxes)
          next_row = std::min<int64_t>(next_row, planner.footprint(box.index).top);
        const auto bottom_of = [&](auto box)
                                   HWY_ATTR { return planner.footprint(box->index).bottom; };
        for (auto box = boxes.begin(); box != boxes.end();) {
          const int64_t bottom = bottom_of(box);
          for (next_row = std::max(next_row, bottom - ring_rows); next_row < bottom; ++next_row) {
            const T* row = address_of<T>(x) + offset_of(x, image, channel, next_row);
            coverage.for_each_run(image, next_row, [&](int64_t left, int64_t count) HWY_ATTR {
              W* to = ring + row_offsets[next_row] + left * kDepth;
              // Stale values in the unused lanes could be subnormal, which is slow.
              if (depth < kDepth) zero_run(to, count * kDepth);
              transpose(EvenRows<T>{row + left, x.strides[1]}, depth, count, to, kDepth);
            });
          }

          // The boxes that end on this row are the time in which to fetch the next ones' rows.
          auto end = box;
          while (end != boxes.end() && bottom_of(end) == bottom) ++end;
          Prefetcher ahead;
          if (end != boxes.end() && coverage.is_mostly_read(image, bottom)) {
            const int64_t rows = std::min<int64_t>(bottom_of(end) - bottom, kMostPrefetchedRows);
            ahead = {address_of<T>(x) + offset_of(x, image, channel, bottom), rows * x.shape[3],
                     x.strides[1], depth};
          }
          const int64_t steps = ahead.steps_for((end - box) * (bins.height + bins.width));
          for (; box != end; ++box) {
            pool_from_ring<kDepth>(planner.plan(box->index, worker), ring, row_offsets, bins,
                                   between, pooled, ahead, steps);
            transpose(EvenRows<W>{pooled, kDepth}, area, kDepth, planar, area);
            copy_run(
                planar,
                address_of<T>(out) + (planner.row_of(box->index) * x.shape[1] + channel) * area,
                depth * area, streaming);
          }
        }
        finish_streaming(streaming);
      });
}

/// Writes the selection's rows of `out`, which is dense in that layout.
template <class T, int64_t kDepth>
void pool(const Context& context, const RoiSelection& selection, const ConstView& map,
          const View& out, Layout layout, const WhenReady& when_ready) {
  Scratch scratch(context);
  const int inner_axis = layout == Layout::ChannelsLast ? 1 : 3;
  const bool is_usable = map.strides[inner_axis] == 1 && is_aligned(map);
  const ConstView x = is_usable ? map : dense_input(context, map, scratch, layout);
  RoiPlanner<Wide<T>> planner(context, selection, x, out);

  // With few channels, the ring would be many times the map.
  const int64_t bins = out.shape[2] * out.shape[3];
  const int64_t ring_bytes =
      saturating_product(planner.most_rows() * x.shape[3] + 2 * bins, kDepth * sizeof(Wide<T>));
  const int64_t affordable = ring_bytes <= kFreeRingBytes
                                 ? kHuge
                                 : (x.size() + out.size()) * int64_t{sizeof(T)} / (ring_bytes / 4);
  if (layout == Layout::Contiguous && affordable > 0) {
    pool_boxes_through_ring<T, kDepth>(context, planner, x, out, affordable, when_ready);
  } else {
    pool_boxes_in_place<T, kDepth>(context, planner, x, out, layout, when_ready);
  }
}

/// Pools each selection from its map. Together they have every row of `result` once.
void pool_levels(const Context& context, std::span<const RoiSelection> selections,
                 std::span<const ConstView> maps, const View& result) {
  const auto is_empty = [](const ConstView& map) HWY_ATTR { return map.size() == 0; };
  Scratch scratch(context);
  const Layout layout = layout_like(maps.front());
  const DenseOutput out(result, scratch, layout);
  for_each_level(maps.size(), [&](size_t level, const WhenReady& when_ready) HWY_ATTR {
    // The last level is the first to write.
    const auto clear_when_ready = [&]() HWY_ATTR {
      when_ready();
      if (level + 1 == maps.size() && std::any_of(maps.begin(), maps.end(), is_empty)) {
        fill_with_zeros(context, out.view());
      }
    };
    if (is_empty(maps[level]) || selections[level].count == 0) return clear_when_ready();
    visit_float(result.dtype, [&]<class T>(T) HWY_ATTR {
      const auto kernel = result.shape[1] <= kShallow ? pool<T, kShallow> : pool<T, kUsualDepth>;
      kernel(context, selections[level], maps[level], out.view(), layout,
             std::cref(clear_when_ready));
    });
  });
  out.commit(context);
}

}  // namespace

void roi_align(const Context& context, const backend::RoiAlign& call) {
  const RoiSelection all(call.rois);
  pool_levels(context, {&all, 1}, {&call.x, 1}, call.out);
}

void multi_scale_roi_align(const Context& context, const backend::MultiScaleRoiAlign& call) {
  Scratch scratch(context);
  pool_levels(context, split_by_level(call.rois, call.levels, scratch), call.maps, call.out);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(roi_align);
HWY_EXPORT(multi_scale_roi_align);

template <>
backend::Kernel<backend::CheckRois> kernel() {
  return {check_rois};
}

template <>
backend::Kernel<backend::RoiAlign> kernel() {
  return {FOVEAL_DISPATCH(roi_align)};
}

template <>
backend::Kernel<backend::MultiScaleRoiAlign> kernel() {
  return {FOVEAL_DISPATCH(multi_scale_roi_align)};
}

}  // namespace foveal::cpu
#endif
