#include "backends/cpu/roi/plan.h"

#include <numeric>

#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// Plans built per task. A rough balance between scheduling cost and even loads.
constexpr int64_t kBoxesPerTask = 64;
constexpr double kZeroOrOne[] = {0, 1};

template <class T>
T* carve(std::byte*& memory, int64_t count) {
  return reinterpret_cast<T*>(std::exchange(memory, memory + round_up(count * sizeof(T), 8)));
}

/// Memory for one axis's plan, in either direction.
template <class Weight>
struct AxisMemory {
  // A bin shares at most two slots with the bins before it. One more entry is a spare.
  static int64_t max_taps(int64_t slots, int64_t bins, bool pads) {
    return slots + 2 * bins + 1 + (pads ? slots + 8 : 0);
  }

  static int64_t bytes(int64_t slots, int64_t bins, bool pads) {
    return round_up((slots + 1) * sizeof(int32_t), 8) +
           (std::max(slots, bins) + 2) * sizeof(int64_t) +
           max_taps(slots, bins, pads) * sizeof(Tap<Weight>);
  }

  AxisMemory(std::byte*& memory, int64_t slots, int64_t bins, bool pads = false)
      : pixels(carve<int32_t>(memory, slots + 1)),
        starts(carve<int64_t>(memory, std::max(slots, bins) + 2)),
        taps(carve<Tap<Weight>>(memory, max_taps(slots, bins, pads))) {}

  int32_t* pixels;
  int64_t* starts;
  Tap<Weight>* taps;
};

/// Walks the samples in ascending order, so that a pixel is either new or one of the last two.
/// A sample that rounding puts before its predecessor or outside [first, end) is clamped.
/// The arguments are copies, which the stores cannot alias.
template <class Weight, class Axis>
AxisPlan<Weight> merge_samples(const Axis axis, int64_t bins, int32_t first, int32_t end,
                               const AxisMemory<Weight> to) {
  const double share = 1.0 / axis.grid();
  int32_t slots = 0;
  int32_t last_pixel = -1;
  int64_t taps = 0;
  double position = first;
  to.starts[0] = 0;
  for (int64_t step = 0; step < bins; ++step) {
    // The bin's taps are consecutive slots. Sums are in double, since a pixel may have thousands.
    int64_t tap_of_slot_0 = 0;
    int32_t previous = -2;
    double sums[2] = {};
    // Branchless, since a sample's position between pixels is unpredictable. Speculative writes go
    // at most one entry past the end, and are overwritten or never read.
    const auto add = [&](double t) {
      position = std::min<double>(std::max(t, position), end - 1);
      const auto low = static_cast<int32_t>(position);
      const double fraction = position - low;
      to.pixels[slots] = low;
      slots += low > last_pixel;
      const bool next_is_listed = last_pixel > low;
      const int32_t slot = slots - 1 - int{next_is_listed};
      if (previous < 0) tap_of_slot_0 = taps - slot;

      const bool has_next = fraction > 0;  // A zero weight would turn Inf into NaN.
      const int reach = int{has_next} | int{next_is_listed};
      to.pixels[slots] = low + 1;
      slots = slot + 1 + reach;
      last_pixel = low + reach;

      const double stays = kZeroOrOne[slot == previous];
      sums[0] = stays * sums[0] + kZeroOrOne[slot == previous + 1] * sums[1] + (1 - fraction);
      sums[1] = stays * sums[1] + fraction;
      previous = slot;
      to.taps[tap_of_slot_0 + slot] = {slot, static_cast<Weight>(sums[0] * share)};
      to.taps[tap_of_slot_0 + slot + 1] = {slot + 1, static_cast<Weight>(sums[1] * share)};
      taps = tap_of_slot_0 + slot + 1 + has_next;
    };
    if (first < end) axis.for_each_sample(axis.is_mirrored() ? bins - 1 - step : step, add);
    to.starts[step + 1] = taps;
  }
  if (axis.is_mirrored()) {
    std::reverse(to.taps, to.taps + taps);
    std::reverse(to.starts, to.starts + bins + 1);
    for (int64_t bin = 0; bin <= bins; ++bin) to.starts[bin] = taps - to.starts[bin];
  }
  return {{to.pixels, static_cast<size_t>(slots)}, to.starts, to.taps};
}

