// Points go through the index of box_grids.h a block at a time. Vectors find their buckets, a loop
// without branches keeps those whose bucket has boxes, and only these few are tested.

#include <atomic>
#include <numeric>

#include "backends/cpu/points/box_grids.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/points/in_boxes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// The compiler vectorises this, and it rounds exactly as the scalar code that filled the grid.
template <class Real>
HWY_INLINE void find_buckets(const BoxGrid<Real> grid, const Real* HWY_RESTRICT xyz, int64_t stride,
                             int64_t count, uint32_t* HWY_RESTRICT buckets) {
  for (int64_t i = 0; i < count; ++i) {
    buckets[i] = grid.bucket(grid.cell(0, xyz[i]), grid.cell(1, xyz[stride + i]),
                             grid.cell(2, xyz[2 * stride + i]));
  }
}

void buckets_f32(const BoxGrid<float>& grid, const float* xyz, int64_t stride, int64_t count,
                 uint32_t* buckets) {
  find_buckets(grid, xyz, stride, count, buckets);
}

void buckets_f64(const BoxGrid<double>& grid, const double* xyz, int64_t stride, int64_t count,
                 uint32_t* buckets) {
  find_buckets(grid, xyz, stride, count, buckets);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {
namespace {

HWY_EXPORT(buckets_f32);
HWY_EXPORT(buckets_f64);

/// Points per task. Their coordinates, buckets and results take half of the L1 cache.
constexpr int64_t kBlockPoints = 512;

/// What a point costs, as bytes of memory traffic. A rough estimate.
constexpr int64_t kPointCost = 64;

/// Neighbouring points of one item, and that item's boxes.
template <class Real>
struct Block {
  int64_t first;  ///< In the whole batch
  int64_t count;
  const BoxFrame<Real>* frames;
  std::span<const BoxGrid<Real>> grids;
  std::array<Real, 3 * kBlockPoints> xyz;  ///< Axis by axis

  void read(const ConstView& points, int64_t row) {
    visit_float(points.dtype, [&]<class T>(T) {
      const ConstView local = points;  // No store can alias a copy.
      for (int64_t i = 0, end = count; i < end; ++i) {
        for (int axis = 0; axis < 3; ++axis)
          xyz[axis * kBlockPoints + i] =
              convert<Real>(load<T>(local, offset_of(local, row + i, axis)));
      }
    });
  }

  /// For each grid and each point i whose bucket has boxes, calls visit(i, point, boxes).
  template <class Visit>
  void for_each_candidate(const Visit& visit) const {
    std::array<uint32_t, kBlockPoints> buckets;
    std::array<int32_t, kBlockPoints> candidates;
    for (const BoxGrid<Real>& grid : grids) {
      if constexpr (std::is_same_v<Real, float>) {
        HWY_DYNAMIC_DISPATCH(buckets_f32)(grid, xyz.data(), kBlockPoints, count, buckets.data());
      } else {
        HWY_DYNAMIC_DISPATCH(buckets_f64)(grid, xyz.data(), kBlockPoints, count, buckets.data());
      }
      const int32_t* const starts = grid.starts;
      const int32_t* const boxes = grid.boxes;
      size_t found = 0;
      for (int64_t i = 0, end = count; i < end; ++i) {
        const int32_t* const bounds = starts + buckets[i];
        candidates[found] = static_cast<int32_t>(i);
        found += bounds[0] != bounds[1] ? 1 : 0;
      }
      for (const int32_t i : std::span(candidates).first(found)) {
        const int32_t* const bounds = starts + buckets[i];
        visit(i, Xyz<Real>{xyz[i], xyz[kBlockPoints + i], xyz[2 * kBlockPoints + i]},
              std::span(boxes + bounds[0], boxes + bounds[1]));
      }
    }
  }
};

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

  /// Calls visit(block) in parallel.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    const int64_t tasks = first_tasks_.back();
    const int workers = workers_for(context_, tasks, kPointCost * scene_.point_offsets.back());
    parallel_for(context_, workers, tasks, [&](int64_t task, int /*worker*/) {
      const auto item = std::ranges::upper_bound(first_tasks_, task) - first_tasks_.begin() - 1;
      const ConstView points = item_of(scene_.points, scene_.point_offsets, item);
      const int64_t row = (task - first_tasks_[item]) * kBlockPoints;
      Block<Real> block;
      block.first = scene_.point_offsets[item] + row;
      block.count = std::min(kBlockPoints, points.shape[0] - row);
      block.frames = frames_ + scene_.box_offsets[item];
      block.grids = grids_[item];
      block.read(points, row);
      visit(block);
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

template <class Real>
void find_first_boxes(const Block<Real>& block, int64_t* out) {
  std::fill_n(out, block.count, -1);
  block.for_each_candidate(
      [out, frames = block.frames](int32_t i, Xyz<Real> point, std::span<const int32_t> boxes) {
        for (const int32_t box : boxes) {
          if (!frames[box].holds(point)) continue;
          // Another grid may have had an earlier box. Unsigned, -1 is later than all.
          out[i] = static_cast<int64_t>(std::min<uint64_t>(out[i], box));
          break;
        }
      });
}

/// Returns the sum of the counts.
template <class Real>
int64_t count_boxes(const Block<Real>& block, int64_t* counts) {
  std::fill_n(counts, block.count, 0);
  block.for_each_candidate(
      [counts, frames = block.frames](int32_t i, Xyz<Real> point, std::span<const int32_t> boxes) {
        int64_t count = 0;
        for (const int32_t box : boxes) count += frames[box].holds(point);
        counts[i] += count;
      });
  return std::accumulate(counts, counts + block.count, int64_t{0});
}

template <class Real>
void list_boxes(const Block<Real>& block, const int64_t* offsets, int64_t* holders) {
  std::array<int64_t, kBlockPoints> next;
  std::copy_n(offsets, block.count, next.begin());
  block.for_each_candidate(
      [&, frames = block.frames](int32_t i, Xyz<Real> point, std::span<const int32_t> boxes) {
        const int64_t start = next[i];
        const int64_t end = offsets[i + 1];
        int64_t at = start;
        for (auto box = boxes.begin(); box != boxes.end() && at < end; ++box) {
          holders[at] = *box;
          at += frames[*box].holds(point);
        }
        next[i] = at;
        // The list is complete, and is from several grids.
        if (at == end && start > offsets[i] && at > start)
          std::sort(holders + offsets[i], holders + end);
      });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::PointsInBoxes& call) {
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  visit_geometry(call, [&]<class Real>(Real) {
    IndexedScene<Real>(context, call).for_each_block([&](const Block<Real>& block) {
      find_first_boxes(block, address_of<int64_t>(out.view()) + block.first);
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
    scene.for_each_block([&](const Block<Real>& block) {
      check_pair_count(pairs += count_boxes(block, offsets + 1 + block.first));
    });
    offsets[0] = 0;
    std::partial_sum(offsets, offsets + call.offsets.size(), offsets);
    auto* const holders = address_of<int64_t>(call.allocate(pairs));
    scene.for_each_block(
        [&](const Block<Real>& block) { list_boxes(block, offsets + block.first, holders); });
  });
}

}  // namespace foveal::cpu
#endif
