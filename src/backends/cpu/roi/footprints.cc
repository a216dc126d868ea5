#include "backends/cpu/roi/footprints.h"

#include <numeric>

#include "backends/cpu/radix_sort.h"
#include "core/strides.h"

namespace foveal::cpu {
namespace {

/// Cached plans may take half the size of the call's arrays, or this much if that is more.
constexpr int64_t kMinPlanCacheBytes = int64_t{1} << 20;
/// The cost of building one plan, in workers_for()'s bytes. A rough estimate.
constexpr int64_t kPlanCostBytes = 16 << 10;
/// Bands may cost this many times the work of planning each box once.
constexpr double kMaxReplans = 2;

}  // namespace

Footprints::Footprints(const Context& context, const RoiSelection& selection, const ConstView& map,
                       const ConstView& pooled)
    : scratch_(context),
      context_(context),
      selection_(selection),
      dtype_(map.dtype),
      channels_(map.shape[1]),
      map_(map.shape[2], map.shape[3]),
      bins_(pooled.shape[2], pooled.shape[3]),
      max_cache_bytes_(
          std::max(saturating_sum(bytes_of(map.shape, dtype_), bytes_of(pooled.shape, dtype_)) / 2,
                   kMinPlanCacheBytes)),
      footprints_(scratch_.take_span<Footprint>(selection.count)),
      rows_(selection.rows),
      image_starts_(scratch_.take_span<int64_t>(map.shape[0] + 1)) {}

void Footprints::measure(const std::function<Work(int64_t)>& work_of) {
  const int64_t images = std::ssize(image_starts_) - 1;
  std::fill(image_starts_.begin(), image_starts_.end(), 0);
  int64_t pixels = 0;
  // The cost of planning each box once, and of planning it again for every row that it covers.
  double plan_steps = 0;
  double row_steps = 0;
  for (int64_t box = 0; box < box_count(); ++box) {
    const Work work = work_of(box);
    Footprint& area = footprints_[box] = {};
    if (const auto image = image_of(selection_.rois, row_of(box), images)) {
      area = work.area;
      area.image = static_cast<int32_t>(*image);
    }
    ++image_starts_[area.image + 1];
    max_rows_ = std::max<int64_t>(max_rows_, area.bottom - area.top);
    pixels = saturating_sum(pixels, work.pixels);
    plan_steps += static_cast<double>(work.plan_steps);
    row_steps += static_cast<double>(work.plan_steps) * (area.bottom - area.top);
  }
  row_steps += static_cast<double>(box_count() * max_rows_);
  const double pixel_steps = static_cast<double>(images * map_.height * map_.width) / 8;
  min_band_rows_ += static_cast<int64_t>(row_steps / (kMaxReplans * plan_steps + pixel_steps + 1));
  const int64_t pixel_bytes = round_up(channels_, 4) * (dtype_ == DType::Float64 ? 8 : 4);
  cost_ = saturating_sum(saturating_product(pixels, pixel_bytes), box_count() * kPlanCostBytes);
  std::partial_sum(image_starts_.begin(), image_starts_.end(), image_starts_.begin());
}

void Footprints::sort_boxes(Traversal traversal) {
  const int64_t count = box_count();
  auto* keys = scratch_.take<Keyed<uint64_t>>(2 * count);
  const int64_t band = std::max<int64_t>(max_rows_ / 2, 1);
  const int64_t keys_per_image = std::max(map_.height + 1, (map_.height / band + 1) * 256);
  for (uint32_t box = 0; box < count; ++box) {
    const Footprint& area = footprints_[box];
    int64_t key = traversal == Traversal::ForwardThroughRing ? area.bottom : area.top;
    if (traversal == Traversal::ForwardInPlace) {
      // The band, and then the centre's column scaled to under 256.
      key = (area.top + area.bottom) / 2 / band * 256 +
            (area.left + area.right) * int64_t{127} / map_.width;
    }
    keys[box] = {static_cast<uint64_t>(area.image * keys_per_image + key), box};
  }
  const auto order = radix_sort(std::span(keys, count), keys + count);
  const auto sorted = scratch_.take_span<Footprint>(count);
  auto* rows = scratch_.take<uint32_t>(count);
  for (int64_t box = 0; box < count; ++box) {
    sorted[box] = footprints_[order[box].index];
    rows[box] = static_cast<uint32_t>(row_of(order[box].index));
  }
  footprints_ = sorted;
  rows_ = rows;
}

BoxRange Footprints::boxes_near(int64_t image, int64_t top, int64_t bottom) const {
  const BoxRange all = boxes_of(image);
  const Footprint* const areas = footprints_.data();
  const auto starting_at = [&](int64_t y) {
    return std::ranges::lower_bound(areas + all.first, areas + all.end, y, {}, &Footprint::top) -
           areas;
  };
  BoxRange near{starting_at(std::min(top - max_rows_ + 1, bottom)), starting_at(bottom)};
  while (near.first != near.end && areas[near.first].bottom <= top) ++near.first;
  return near;
}

}  // namespace foveal::cpu