template <class Weight>
AxisPlan<Weight> transposed(const AxisPlan<Weight>& plan, int64_t bins,
                            const AxisMemory<Weight>& to) {
  const size_t slots = plan.pixels.size();
  std::copy(plan.pixels.begin(), plan.pixels.end(), to.pixels);
  // A counting sort. Counts are offset by two, so that filling leaves each start in its place.
  std::fill_n(to.starts, slots + 2, 0);
  for (int64_t i = 0; i < plan.starts[bins]; ++i) ++to.starts[plan.taps[i].index + 2];
  std::partial_sum(to.starts, to.starts + slots + 2, to.starts);
  for (int32_t bin = 0; bin < bins; ++bin) {
    for (const Tap<Weight>& tap : plan[bin])
      to.taps[to.starts[tap.index + 1]++] = {bin, tap.weight};
  }
  return {{to.pixels, slots}, to.starts, to.taps, true};
}

/// Gives all slots of a transposed matrix as many taps, so that a loop over them has no branch
/// to mispredict, and returns their number or zero. A slot's last tap is split into equal parts,
/// since a zero weight would turn Inf into NaN.
template <class Weight>
int32_t pad(int64_t slots, int64_t bins, const AxisMemory<Weight>& matrix) {
  int64_t width = 2;
  for (int64_t slot = 0; slot < slots; ++slot)
    width = std::max(width, matrix.starts[slot + 1] - matrix.starts[slot]);
  if (width > kMaxPaddedTaps || slots * width > matrix.max_taps(slots, bins, true)) return 0;
  for (int64_t slot = slots - 1; slot >= 0; --slot) {
    Tap<Weight>* const taps = matrix.taps + matrix.starts[slot];
    const int64_t count = matrix.starts[slot + 1] - matrix.starts[slot];
    taps[count - 1].weight /= static_cast<Weight>(width - count + 1);
    for (int64_t i = width - 1; i >= 0; --i)
      matrix.taps[slot * width + i] = taps[std::min(i, count - 1)];
    matrix.starts[slot + 1] = (slot + 1) * width;
  }
  return static_cast<int32_t>(width);
}

}  // namespace

template <class Weight>
RoiPlanner<Weight>::RoiPlanner(const Context& context, const RoiSelection& selection,
                               const ConstView& map, const ConstView& pooled)
    : Footprints(context, selection, map, pooled) {
  measure([this](int64_t box) {
    Footprint area{};
    visit_roi(selection_.rois, row_of(box), dtype_, bins_, map_,
              [&](const auto& rows, const auto& columns) {
                const auto [top, bottom] = rows.reach();
                const auto [left, right] = columns.reach();
                if (top < bottom && left < right) area = {0, top, bottom, left, right};
              });
    const int64_t row_slots = max_slots(area.bottom - area.top, bins_.height);
    const int64_t column_slots = max_slots(area.right - area.left, bins_.width);
    max_column_slots_ = std::max(max_column_slots_, column_slots);
    const int64_t bytes = bytes_for(area, false);
    max_plan_bytes_ = std::max(max_plan_bytes_, bytes_for(area, true));
    all_plans_bytes_ = saturating_sum(all_plans_bytes_, bytes + int64_t{sizeof(BoxPlan<Weight>)});
    return Work{area, row_slots * column_slots + bins_.height * bins_.width,
                row_slots + column_slots + bins_.height + bins_.width};
  });
}

template <class Weight>
int64_t RoiPlanner<Weight>::max_slots(int64_t reach, int64_t bins) const {
  const int64_t ratio = selection_.rois.sampling_ratio;
  return ratio == 0 ? reach : std::min(reach, 2 * bins * ratio);
}

