#include <numeric>

#include "backends/kernels.h"
#include "backends/shared/points/box_frame.h"

namespace foveal::reference {
namespace {

/// Calls visit(point of the batch, box of its item) for each point in each box that holds it.
template <class Real, class Visit>
void for_each_pair(const backend::Scene& scene, const BoxFrame<Real>* frames, const Visit& visit) {
  for (int64_t item = 0; item + 1 < std::ssize(scene.point_offsets); ++item) {
    const ConstView points = item_of(scene.points, scene.point_offsets, item);
    const int64_t first_box = scene.box_offsets[item];
    for (int64_t row = 0; row < points.shape[0]; ++row) {
      const Xyz<Real> point = read_point<Real>(points, row);
      for (int64_t box = first_box; box < scene.box_offsets[item + 1]; ++box) {
        if (frames[box].holds(point)) visit(scene.point_offsets[item] + row, box - first_box);
      }
    }
  }
}

}  // namespace

template <>
void kernel(const Context& context, const backend::PointsInBoxes& call) {
  Scratch scratch(context);
  visit_geometry(call, [&]<class Real>(Real) {
    const BoxFrame<Real>* const frames = read_frames<Real>(call, scratch);
    for (int64_t point = 0; point < call.out.size(); ++point)
      store<int64_t>(call.out, offset_of_position(call.out, point), -1);
    for_each_pair(call, frames, [&](int64_t point, int64_t box) {
      const int64_t offset = offset_of_position(call.out, point);
      if (load<int64_t>(call.out, offset) < 0) store(call.out, offset, box);
    });
  });
}

template <>
void kernel(const Context& context, const backend::PointsInBoxesAll& call) {
  Scratch scratch(context);
  visit_geometry(call, [&]<class Real>(Real) {
    const BoxFrame<Real>* const frames = read_frames<Real>(call, scratch);
    const std::span offsets(address_of<int64_t>(call.offsets), call.offsets.size());
    std::ranges::fill(offsets, 0);
    int64_t pairs = 0;
    for_each_pair(call, frames, [&](int64_t point, int64_t /*box*/) {
      ++offsets[point + 1];
      check_pair_count(++pairs);
    });
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    auto* next = address_of<int64_t>(call.allocate(pairs));
    for_each_pair(call, frames, [&](int64_t /*point*/, int64_t box) { *next++ = box; });
  });
}

}  // namespace foveal::reference
