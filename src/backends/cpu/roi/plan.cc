#include "backends/cpu/roi/plan.h"

#include <numeric>

#include "backends/shared/roi/geometry.h"
#include "core/parallel.h"
#include "core/strides.h"

namespace foveal::cpu {
namespace {

constexpr int64_t kFreePlanBytes = int64_t{1} << 20;
constexpr int64_t kBoxesPerTask = 64;
constexpr int64_t kBytesLikeOnePlan = 16 << 10;  // What could be streamed in its time.
/// Bands may cost this many times the work of planning each box once.
constexpr double kMaxReplans = 2;
constexpr double kZeroOrOne[] = {0, 1};

template <class T>
T* carve(std::byte*& memory, int64_t count) {
  return reinterpret_cast<T*>(std::exchange(memory, memory + round_up(count * sizeof(T), 8)));
}

/// Room for one axis's plan, in either direction.
template <class Weight>
struct AxisMemory {
  // A bin shares at most two slots with the bins before it. One more place is a spare.
  static int64_t taps_at_most(int64_t slots, int64_t bins) { return slots + 2 * bins + 1; }

  static int64_t bytes(int64_t slots, int64_t bins) {
    return round_up((slots + 1) * sizeof(int32_t), 8) +
           (std::max(slots, bins) + 2) * sizeof(int64_t) +
           taps_at_most(slots, bins) * sizeof(Tap<Weight>);
  }

  AxisMemory(std::byte*& memory, int64_t slots, int64_t bins)
      : pixels(carve<int32_t>(memory, slots + 1)),
        starts(carve<int64_t>(memory, std::max(slots, bins) + 2)),
        taps(carve<Tap<Weight>>(memory, taps_at_most(slots, bins))) {}

