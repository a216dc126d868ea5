// Resizes the rows of a uint8 image horizontally, into three planes of weighted sums.
//
// Taps come in pairs. A 16-byte window holds the pairs of two neighbouring results, a byte shuffle
// sorts them by channel, and one multiply-add applies the weights of a pair. The shuffles are made
// once per image, so they also take care of the edges, the channel order and the size of a pixel.

#if defined(FOVEAL_RESIZE_HORIZONTAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_RESIZE_HORIZONTAL_INL_H
#undef FOVEAL_RESIZE_HORIZONTAL_INL_H
#else
#define FOVEAL_RESIZE_HORIZONTAL_INL_H
#endif

#include "backends/cpu/simd-inl.h"
#include "core/buffer.h"
#include "math/resampling.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// One pair of taps for every pixel of a resized row. Bilinear has one pair, and bicubic two.
class TapPair {
 public:
  /// The results that one step of the vector loop makes.
  static constexpr int64_t kStep = std::max<int64_t>(kLanes<Tag<int32_t>>, 4);

  /// `pitch` is a multiple of kStep, and at least any resized width.
  TapPair(int64_t pitch, Scratch& scratch)
      : pitch_(pitch),
        pixels_(scratch.take<std::array<int64_t, 2>>(pitch)),
        weights_(scratch.take<std::array<int16_t, 2>>(pitch)),
        windows_(scratch.take<int64_t>(pitch)),
        shuffles_(scratch.take<uint8_t>(pitch * kHalfWindow)),
        gathered_(scratch.take<uint8_t>(pitch * kHalfWindow)) {
    std::fill_n(shuffles_, pitch * kHalfWindow, 0);
    std::fill_n(gathered_, pitch * kHalfWindow, 0);
  }

  /// Takes taps `first` and `first + 1` of each of `taps`, for rows of `image` [H, W, 3].
  void prepare(const ConstView& image, std::span<const Taps> taps, int first) {
    const int64_t length = image.shape[1];
    const int64_t step = image.strides[1];
    channel_step_ = image.strides[2];
    width_ = round_up(std::ssize(taps), kStep);
    for (int64_t x = 0; x < width_; ++x) {
      const Taps& own = taps[std::min(x, std::ssize(taps) - 1)];
      for (int k = 0; k < 2; ++k) {
        pixels_[x][k] = tap_source(own, first + k, length) * step;
        weights_[x][k] = static_cast<int16_t>(own.weights[first + k]);
      }
    }
    row_ = bytes_of_pixels(0, (length - 1) * step);
    loading_ = find_windows(2)   ? Loading::Windows
               : find_windows(1) ? Loading::Halves
                                 : Loading::Bytes;
    for (int64_t x = 0; x < width_; ++x) make_shuffle(x);
  }

  /// Writes, or adds to, three planes that are `pitch` apart. Meanwhile it prefetches from
  /// `next_row`, since the hardware prefetcher does not follow the jump to that row.
  template <bool kAdds>
  void apply(const uint8_t* row, [[maybe_unused]] const uint8_t* next_row, int32_t* planes) const {
#if HWY_TARGET == HWY_SCALAR
    for (int c = 0; c < 3; ++c) {
      for (int64_t x = 0; x < width_; ++x) {
        const uint8_t* const channel = row + c * channel_step_;
        int32_t& sum = planes[c * pitch_ + x];
        sum = (kAdds ? sum : 0) + channel[pixels_[x][0]] * weights_[x][0] +
              channel[pixels_[x][1]] * weights_[x][1];
      }
    }
#else
    if (loading_ == Loading::Windows) {
      const int64_t* const windows = windows_;
      const auto locate = [=](int64_t i) HWY_ATTR {
        if (i % 2 == 0) hwy::Prefetch(next_row + windows[i]);
        return row + windows[i];
      };
      return apply_to_windows<kAdds>(locate, planes);
    }
    gather(row, next_row, gathered_);
    const uint8_t* const gathered = gathered_;
    apply_to_windows<kAdds>([=](int64_t i) HWY_ATTR { return gathered + i * kWindow; }, planes);
#endif
  }

 private:
  static constexpr int64_t kWindow = 16;  // Bytes, the span of a byte shuffle.
  static constexpr int64_t kHalfWindow = 8;

  /// How the bytes of a row are loaded into windows.
  enum class Loading {
    Windows,  ///< Loaded in place: for RGB, when shrinking by up to 3x.
    Halves,   ///< Each result's bytes are copied with one 8-byte load.
    Bytes,    ///< One by one, for planar images or large strides.
  };

  /// Offsets from a row's first pixel.
  struct Extent {
    int64_t begin;
    int64_t end;
  };

  Extent bytes_of_pixels(int64_t one, int64_t other) const {
    return {std::min(one, other) + std::min<int64_t>(2 * channel_step_, 0),
            std::max(one, other) + std::max<int64_t>(2 * channel_step_, 0) + 1};
  }

