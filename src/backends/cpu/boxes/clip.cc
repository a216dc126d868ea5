#include "backends/kernels.h"
#include "foveal/backend/box_clip.h"

#include "backends/cpu/staging.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/boxes/clip.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Clips a run of alternating x and y.
template <class T>
HWY_NOINLINE void clip_run(const T* from, T* to, int64_t count, backend::BoxClip::Limit limit,
                           bool streaming) {
  using D = Tag<Wide<T>>;
  const D d;
  const auto x = Set(d, static_cast<Wide<T>>(limit.x));
  const auto y = Set(d, static_cast<Wide<T>>(limit.y));
  const auto x_first = OddEven(y, x);
  const auto y_first = OddEven(x, y);
  write_run(d, to, count, streaming, [&](int64_t i, int64_t n) HWY_ATTR {
    const auto upper = i % 2 == 0 ? x_first : y_first;
    const auto value = load_up_to(d, from + i, n);
    // Comparisons keep NaN; Min and Max treat it differently on each instruction set.
    return IfThenZeroElse(Lt(value, Zero(d)), IfThenElse(Gt(value, upper), upper, value));
  });
}

}  // namespace

void clip_range(const ConstView& boxes, const View& out, int64_t first, int64_t count,
                backend::BoxClip::Limit limit, bool streaming) {
  visit_float(boxes.dtype, [&]<class T>(T) HWY_ATTR {
    clip_run(address_of<T>(boxes) + first, address_of<T>(out) + first, count, limit, streaming);
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(clip_range);

template <>
void kernel(const Context& context, const backend::BoxClip& call) {
  // 256 KiB of float32. A rough estimate, which trades overhead for load balance.
  constexpr int64_t kTaskElements = int64_t{1} << 16;
  Scratch scratch(context);
  const ConstView boxes = dense_input(context, call.boxes, scratch);
  const DenseOutput out(call.out, scratch);
  const int64_t total = call.boxes.size();
  const int64_t row_size = total / call.boxes.shape[0];
  const int64_t bytes = total * size_of(boxes.dtype);
  const bool streaming = address_of(boxes) != address_of(out.view()) && should_stream(bytes);
  const int64_t cost = 2 * std::max(bytes, 4 * total);  // A half type takes as long as float32.
  parallel_for_ranges(context, total, kTaskElements, cost, [&](int64_t at, int64_t count) {
    const int64_t end = at + count;
    auto next = std::upper_bound(call.offsets.begin(), call.offsets.end(), at / row_size);
    for (; at < end; ++next) {
      const int64_t stop = std::min(end, *next * row_size);
      const auto limit = call.limits[next - call.offsets.begin() - 1];
      HWY_DYNAMIC_DISPATCH(clip_range)(boxes, out.view(), at, stop - at, limit, streaming);
      at = stop;
    }
    finish_streaming(streaming);
  });
  out.commit(context);
}

}  // namespace foveal::cpu
#endif
