#include "backends/cpu/staging.h"

#include <cstdlib>

#include "core/parallel.h"
#include "core/strides.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/staging.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

struct Axis {
  int64_t size = 1;
  int64_t from = 0;  // strides
  int64_t to = 0;
};

/// A copy as a stack of planes. `inner` runs along the target's memory, and `outer` along the
/// source's if that is another axis.
struct Planes {
  Axis inner;
  Axis outer;
  Dims shape;
  std::array<Dims, 2> strides;
};

Planes planes_of(const ConstView& source, const View& target) {
  std::array<Axis, kMaxRank> axes{};
  for (int i = 0; i < source.rank(); ++i) {
    if (source.shape[i] > 1) axes[i] = {source.shape[i], source.strides[i], target.strides[i]};
  }
  std::sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) {
    return a.size > 1 && (b.size == 1 || std::abs(a.to) < std::abs(b.to));
  });
  int last = 0;
  for (int i = 1; i < kMaxRank && axes[i].size > 1; ++i) {
    const Axis next = std::exchange(axes[i], Axis{});
    Axis& run = axes[last];
    if (next.from == run.from * run.size && next.to == run.to * run.size) {
      run.size *= next.size;
    } else {
      axes[++last] = next;
    }
  }
  for (int i = 2; i <= last; ++i) {
    if (axes[i].from == 1 && axes[0].from != 1) std::swap(axes[1], axes[i]);
  }
  Planes planes{axes[0], axes[1], {}, {}};
  for (int i = last; i >= 2; --i) {
    planes.shape.push_back(axes[i].size);
    planes.strides[0].push_back(axes[i].from);
    planes.strides[1].push_back(axes[i].to);
  }
  return planes;
}

template <class T>
void copy_block(const T* from, T* to, Axis inner, Axis outer) {
  if (inner.to == 1 && inner.from != 1 && outer.from == 1) {
    return transpose(EvenRows<T>{from, inner.from}, inner.size, outer.size, to, outer.to);
  }
  for (int64_t row = 0; row < outer.size; ++row) {
    const T* source = from + row * outer.from;
    T* target = to + row * outer.to;
    if (inner.to == 1) {
      copy_spaced(source, inner.from, target, inner.size);
    } else {
      for (int64_t i = 0; i < inner.size; ++i) target[i * inner.to] = source[i * inner.from];
    }
  }
}

template <class T>
void copy_planes(const Context& context, const ConstView& source, const View& target) {
  constexpr int64_t kBlock = 16384;  // elements
  const Planes planes = planes_of(source, target);
  const int64_t width =
      std::min(planes.inner.size, std::max<int64_t>(256, round_up(kBlock / planes.outer.size, 16)));
  const int64_t height = std::min(planes.outer.size, round_up(ceil_div(kBlock, width), 16));
  const int64_t across = ceil_div(planes.inner.size, width);
  const int64_t blocks = across * ceil_div(planes.outer.size, height);
  const int64_t tasks = source.size() / (planes.inner.size * planes.outer.size) * blocks;
  const int workers = workers_for(context, tasks, 2 * source.size() * sizeof(T));
  parallel_for(context, workers, tasks, [&](int64_t task, int /*worker*/) HWY_ATTR {
    const Odometer<2> plane(planes.shape, planes.strides, task / blocks);
    const int64_t column = task % blocks % across * width;
    const int64_t row = task % blocks / across * height;
    Axis inner = planes.inner;
    Axis outer = planes.outer;
    inner.size = std::min(width, inner.size - column);
    outer.size = std::min(height, outer.size - row);
    copy_block(address_of<T>(source) + plane.offset(0) + row * outer.from + column * inner.from,
               address_of<T>(target) + plane.offset(1) + row * outer.to + column * inner.to, inner,
               outer);
  });
}

}  // namespace

void copy_aligned(const Context& context, const ConstView& source, const View& target) {
  visit_bits(source.dtype,
             [&](auto bits) HWY_ATTR { copy_planes<decltype(bits)>(context, source, target); });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(copy_aligned);

void copy_view(const Context& context, const ConstView& source, const View& target) {
  if (source.size() == 0) return;
  if (!is_aligned(source) || !is_aligned(target)) return copy_elements(source, target);
  HWY_DYNAMIC_DISPATCH(copy_aligned)(context, source, target);
}

}  // namespace foveal::cpu
#endif
