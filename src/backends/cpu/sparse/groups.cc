#include "backends/cpu/sparse/groups.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/groups.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using sparse::Reduce;

// A float32 sum of a voxel's thousands of points would lose digits. Four lanes are a LiDAR point.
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

/// Reduces up to a vector of channels of up to kGroupsAtOnce groups. `values` and `out` point to
/// the first of those channels.
template <bool kIsWholeVector, class T>
HWY_NOINLINE HWY_FLATTEN void reduce_channels(const T* values, int64_t channels,
                                              const int32_t* rows, std::span<const Group> groups,
                                              Reduce reduce, T* out) {
  const Doubles d;
  const int64_t count = kIsWholeVector ? kLanes<Doubles> : channels % kLanes<Doubles>;
  HWY_ALIGN double results[kGroupsAtOnce][kLanes<Doubles>];
  const auto member = [&](int32_t index)
                          HWY_ATTR { return load_doubles(values + rows[index] * channels, count); };
  for_each_member(
      groups,
      [&](int32_t group, int32_t index) HWY_ATTR { Store(member(index), d, results[group]); },
      [&](int32_t group, int32_t index, int32_t /*slot*/) HWY_ATTR {
        const auto value = member(index);
        const auto old = Load(d, results[group]);
        Store(reduce == Reduce::Max ? IfThenElse(Or(Gt(value, old), IsNaN(value)), value, old)
                                    : Add(old, value),
              d, results[group]);
      });
  for (int64_t group = 0; group < std::ssize(groups); ++group) {
    const auto result = Load(d, results[group]);
    store_doubles(reduce == Reduce::Mean ? Div(result, Set(d, groups[group].size)) : result,
                  out + group * channels, count);
  }
}

}  // namespace

void reduce_rows(const ConstView& values, const int32_t* rows, std::span<const Group> groups,
                 Reduce reduce, const View& out) {
  // Wide rows are reduced a few groups at a time, so that each pass finds them in cache. The number
  // of elements is a rough estimate: a quarter of the L1 cache, if each group has one float32 row.
  constexpr int64_t kElementsAtOnce = 2048;
  const int64_t channels = values.shape[1];
  const int64_t at_once = std::clamp<int64_t>(kElementsAtOnce / channels, 4, kGroupsAtOnce);
  for (int64_t first = 0; first < std::ssize(groups); first += at_once) {
    const auto part = groups.subspan(first, std::min(at_once, std::ssize(groups) - first));
    for (int64_t c = 0; c < channels; c += kLanes<Doubles>) {
      visit_float(values.dtype, [&]<class T>(T) HWY_ATTR {
        const auto run = c + kLanes<Doubles> <= channels ? reduce_channels<true, T>
                                                         : reduce_channels<kLanes<Doubles> == 1, T>;
        run(address_of<T>(values) + c, channels, rows, part, reduce,
            address_of<T>(out) + first * channels + c);
      });
    }
  }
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

}  // namespace foveal::cpu
#endif