template <class Weight>
int64_t RoiPlanner<Weight>::bytes_for(const Footprint& area, bool pads) const {
  using Memory = AxisMemory<Weight>;
  return Memory::bytes(max_slots(area.bottom - area.top, bins_.height), bins_.height, false) +
         Memory::bytes(max_slots(area.right - area.left, bins_.width), bins_.width, pads);
}

template <class Weight>
void RoiPlanner<Weight>::prepare(Traversal traversal, int workers) {
  traversal_ = traversal;
  sort_boxes(traversal);
  max_plan_bytes_ = round_up(max_plan_bytes_, Allocator::kAlignment);
  buffers_ = scratch_.take<std::byte>(2 * workers * max_plan_bytes_);
  if (traversal != Traversal::ForwardInPlace) cache_plans(workers);
}

template <class Weight>
void RoiPlanner<Weight>::cache_plans(int workers) {
  int64_t count = 0;
  int64_t bytes = 0;
  auto* task_offsets = scratch_.take<int64_t>(box_count() / kBoxesPerTask + 1);
  for (; count < box_count(); ++count) {
    const int64_t more = bytes_for(footprint(count), scatters());
    if (bytes + more + count * int64_t{sizeof(BoxPlan<Weight>)} > max_cache_bytes_) break;
    if (count % kBoxesPerTask == 0) task_offsets[count / kBoxesPerTask] = bytes;
    bytes += more;
  }
  auto* memory = scratch_.take<std::byte>(bytes);
  cached_ = scratch_.take_span<BoxPlan<Weight>>(count);
  const int64_t tasks = ceil_div(count, kBoxesPerTask);
  const int planners = static_cast<int>(std::min<int64_t>(workers, tasks));
  parallel_for(context_, planners, tasks, [&](int64_t task, int worker) {
    std::byte* next = memory + task_offsets[task];
    const int64_t end = std::min(count, (task + 1) * kBoxesPerTask);
    for (int64_t box = task * kBoxesPerTask; box < end; ++box) {
      cached_[box] = build(box, next, worker);
      next += bytes_for(footprint(box), scatters());
    }
  });
}

template <class Weight>
BoxPlan<Weight> RoiPlanner<Weight>::build(int64_t box, std::byte* memory, int worker) const {
  const Footprint& area = footprint(box);
  const auto plan_axis = [&](const auto& axis, int64_t bins, int32_t first, int32_t end,
                             bool transposes, bool pads) {
    const int64_t slots = max_slots(end - first, bins);
    const AxisMemory<Weight> result(memory, slots, bins, pads);
    if (!transposes) return merge_samples(axis, bins, first, end, result);
    std::byte* spare = buffer_of(worker) + max_plan_bytes_;
    const AxisMemory<Weight> draft(spare, slots, bins);
    auto matrix = transposed(merge_samples(axis, bins, first, end, draft), bins, result);
    if (pads) matrix.padded_taps = pad(std::ssize(matrix.pixels), bins, result);
    return matrix;
  };
  const bool gathers = traversal_ == Traversal::Gathering;
  // Many of these share a row of the map, which would be rounded for each if added one by one.
  const bool has_thin_bins = 2 * int64_t{area.bottom - area.top} < 3 * bins_.height;
  BoxPlan<Weight> plan{};
  visit_roi(selection_.rois, row_of(box), dtype_, bins_, map_,
            [&](const auto& rows, const auto& columns) {
              plan.rows = plan_axis(rows, bins_.height, area.top, area.bottom,
                                    gathers || (scatters() && has_thin_bins), false);
              plan.columns = plan_axis(columns, bins_.width, area.left, area.right,
                                       gathers || scatters(), scatters());
            });
  return plan;
}

template class RoiPlanner<float>;
template class RoiPlanner<double>;

}  // namespace foveal::cpu
