#include "backends/cpu/points/loops.h"

#include <tuple>

#define HWY_TARGET_INCLUDE "backends/cpu/points/loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/nms/kd_split-inl.h"
#include "backends/cpu/points/farthest-inl.h"
#include "backends/cpu/points/neighbours-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::points::HWY_NAMESPACE {
namespace {

template <class D, class T>
HWY_INLINE Bounds<T> bounds_with(D d, Planes<T> planes, int64_t count) {
  const hn::RebindToSigned<D> di;
  // The last vector overlaps its neighbour, which only counts some points twice.
  const int64_t last = count - kLanes<D>;
  hn::Vec<D> low[kAxes];
  hn::Vec<D> high[kAxes];
  hn::Vec<D> sum[kAxes];
  auto min_id = LoadU(di, planes.ids() + last);
  // A sum of offsets keeps its precision far from the origin.
  const std::array origin{planes.column(0)[0], planes.column(1)[0], planes.column(2)[0]};
  for (int axis = 0; axis < kAxes; ++axis) {
    low[axis] = high[axis] = LoadU(d, planes.column(axis) + last);
    sum[axis] = Sub(low[axis], Set(d, origin[axis]));
  }
  for (int64_t i = 0; i < last; i += kLanes<D>) {
    min_id = Min(min_id, LoadU(di, planes.ids() + i));
    for (int axis = 0; axis < kAxes; ++axis) {
      const auto values = LoadU(d, planes.column(axis) + i);
      low[axis] = Min(low[axis], values);
      high[axis] = Max(high[axis], values);
      sum[axis] = Add(sum[axis], Sub(values, Set(d, origin[axis])));
    }
  }
  Bounds<T> bounds;
  const T weight = 1 / static_cast<T>(round_up(count, kLanes<D>));
  for (int axis = 0; axis < kAxes; ++axis) {
    bounds.low[axis] = GetLane(MinOfLanes(d, low[axis]));
    bounds.high[axis] = GetLane(MaxOfLanes(d, high[axis]));
    bounds.mean[axis] = GetLane(SumOfLanes(d, sum[axis])) * weight + origin[axis];
  }
  bounds.min_id = GetLane(MinOfLanes(di, min_id));
  return bounds;
}

template <class T>
Bounds<T> bounds_of(Planes<T> planes, int64_t count) {
  if (count >= kLanes<SplitTag<T>>) return bounds_with(SplitTag<T>(), planes, count);
  return count > 0 ? bounds_with(hn::CappedTag<T, 1>(), planes, count) : Bounds<T>{};
}

template <class T>
int64_t split_points(Planes<T> from, Planes<T> to, int64_t count, const Bounds<T>& bounds, int axis,
                     bool bisects) {
  const SplitTag<T> d;
  const T mean = bounds.mean[axis];
  const bool takes_mean = !bisects && mean > bounds.low[axis] && mean <= bounds.high[axis];
  const auto pivot = Set(d, takes_mean ? mean : bisect(bounds.low[axis], bounds.high[axis]));
  const T* const keys = from.column(axis);
  return partition_planes(from.data, to.data, kAxes + 1, from.pitch, count,
                          [&](int64_t i) HWY_ATTR { return Lt(LoadU(d, keys + i), pivot); });
}

template <class T>
constexpr Loops<T> kLoops{bounds_of<T>,    split_points<T>, sample_farthest<T>, lower_to_row<T>,
                          find_nearest<T>, find_in_ball<T>, scan_ball<T>};

}  // namespace

const std::tuple<Loops<float>, Loops<double>>* loops_of_target() {
  static constexpr std::tuple kBoth{kLoops<float>, kLoops<double>};
  return &kBoth;
}

}  // namespace foveal::cpu::points::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu::points {

HWY_EXPORT(loops_of_target);

template <class T>
const Loops<T>& loops() {
  return std::get<Loops<T>>(*HWY_DYNAMIC_DISPATCH(loops_of_target)());
}
template const Loops<float>& loops();
template const Loops<double>& loops();

}  // namespace foveal::cpu::points
#endif
