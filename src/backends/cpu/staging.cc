#include "backends/cpu/staging.h"

#include <cstdlib>

#include "core/parallel.h"
#include "core/strides.h"

#define HWY_TARGET_INCLUDE "backends/cpu/staging.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Copies a matrix of `size`, whose width should run along the target's memory.
void copy_block(DType dtype, Size2d size, const std::byte* source, Size2d from_strides,
                std::byte* target, Size2d to_strides) {
  visit_bits(dtype, [&]<class T>(T) HWY_ATTR {
    const T* from = reinterpret_cast<const T*>(source);
    T* to = reinterpret_cast<T*>(target);
    const auto [height, width] = size;
    const auto [from_row, from_step] = from_strides;
    const auto [to_row, to_step] = to_strides;
    if (to_step == 1 && from_step != 1 && from_row == 1)
      return transpose(EvenRows<T>{from, from_step}, width, height, to, to_row);
    for (int64_t y = 0; y < height; ++y) {
      if (to_step == 1) {
        copy_spaced(from + y * from_row, from_step, to + y * to_row, width);
      } else {
        for (int64_t x = 0; x < width; ++x)
          to[y * to_row + x * to_step] = from[y * from_row + x * from_step];
      }
    }
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {
namespace {

HWY_EXPORT(copy_block);

/// Elements per task, and the least width of its block. Rough estimates: a block of floats and its
/// copy take 128 KiB of the L2 cache, and its rows are runs of several cache lines.
constexpr int64_t kBlockElements = 16384;
constexpr int64_t kMinBlockWidth = 256;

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
  // Order the axes by the target's strides, and merge those that are contiguous in both arrays.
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

}  // namespace

void copy_view(const Context& context, const ConstView& source, const View& target) {
  if (source.size() == 0) return;
  if (!is_aligned(source) || !is_aligned(target)) return copy_elements(source, target);
  const int64_t element_bytes = size_of(source.dtype);
  const Planes planes = planes_of(source, target);
  const Axis inner = planes.inner;
  const Axis outer = planes.outer;
  // Sides are multiples of 16, the largest side of a transpose's register tile.
  const int64_t width =
      std::min(inner.size, std::max(kMinBlockWidth, round_up(kBlockElements / outer.size, 16)));
  const int64_t height = std::min(outer.size, round_up(ceil_div(kBlockElements, width), 16));
  const int64_t across = ceil_div(inner.size, width);
  const int64_t blocks = across * ceil_div(outer.size, height);
  const int64_t tasks = source.size() / (inner.size * outer.size) * blocks;
  const int workers = workers_for(context, tasks, 2 * source.size() * element_bytes);
  parallel_for(context, workers, tasks, [&](int64_t task, int /*worker*/) {
    const Odometer<2> plane(planes.shape, planes.strides, task / blocks);
    const int64_t column = task % blocks % across * width;
    const int64_t row = task % blocks / across * height;
    const int64_t from = plane.offset(0) + row * outer.from + column * inner.from;
    const int64_t to = plane.offset(1) + row * outer.to + column * inner.to;
    const Size2d size{std::min(height, outer.size - row), std::min(width, inner.size - column)};
    HWY_DYNAMIC_DISPATCH(copy_block)
    (source.dtype, size, address_of(source) + from * element_bytes, {outer.from, inner.from},
     address_of(target) + to * element_bytes, {outer.to, inner.to});
  });
}

}  // namespace foveal::cpu
#endif