  int32_t* pixels;
  int64_t* starts;
  Tap<Weight>* taps;
};

/// Walks the samples by rising position, so that a pixel is either new or one of the last two.
/// Rounding may put a sample behind its predecessor or past [first, end): it is held back.
template <class Weight, class Axis>
AxisPlan<Weight> merge_samples(const Axis& axis, int64_t bins, int32_t first, int32_t end,
                               const AxisMemory<Weight>& to) {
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
    // A sample's place between pixels is random, so nothing here branches on it. What is written
    // too early, one place past the end at most, is overwritten or never read.
    const auto add = [&](double t) {
      position = std::min<double>(std::max(t, position), end - 1);
      const auto low = static_cast<int32_t>(position);
      const double fraction = position - low;
      to.pixels[slots] = low;
      slots += low > last_pixel;
      last_pixel = std::max(last_pixel, low);
      const int32_t slot = slots - 1 - (last_pixel - low);
      if (previous < 0) tap_of_slot_0 = taps - slot;

      const bool has_next = fraction > 0;  // A zero weight would turn Inf into NaN.
      const bool next_is_new = has_next & (last_pixel == low);
      to.pixels[slots] = low + 1;
      slots += next_is_new;
      last_pixel += next_is_new;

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
  // Counted two places on, so that filling moves each start to where it belongs.
  std::fill_n(to.starts, slots + 2, 0);
  for (int64_t i = 0; i < plan.starts[bins]; ++i) ++to.starts[plan.taps[i].index + 2];
  std::partial_sum(to.starts, to.starts + slots + 2, to.starts);
  for (int32_t bin = 0; bin < bins; ++bin) {
    for (const Tap<Weight>& tap : plan[bin])
      to.taps[to.starts[tap.index + 1]++] = {bin, tap.weight};
  }
  return {{to.pixels, slots}, to.starts, to.taps};
}

}  // namespace

template <class Weight>
RoiPlanner<Weight>::RoiPlanner(const Context& context, const RoiSelection& selection,
                               const ConstView& map, const ConstView& pooled)
    : scratch_(context),
      context_(context),
      selection_(selection),
      dtype_(map.dtype),
      map_(map.shape[2], map.shape[3]),
      bins_(pooled.shape[2], pooled.shape[3]),
      array_bytes_(saturating_sum(bytes_of(map.shape, dtype_), bytes_of(pooled.shape, dtype_))),
      footprints_(scratch_.take_span<Footprint>(selection.count)),
      image_starts_(scratch_.take<int64_t>(map.shape[0] + 1)) {
  const backend::RoiSampling& rois = selection.rois;
  std::fill_n(image_starts_, map.shape[0] + 1, 0);
  // In steps of planning: for each box once, and for each once on every row that it covers.
  double plan_steps = 0;
  double row_steps = 0;
  for (int64_t box = 0; box < selection.count; ++box) {
    Footprint& area = footprints_[box] = {};
    if (const auto image = image_of(rois, row_of(box), map.shape[0])) {
      area.image = static_cast<int32_t>(*image);
      visit_roi(rois, row_of(box), dtype_, bins_, map_, [&](const auto& rows, const auto& columns) {
        const auto [top, bottom] = rows.reach();
        const auto [left, right] = columns.reach();
        if (top < bottom && left < right) area = {area.image, top, bottom, left, right};
      });
    }
    ++image_starts_[area.image + 1];

    const int64_t row_slots = slots_at_most(area.bottom - area.top, bins_.height);
    const int64_t column_slots = slots_at_most(area.right - area.left, bins_.width);
    most_rows_ = std::max<int64_t>(most_rows_, area.bottom - area.top);
    most_column_slots_ = std::max(most_column_slots_, column_slots);
    largest_plan_ = std::max(largest_plan_, bytes_for(area));
    work_ = saturating_sum(work_, row_slots * column_slots + bins_.height * bins_.width);
    const auto steps = static_cast<double>(row_slots + column_slots + bins_.height + bins_.width);
    plan_steps += steps;
    row_steps += steps * (area.bottom - area.top);
  }
  row_steps += static_cast<double>(selection.count * most_rows_);
  // A step takes as long as writing some eight pixels.
  const double pixel_steps = static_cast<double>(map.shape[0] * map_.height * map_.width) / 8;
  min_band_rows_ += static_cast<int64_t>(row_steps / (kMaxReplans * plan_steps + pixel_steps + 1));
  work_ = saturating_sum(saturating_product(work_, round_up(map.shape[1], 4) * sizeof(Weight)),
                         selection.count * kBytesLikeOnePlan);
  std::partial_sum(image_starts_, image_starts_ + map.shape[0] + 1, image_starts_);
}

template <class Weight>
void RoiPlanner<Weight>::sort_boxes(Purpose purpose) {
  const int64_t count = box_count();
  auto* keys = scratch_.take<Keyed<uint64_t>>(2 * count);
  const int64_t band = std::max<int64_t>(most_rows_ / 2, 1);
  const int64_t places = std::max(map_.height + 1, (map_.height / band + 1) * 256);
  for (uint32_t box = 0; box < count; ++box) {
    const Footprint& area = footprints_[box];
    int64_t place = purpose == Purpose::Backward ? area.top : area.bottom;
    if (purpose == Purpose::ForwardInPlace) {
      place = (area.top + area.bottom) / 2 / band * 256 +
              (area.left + area.right) * int64_t{127} / map_.width;
    }
    keys[box] = {static_cast<uint64_t>(area.image * places + place), box};
  }
  order_ = radix_sort(std::span(keys, count), keys + count);
}

template <class Weight>
int64_t RoiPlanner<Weight>::slots_at_most(int64_t reach, int64_t bins) const {
  const int64_t ratio = selection_.rois.sampling_ratio;
  return ratio == 0 ? reach : std::min(reach, 2 * bins * ratio);
}

template <class Weight>
int64_t RoiPlanner<Weight>::bytes_for(const Footprint& footprint) const {
  const auto axis_bytes = [&](int64_t reach, int64_t bins) {
    return AxisMemory<Weight>::bytes(slots_at_most(reach, bins), bins);
  };
  return axis_bytes(footprint.bottom - footprint.top, bins_.height) +
         axis_bytes(footprint.right - footprint.left, bins_.width);
}

template <class Weight>
void RoiPlanner<Weight>::prepare(Purpose purpose, int workers) {
  is_backward_ = purpose == Purpose::Backward;
  sort_boxes(purpose);
  largest_plan_ = round_up(largest_plan_, Allocator::kAlignment);
  workshops_ = scratch_.take<std::byte>(2 * workers * largest_plan_);
  if (purpose != Purpose::ForwardInPlace) keep_plans(workers);
}

template <class Weight>
void RoiPlanner<Weight>::keep_plans(int workers) {
  const int64_t budget = std::max(array_bytes_ / 2, kFreePlanBytes);
  int64_t count = 0;
  int64_t bytes = 0;
  auto* task_offsets = scratch_.take<int64_t>(box_count() / kBoxesPerTask + 1);
  for (; count < box_count(); ++count) {
    const int64_t more = bytes_for(footprints_[count]);
    if (bytes + more + count * int64_t{sizeof(BoxPlan<Weight>)} > budget) break;
    if (count % kBoxesPerTask == 0) task_offsets[count / kBoxesPerTask] = bytes;
    bytes += more;
  }
  auto* memory = scratch_.take<std::byte>(bytes);
  kept_ = scratch_.take<BoxPlan<Weight>>(count);
  const int64_t tasks = ceil_div(count, kBoxesPerTask);
  const int planners = static_cast<int>(std::min<int64_t>(workers, tasks));
  parallel_for(context_, planners, tasks, [&](int64_t task, int worker) {
    std::byte* place = memory + task_offsets[task];
    for (int64_t box = task * kBoxesPerTask; box < std::min(count, (task + 1) * kBoxesPerTask);
         ++box) {
      kept_[box] = build(box, place, worker);
      place += bytes_for(footprints_[box]);
    }
  });
  kept_count_ = count;
}

template <class Weight>
BoxPlan<Weight> RoiPlanner<Weight>::build(int64_t box, std::byte* memory, int worker) const {
  const Footprint& area = footprints_[box];
  const auto plan_axis = [&](const auto& axis, int64_t bins, int32_t first, int32_t end) {
    const int64_t slots = slots_at_most(end - first, bins);
    const AxisMemory<Weight> result(memory, slots, bins);
    if (!is_backward_) return merge_samples(axis, bins, first, end, result);
    std::byte* spare = workshop(worker) + largest_plan_;
    const AxisMemory<Weight> draft(spare, slots, bins);
    return transposed(merge_samples(axis, bins, first, end, draft), bins, result);
  };
  BoxPlan<Weight> plan{};
  visit_roi(selection_.rois, row_of(box), dtype_, bins_, map_,
            [&](const auto& rows, const auto& columns) {
              plan.rows = plan_axis(rows, bins_.height, area.top, area.bottom);
              plan.columns = plan_axis(columns, bins_.width, area.left, area.right);
            });
  return plan;
}

template class RoiPlanner<float>;
template class RoiPlanner<double>;

}  // namespace foveal::cpu
