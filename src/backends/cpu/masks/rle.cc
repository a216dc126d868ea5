// COCO's runs go down the columns, and windows are stored by rows. So a strip of 64 columns is read
// row by row, as one word of bits each, and only the few pixels that differ from the one above are
// transposed, into a bitmap per column.

#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "backends/shared/masks/rle_writer.h"
#include "core/parallel.h"
#include "foveal/backend/masks.h"

#define HWY_TARGET_INCLUDE "backends/cpu/masks/rle.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Sets bit y of column x, which has `words` words in `flips`, where pixel (x, y) differs from the
/// one above. Rows -1 and `height` are unset. `width` is at most 64, and the array ends at `end`.
void find_flips(const uint8_t* pixels, const uint8_t* end, int64_t stride, int64_t width,
                int64_t height, uint64_t* flips, int64_t words) {
  const Tag<uint8_t> d;
  constexpr int64_t kStep = kLanes<decltype(d)>;
  const uint64_t inside = low_bits(width);
  uint64_t above = 0;
  for (int64_t y = 0; y <= height; ++y) {
    uint64_t unset = y < height ? 0 : inside;
    if (y < height) {
      const uint8_t* const row = pixels + y * stride;
      if (HWY_LIKELY(end - row >= 64)) {
        for (int64_t x = 0; x < 64; x += kStep)
          unset |= bits_of(d, Eq(LoadU(d, row + x), Zero(d))) << x;
      } else {
        for (int64_t x = 0; x < width; ++x) unset |= uint64_t{row[x] == 0} << x;
      }
    }
    const uint64_t bits = ~unset & inside;
    for (uint64_t changed = bits ^ above; changed != 0; changed &= changed - 1)
      flips[std::countr_zero(changed) * words + (y >> 6)] |= uint64_t{1} << (y & 63);
    above = bits;
  }
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {
namespace {

HWY_EXPORT(find_flips);

constexpr int64_t kStripWidth = 64;
/// The cost of a column's runs, in bytes of memory traffic. A rough estimate for workers_for().
constexpr int64_t kColumnCostBytes = 256;

int64_t words_per_column(const backend::MaskWindow& window) { return window.height / 64 + 1; }

std::string encode(Size2d image_size, const backend::MaskWindow& window,
                   std::span<const uint8_t> pixels, uint64_t* flips) {
  RleWriter writer(image_size);
  const int64_t words = words_per_column(window);
  for (int64_t left = 0; left < window.width && window.height > 0; left += kStripWidth) {
    const int64_t width = std::min(kStripWidth, window.width - left);
    std::fill_n(flips, width * words, 0);
    HWY_DYNAMIC_DISPATCH(find_flips)
    (&pixels[window.offset + left], pixels.data() + pixels.size(), window.width, width,
     window.height, flips, words);
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t word = 0; word < words; ++word) {
        for (uint64_t bits = flips[x * words + word]; bits != 0; bits &= bits - 1)
          writer.flip(window.left + left + x, window.top + 64 * word + std::countr_zero(bits));
      }
    }
  }
  return std::move(writer).finish();
}

}  // namespace

template <>
std::vector<std::string> kernel(const Context& context, const backend::EncodeMasks& call) {
  Scratch scratch(context);
  const ConstView dense = dense_input(context, call.masks.pixels, scratch);
  const std::span pixels(address_of<uint8_t>(dense), static_cast<size_t>(dense.size()));
  const std::span<const backend::MaskWindow> windows = call.masks.windows;
  int64_t max_words = 0;
  int64_t bytes = dense.size();
  for (const backend::MaskWindow& window : windows) {
    const int64_t words = std::min(kStripWidth, window.width) * words_per_column(window);
    max_words = std::max(max_words, round_up(words, kCacheLine / sizeof(uint64_t)));
    bytes = saturating_sum(bytes, window.width * kColumnCostBytes);
  }
  const int workers = workers_for(context, std::ssize(windows), bytes);
  auto* const flips = scratch.take<uint64_t>(workers * max_words);
  std::vector<std::string> codes(windows.size());
  parallel_for(context, workers, std::ssize(windows), [&](int64_t k, int worker) {
    codes[k] = encode(call.masks.image_size, windows[k], pixels, flips + worker * max_words);
  });
  return codes;
}

}  // namespace foveal::cpu
#endif
