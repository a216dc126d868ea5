// Dense masks are mostly zeros, so the cost is that of writing memory. Each aligned vector of the
// result is put together in a register and stored once, so a large result can bypass the cache.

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

/// Writes the bytes [begin, end) of `out` in order: runs of pixels, and zeros between them.
template <bool kStreams>
class RunWriter {
 public:
  RunWriter(std::span<const uint8_t> pixels, uint8_t* out, int64_t begin, int64_t end)
      : pixels_(pixels),
        out_(out),
        begin_(begin),
        end_(end),
        at_(begin - static_cast<int64_t>(reinterpret_cast<uintptr_t>(out + begin) % kStep)) {}

  /// Bytes [first, last) are pixels from `source` on, as 0 and 1.
  HWY_INLINE void copy(int64_t source, int64_t first, int64_t last) {
    skip_to(first);
    const int64_t shift = source - first;
    pending_ = Or(pending_, IfThenZeroElse(FirstN(kTag, first - at_), load_until(shift, last)));
    if (at_ + kStep > last) return;
    for (flush(); at_ + kStep <= last; at_ += kStep)
      store(Min(LoadU(kTag, &pixels_[at_ + shift]), Set(kTag, 1)));
    pending_ = load_until(shift, last);
  }

  HWY_INLINE void finish() {
    skip_to(end_);
    if (at_ < end_) flush();
  }

 private:
  using D = Tag<uint8_t>;
  static constexpr D kTag{};
  static constexpr int64_t kStep = kLanes<D>;

  HWY_INLINE void skip_to(int64_t position) {
    if (at_ + kStep > position) return;
    for (flush(); at_ + kStep <= position; at_ += kStep) store(Zero(kTag));
  }

  /// The pixels for the current vector, with zeros from byte `last` on.
  HWY_INLINE hn::Vec<D> load_until(int64_t shift, int64_t last) const {
    const int64_t first = at_ + shift;
    const auto flags = [&](const uint8_t* from) HWY_ATTR {
      const auto wanted = FirstN(kTag, std::min(last - at_, kStep));
      return IfThenElseZero(wanted, Min(LoadU(kTag, from), Set(kTag, 1)));
    };
    if (HWY_LIKELY(first >= 0 && first + kStep <= std::ssize(pixels_)))
      return flags(&pixels_[first]);
    uint8_t padded[kStep];
    for (int64_t i = 0; i < kStep; ++i)
      padded[i] = first + i >= 0 && first + i < std::ssize(pixels_) ? pixels_[first + i] : 0;
    return flags(padded);
  }

  HWY_INLINE void store(hn::Vec<D> bytes) const {
    if constexpr (kStreams && kStep >= 16) return Stream(bytes, kTag, out_ + at_);
    Store(bytes, kTag, out_ + at_);
  }

  HWY_INLINE void flush() {
    if (HWY_LIKELY(at_ >= begin_ && at_ + kStep <= end_)) {
      store(pending_);
    } else {
      uint8_t bytes[kStep];
      StoreU(pending_, kTag, bytes);
      for (int64_t i = 0; i < kStep; ++i) {
        if (at_ + i >= begin_ && at_ + i < end_) out_[at_ + i] = bytes[i];
      }
    }
    pending_ = Zero(kTag);
    at_ += kStep;
  }

  hn::Vec<D> pending_ = Zero(kTag);  // What is known of the vector that starts at `at_`.
  std::span<const uint8_t> pixels_;
  uint8_t* out_;
  int64_t begin_;
  int64_t end_;
  int64_t at_;
};

template <bool kStreams>
void write_range(const backend::MaskList& masks, uint8_t* out, int64_t begin, int64_t end) {
  const int64_t width = masks.image_size.width;
  const int64_t plane = masks.image_size.height * width;
  const std::span pixels(address_of<uint8_t>(masks.pixels),
                         static_cast<size_t>(masks.pixels.size()));
  RunWriter<kStreams> writer(pixels, out, begin, end);
  for (int64_t k = begin / plane; k * plane < end; ++k) {
    const backend::MaskWindow window = masks.windows[k];
    if (window.size() == 0) continue;
    const int64_t corner = k * plane + window.top * width + window.left;
    const int64_t top = std::max<int64_t>(floor_div(begin - corner - window.width, width) + 1, 0);
    const int64_t bottom = std::min(ceil_div(end - corner, width), window.height);
    for (int64_t y = top; y < bottom; ++y) {
      const int64_t start = corner + y * width;
      const int64_t first = std::max(start, begin);
      writer.copy(window.offset + y * window.width + first - start, first,
                  std::min(start + window.width, end));
    }
  }
  writer.finish();
  finish_streaming(kStreams);
}

}  // namespace

/// Writes the bytes [begin, end) of a contiguous result, from contiguous pixels.
void write_dense_masks(const backend::MaskList& masks, const View& out, int64_t begin,
                       int64_t end) {
  const auto write = should_stream(out.size()) ? write_range<true> : write_range<false>;
  write(masks, address_of<uint8_t>(out), begin, end);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(write_dense_masks);

template <>
void kernel(const Context& context, const backend::DenseMasks& call) {
  constexpr int64_t kTaskBytes = int64_t{1} << 18;
  Scratch scratch(context);
  backend::MaskList masks = call.masks;
  masks.pixels = dense_input(context, masks.pixels, scratch);
  const DenseOutput out(call.out, scratch);
  const int64_t total = call.out.size();
  parallel_for_ranges(context, total, kTaskBytes, total, [&](int64_t first, int64_t count) {
    HWY_DYNAMIC_DISPATCH(write_dense_masks)(masks, out.view(), first, first + count);
  });
  out.commit(context);
}

}  // namespace foveal::cpu
#endif
