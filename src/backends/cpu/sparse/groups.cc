#include "backends/cpu/sparse/groups.h"

#include "core/arithmetic.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/groups.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using sparse::Reduce;

// One voxel may hold thousands of points, and their float32 sum would lose digits. Four lanes are a
// LiDAR point.
using Doubles = hn::CappedTag<double, 4>;
using Floats = hn::Rebind<float, Doubles>;

template <class T>
HWY_INLINE hn::Vec<Doubles> load_doubles(const T* from, int64_t count) {
  if constexpr (std::is_same_v<T, double>) {
    return load_up_to(Doubles(), from, count);
  } else {
    return PromoteTo(Doubles(), load_up_to(Floats(), from, count));
  }
}

template <class T>
HWY_INLINE void store_doubles(hn::Vec<Doubles> value, T* to, int64_t count) {
  if constexpr (std::is_same_v<T, double>) {
    store_first(value, Doubles(), to, count);
  } else if constexpr (kLanes<Doubles> == 1) {
    *to = convert<T>(GetLane(value));  // Highway's own conversion stops at the largest float.
  } else if (count == kLanes<Doubles>) {
    store_lanes(DemoteTo(Floats(), value), Floats(), to);
  } else {
    store_first(DemoteTo(Floats(), value), Floats(), to, count);
  }
}

template <Reduce kReduce, class T>
HWY_FLATTEN void reduce_part(const T* values, int64_t channels, const int32_t* rows,
                             std::span<const Group> groups, T* out) {
  const Doubles d;
  const auto combine = [](auto result, auto value) HWY_ATTR {
    if constexpr (kReduce != Reduce::Max) return Add(result, value);
    return IfThenElse(Or(Gt(value, result), IsNaN(value)), value, result);
  };
  HWY_ALIGN double results[kGroupsAtOnce][kLanes<Doubles>];
  const auto reduce = [&](std::span<const Group> part, int64_t c, int64_t count) HWY_ATTR {
    const auto member = [&](int32_t place) HWY_ATTR {
      return load_doubles(values + rows[place] * channels + c, count);
    };
    for_each_member(
        part,
        [&](int32_t group, int32_t place) HWY_ATTR { Store(member(place), d, results[group]); },
        [&](int32_t group, int32_t place, int32_t /*slot*/) HWY_ATTR {
          Store(combine(Load(d, results[group]), member(place)), d, results[group]);
        });
    for (int64_t group = 0; group < std::ssize(part); ++group) {
      const auto result = Load(d, results[group]);
      store_doubles(kReduce == Reduce::Mean ? Div(result, Set(d, part[group].size)) : result,
                    out + group * channels + c, count);
    }
  };
  // Wide rows come a few groups at a time, so that each pass finds them in cache.
  const int64_t at_once = std::clamp<int64_t>(2048 / channels, 4, kGroupsAtOnce);
  for (int64_t first = 0; first < std::ssize(groups); first += at_once) {
    const auto part = groups.subspan(first, std::min(at_once, std::ssize(groups) - first));
    int64_t c = 0;
    for (; c + kLanes<Doubles> <= channels; c += kLanes<Doubles>) reduce(part, c, kLanes<Doubles>);
    if (c < channels) reduce(part, c, channels - c);
    out += std::ssize(part) * channels;
  }
}

}  // namespace

void reduce_rows(const ConstView& values, const int32_t* rows, std::span<const Group> groups,
                 Reduce reduce, const View& out) {
  visit_float(values.dtype, [&](auto tag) HWY_ATTR {
    using T = decltype(tag);
    const auto part = reduce == Reduce::Sum    ? reduce_part<Reduce::Sum, T>
                      : reduce == Reduce::Mean ? reduce_part<Reduce::Mean, T>
                                               : reduce_part<Reduce::Max, T>;
    part(address_of<T>(values), values.shape[1], rows, groups, address_of<T>(out));
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(reduce_rows);

void reduce_groups(const ConstView& values, const int32_t* rows, std::span<const Group> groups,
                   sparse::Reduce reduce, const View& out) {
  HWY_DYNAMIC_DISPATCH(reduce_rows)(values, rows, groups, reduce, out);
}

Tensor reduce_groups(const Context& context, const ConstView& values, const int32_t* rows,
                     std::span<const Group> groups, sparse::Reduce reduce) {
  const int64_t count = std::ssize(groups);
  Tensor result(context, {count, values.shape[1]}, values.dtype);
  if (result.size() == 0) return result;
  const int64_t task_rows = ceil_div(16384, values.shape[1]);
  const int64_t tasks = ceil_div(count, task_rows);
  const int workers = workers_for(context, tasks, 16 * values.size());
  parallel_for(context, workers, tasks, [&](int64_t task, int /*worker*/) {
    const int64_t first = task * task_rows;
    const int64_t size = std::min(task_rows, count - first);
    const View out = result.view().sliced(0, first, first + size);
    reduce_groups(values, rows, groups.subspan(first, size), reduce, out);
  });
  return result;
}

}  // namespace foveal::cpu
#endif
