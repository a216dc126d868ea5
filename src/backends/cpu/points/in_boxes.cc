// Indexes each item's boxes as box_grids.h says, and looks its points up a block at a time.

#include <atomic>
#include <numeric>

#include "backends/cpu/points/point_blocks.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// What a point costs, as bytes of memory traffic. A rough estimate.
constexpr int64_t kPointCost = 64;

/// A scene whose boxes are indexed.
template <class Real>
class IndexedScene {
 public:
  IndexedScene(const Context& context, const backend::Scene& scene)
      : context_(context),
        scene_(scene),
        scratch_(context),
        frames_(read_frames<Real>(scene, scratch_)),
        grids_(scratch_.take_span<Grids>(std::ssize(scene.box_offsets) - 1)),
        first_tasks_(scratch_.take_span<int64_t>(std::ssize(scene.box_offsets))) {
    first_tasks_[0] = 0;
    for (size_t item = 0; item < grids_.size(); ++item) {
      const int64_t points = scene.point_offsets[item + 1] - scene.point_offsets[item];
      const std::span boxes(frames_ + scene.box_offsets[item],
                            frames_ + scene.box_offsets[item + 1]);
      grids_[item] = points > 0 ? grids_of(boxes, scratch_) : Grids();
      first_tasks_[item + 1] = first_tasks_[item] + ceil_div(points, kBlockPoints);
    }
  }

  /// Calls visit(block, its first point in the batch) in parallel.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    const int64_t tasks = first_tasks_.back();
    const int workers = workers_for(context_, tasks, kPointCost * scene_.point_offsets.back());
    parallel_for(context_, workers, tasks, [&](int64_t task, int /*worker*/) {
      const auto item = std::ranges::upper_bound(first_tasks_, task) - first_tasks_.begin() - 1;
      const ConstView points = item_of(scene_.points, scene_.point_offsets, item);
      const int64_t row = (task - first_tasks_[item]) * kBlockPoints;
      const ConstView rows = points.sliced(0, row, std::min(row + kBlockPoints, points.shape[0]));
      visit(PointBlock<Real>{rows, frames_ + scene_.box_offsets[item], grids_[item]},
            scene_.point_offsets[item] + row);
    });
  }

 private:
  using Grids = std::span<const BoxGrid<Real>>;

  const Context& context_;
  const backend::Scene& scene_;
  Scratch scratch_;
  const BoxFrame<Real>* frames_;
  std::span<Grids> grids_;
  std::span<int64_t> first_tasks_;
};

}  // namespace

template <>
void kernel(const Context& context, const backend::PointsInBoxes& call) {
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  visit_geometry(call, [&]<class Real>(Real) {
    IndexedScene<Real>(context, call).for_each_block([&](const auto& block, int64_t first) {
      find_boxes(block, Wanted::FirstBox, nullptr, address_of<int64_t>(out.view()) + first);
    });
  });
  out.commit(context);
}

template <>
void kernel(const Context& context, const backend::PointsInBoxesAll& call) {
  auto* const offsets = address_of<int64_t>(call.offsets);
  visit_geometry(call, [&]<class Real>(Real) {
    const IndexedScene<Real> scene(context, call);
    std::atomic<int64_t> pairs = 0;
    scene.for_each_block([&](const auto& block, int64_t first) {
      int64_t* const counts = offsets + first + 1;
      find_boxes(block, Wanted::BoxCount, nullptr, counts);
      check_pair_count(pairs +=
                       std::accumulate(counts, counts + block.points.shape[0], int64_t{0}));
    });
    offsets[0] = 0;
    std::partial_sum(offsets, offsets + call.offsets.size(), offsets);

    auto* const holders = address_of<int64_t>(call.allocate(pairs));
    scene.for_each_block([&](const auto& block, int64_t first) {
      const int64_t end = first + block.points.shape[0];
      if (offsets[first] == offsets[end]) return;
      find_boxes(block, Wanted::Boxes, offsets + first, holders);
      for (int64_t point = first; point < end && block.grids.size() > 1; ++point)
        std::sort(holders + offsets[point], holders + offsets[point + 1]);
    });
  });
}

}  // namespace foveal::cpu
