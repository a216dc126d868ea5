// Dense masks are mostly zeros, so the cost is that of writing memory once. A large result bypasses
// the cache, which takes whole lines: the parts that a window touches are put together on the
// stack.

#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "foveal/backend/masks.h"

#define HWY_TARGET_INCLUDE "backends/cpu/masks/dense.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Short, so that one block is put together while the last still streams out. The best of 512 to
/// 4096.
constexpr int64_t kBlockBytes = 1024;

HWY_INLINE void copy_as_flags(const uint8_t* from, uint8_t* to, int64_t count) {
  const Tag<uint8_t> d;
  const auto one = Set(d, 1);
  const int64_t last = count - kLanes<decltype(d)>;
  if (last < 0) return store_first(Min(load_first(d, from, count), one), d, to, count);
  for (int64_t i = 0; i < last; i += kLanes<decltype(d)>)
    StoreU(Min(LoadU(d, from + i), one), d, to + i);
  StoreU(Min(LoadU(d, from + last), one), d, to + last);
}

}  // namespace

/// Writes elements [begin, end) of one mask's plane, whose rows are `width` long.
void write_dense_mask(const backend::MaskWindow& window, const uint8_t* pixels, int64_t width,
                      uint8_t* plane, int64_t begin, int64_t end, bool streaming) {
  alignas(kCacheLine) uint8_t buffer[kBlockBytes];
  const int64_t corner = window.top * width + window.left;
  const int64_t rows = window.width > 0 ? window.height : 0;
  // The first of the window's rows that is not finished, and where that starts.
  int64_t row = std::clamp<int64_t>(floor_div(begin - corner - window.width, width) + 1, 0, rows);
  const auto row_start = [&] { return corner + row * width; };
  while (begin < end) {
    const auto past_line =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(plane + begin) % kCacheLine);
    const int64_t count = std::min(kBlockBytes - past_line, end - begin);
    const bool is_staged = streaming && row < rows && row_start() < begin + count;
    uint8_t* const block = is_staged ? buffer : plane + begin;
    zero_run(block, count, streaming && !is_staged);
    for (; row < rows && row_start() < begin + count; ++row) {
      const int64_t first = std::max<int64_t>(begin - row_start(), 0);
      const int64_t last = std::min(begin + count - row_start(), window.width);
      copy_as_flags(pixels + window.offset + row * window.width + first,
                    block + (row_start() + first - begin), last - first);
      if (last < window.width) break;
    }
    if (is_staged) copy_run(buffer, plane + begin, count, true);
    begin += count;
  }
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(write_dense_mask);

template <>
void kernel(const Context& context, const backend::DenseMasks& call) {
  constexpr int64_t kTaskBytes = int64_t{1} << 18;
  Scratch scratch(context);
  const auto* pixels = address_of<uint8_t>(dense_input(context, call.masks.pixels, scratch));
  const DenseOutput out(call.out, scratch);
  const int64_t width = call.masks.image_size.width;
  const int64_t plane = call.masks.image_size.height * width;
  const int64_t total = call.out.size();
  const bool streaming = should_stream(total);
  parallel_for_ranges(context, total, kTaskBytes, total, [&](int64_t first, int64_t count) {
    for (int64_t k = first / plane; k * plane < first + count; ++k) {
      HWY_DYNAMIC_DISPATCH(write_dense_mask)
      (call.masks.windows[k], pixels, width, address_of<uint8_t>(out.view()) + k * plane,
       std::max<int64_t>(first - k * plane, 0), std::min(first + count - k * plane, plane),
       streaming);
    }
    finish_streaming(streaming);
  });
  out.commit(context);
}

}  // namespace foveal::cpu
#endif