  /// Finds, for each `group` results, one load inside the row that has all their taps.
  HWY_NOINLINE bool find_windows(int64_t group) {
    const int64_t size = group * kHalfWindow;
    if (row_.end - row_.begin < size) return false;
    for (int64_t i = 0; i < width_ / group; ++i) {
      const Extent needed = bytes_of_pixels(pixels_[i * group][0], pixels_[(i + 1) * group - 1][1]);
      if (needed.end - needed.begin > size) return false;
      windows_[i] = std::min(needed.begin, row_.end - size);
    }
    return true;
  }

  /// A step has two vectors of windows: the first two results of every four, then the last two.
  /// A shuffled window is [channel][result][tap].
  void make_shuffle(int64_t x) {
    const int64_t lane = x % kStep;
    uint8_t* const shuffle = shuffles_ + (x - lane) * kHalfWindow + lane / 2 % 2 * kStep * 4 +
                             lane / 4 * kWindow + lane % 2 * 2;
    const int64_t half = lane % 2 * kHalfWindow;
    const int64_t origin = loading_ == Loading::Windows  ? windows_[x / 2]
                           : loading_ == Loading::Halves ? windows_[x] - half
                                                         : 0;
    for (int c = 0; c < 3; ++c) {
      for (int k = 0; k < 2; ++k) {
        shuffle[4 * c + k] = static_cast<uint8_t>(loading_ == Loading::Bytes
                                                      ? half + 2 * c + k
                                                      : pixels_[x][k] + c * channel_step_ - origin);
      }
    }
  }

  /// Plain loads and stores, which beat gather instructions on most CPUs.
  HWY_NOINLINE void gather(const uint8_t* row, const uint8_t* next_row,
                           uint8_t* HWY_RESTRICT to) const {
    if (loading_ == Loading::Halves) {
      for (int64_t x = 0; x < width_; x += 2) {
        hwy::Prefetch(next_row + windows_[x]);
        std::memcpy(to + x * kHalfWindow, row + windows_[x], kHalfWindow);
        std::memcpy(to + (x + 1) * kHalfWindow, row + windows_[x + 1], kHalfWindow);
      }
      return;
    }
    for (int64_t x = 0; x < width_; ++x) {
      for (int c = 0; c < 3; ++c) {
        for (int k = 0; k < 2; ++k) {
          to[x * kHalfWindow + 2 * c + k] = row[pixels_[x][k] + c * channel_step_];
        }
      }
    }
  }

#if HWY_TARGET != HWY_SCALAR
  /// Every second window, from `first` on.
  template <class D, class Locate>
  static HWY_INLINE hn::Vec<D> load_windows(D d, const Locate& locate, int64_t first) {
    if constexpr (kLanes<D> == kWindow) {
      return LoadU(d, locate(first));
    } else {
      const hn::Half<D> half;
      return Combine(d, load_windows(half, locate, first + kLanes<D> / kWindow),
                     load_windows(half, locate, first));
    }
  }

  template <bool kAdds, class Locate>
  HWY_NOINLINE void apply_to_windows(const Locate locate, int32_t* HWY_RESTRICT planes) const {
    const Tag<uint8_t> d8;
    const Tag<int16_t> d16;
    const Tag<int32_t> d32;
    for (int64_t step = 0; step < width_ / kStep; ++step) {
      const int64_t x = step * kStep;
      const auto shuffled = [&](int64_t vector) HWY_ATTR {
        const auto order = Load(d8, shuffles_ + x * kHalfWindow + vector * kStep * 4);
        return BitCast(
            d32, TableLookupBytes(load_windows(d8, locate, step * (kStep / 2) + vector), order));
      };
      const auto first = shuffled(0);
      const auto second = shuffled(1);
      const auto two_channels = BitCast(d8, InterleaveLower(d32, first, second));
      const auto third_channel = BitCast(d8, InterleaveUpper(d32, first, second));
      const auto weights = Load(d16, weights_[x].data());
      const auto store = [&](hn::Vec<Tag<uint8_t>> pairs, int32_t* to) HWY_ATTR {
        auto odd = Zero(d32);
        const auto even =
            ReorderWidenMulAccumulate(d32, BitCast(d16, pairs), weights, Zero(d32), odd);
        const auto sum = RearrangeToOddPlusEven(even, odd);
        Store(kAdds ? Add(sum, Load(d32, to)) : sum, d32, to);
      };
      store(InterleaveLower(d8, two_channels, Zero(d8)), planes + x);
      store(InterleaveUpper(d8, two_channels, Zero(d8)), planes + pitch_ + x);
      store(InterleaveLower(d8, third_channel, Zero(d8)), planes + 2 * pitch_ + x);
    }
  }
#endif

  int64_t pitch_;
  std::array<int64_t, 2>* pixels_;  // The offsets of each result's two pixels.
  std::array<int16_t, 2>* weights_;
  int64_t* windows_;
  uint8_t* shuffles_;
  uint8_t* gathered_;
  int64_t width_ = 0;
  int64_t channel_step_ = 0;
  Extent row_{};
  Loading loading_ = Loading::Bytes;
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
