// The kernels that link boxes to the points that they hold.

#include "backends/kernels.h"
#include "backends/shared/points/box_frame.h"
#include "core/strides.h"

namespace foveal::host {
namespace {

/// For each point that a box holds, calls visit(its item's points, its row among them, its row in
/// the batch, its item's first box, its boxes).
template <class Visit>
void for_each_held_point(const backend::HeldPoints& held, const Visit& visit) {
  const auto* const offsets = address_of<int64_t>(held.offsets);
  const auto* const holders = address_of<int64_t>(held.holders);
  for (int64_t item = 0; item + 1 < std::ssize(held.point_offsets); ++item) {
    const ConstView points = item_of(held.points, held.point_offsets, item);
    const int64_t first_box = held.box_offsets[item];
    for (int64_t row = 0, point = held.point_offsets[item]; row < points.shape[0]; ++row, ++point) {
      if (offsets[point] == offsets[point + 1]) continue;
      visit(points, row, static_cast<int32_t>(point), first_box,
            std::span(holders + offsets[point], holders + offsets[point + 1]));
    }
  }
}

template <class Real>
int32_t voxel_of(const BoxFrame<Real>& box, const Xyz<Real>& point,
                 const std::array<int32_t, 3>& grid) {
  const Xyz<Real> local = box.local(point);
  int32_t voxel = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const auto voxels = static_cast<Real>(grid[axis]);
    const Real at = (local[axis] + box.half[axis]) / (2 * box.half[axis] / voxels);
    // A flat box gives NaN, and so the first voxel.
    const auto whole = static_cast<int32_t>(std::min(voxels, std::max(Real{0}, at)));
    voxel = voxel * grid[axis] + std::min(whole, grid[axis] - 1);
  }
  return voxel;
}

}  // namespace

template <>
int64_t kernel(const Context& context, const backend::LinkVoxels& call) {
  Scratch scratch(context);
  auto* const sources = address_of<int32_t>(call.sources);
  auto* const targets = address_of<int32_t>(call.targets);
  const std::array grid{static_cast<int32_t>(call.grid[0]), static_cast<int32_t>(call.grid[1]),
                        static_cast<int32_t>(call.grid[2])};
  const int64_t per_box = call.grid[0] * call.grid[1] * call.grid[2];
  int64_t count = 0;
  visit_geometry(call, [&]<class Real>(Real) {
    const BoxFrame<Real>* const frames = read_frames<Real>(call, scratch);
    for_each_held_point(call, [&](const ConstView& points, int64_t row, int32_t point,
                                  int64_t first_box, std::span<const int64_t> holders) {
      const Xyz<Real> xyz = read_point<Real>(points, row);
      for (const int64_t holder : holders) {
        const int64_t box = first_box + holder;
        sources[count] = point;
        targets[count++] = static_cast<int32_t>(box * per_box + voxel_of(frames[box], xyz, grid));
      }
    });
  });
  if (call.max_points >= count) return count;

  const std::span<int32_t> seen = scratch.take_span<int32_t>(call.box_offsets.back() * per_box);
  std::ranges::fill(seen, 0);
  int64_t kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int32_t target = targets[i];
    sources[kept] = sources[i];
    targets[kept] = target;
    kept += seen[target]++ < call.max_points ? 1 : 0;
  }
  return kept;
}

template <>
void kernel(const Context& /*context*/, const backend::SamplePoints& call) {
  auto* const sources = address_of<int32_t>(call.sources);
  auto* const counts = address_of<int64_t>(call.counts);
  const int64_t boxes = call.sources.shape[0];
  const int64_t samples = call.sources.shape[1];
  std::fill_n(counts, boxes, 0);
  for_each_held_point(call, [&](const ConstView& /*points*/, int64_t /*row*/, int32_t point,
                                int64_t first_box, std::span<const int64_t> holders) {
    for (const int64_t holder : holders) {
      const int64_t box = first_box + holder;
      if (const int64_t slot = counts[box]++; slot < samples) sources[box * samples + slot] = point;
    }
  });
  for (int64_t box = 0; box < boxes; ++box) {
    int32_t* const list = sources + box * samples;
    if (counts[box] == 0) list[0] = -1;
    for (int64_t filled = std::max<int64_t>(counts[box], 1); filled < samples; filled *= 2)
      std::copy_n(list, std::min(filled, samples - filled), list + filled);
  }
}

}  // namespace foveal::host
