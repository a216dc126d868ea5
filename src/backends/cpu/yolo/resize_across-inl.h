// Resizes the rows of a uint8 image across, into three planes of weighted sums.
//
// Taps come in pairs. A 16-byte window holds the pairs of two neighbouring results, a byte shuffle
// sorts them by channel, and one multiply-add weighs a pair. The shuffles are made once an image,
// so they also take care of the edges, the channel order and the size of a pixel.

#if defined(FOVEAL_RESIZE_ACROSS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_RESIZE_ACROSS_INL_H
#undef FOVEAL_RESIZE_ACROSS_INL_H
#else
#define FOVEAL_RESIZE_ACROSS_INL_H
#endif

#include "backends/cpu/simd-inl.h"
#include "core/buffer.h"
#include "math/resampling.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// One pair of taps for every pixel of a resized row. Bilinear has one such, and bicubic two.
class TapPair {
 public:
  /// The results that one step of the vector loop makes.
  static constexpr int64_t kStep = std::max<int64_t>(kLanes<Tag<int32_t>>, 4);

  /// `room` is a multiple of kStep, and at least any resized width.
  TapPair(int64_t room, Scratch& scratch)
      : room_(room),
        pixels_(scratch.take<std::array<int64_t, 2>>(room)),
        weights_(scratch.take<std::array<int16_t, 2>>(room)),
        windows_(scratch.take<int64_t>(room)),
        shuffles_(scratch.take<uint8_t>(room * kHalfWindow)),
        gathered_(scratch.take<uint8_t>(room * kHalfWindow)) {
    std::fill_n(shuffles_, room * kHalfWindow, 0);
    std::fill_n(gathered_, room * kHalfWindow, 0);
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
    reach_ = place_windows(2) ? Reach::Windows : place_windows(1) ? Reach::Halves : Reach::Bytes;
    for (int64_t x = 0; x < width_; ++x) make_shuffle(x);
  }

  /// Writes, or adds to, three planes that are `room` apart. What will be needed of the row
  /// `later` comes into the cache meanwhile: hardware does not foresee the jump to it.
  template <bool kAdds>
  void weigh(const uint8_t* row, [[maybe_unused]] const uint8_t* later, int32_t* planes) const {
#if HWY_TARGET == HWY_SCALAR
    for (int c = 0; c < 3; ++c) {
      for (int64_t x = 0; x < width_; ++x) {
        const uint8_t* const channel = row + c * channel_step_;
        int32_t& sum = planes[c * room_ + x];
        sum = (kAdds ? sum : 0) + channel[pixels_[x][0]] * weights_[x][0] +
              channel[pixels_[x][1]] * weights_[x][1];
      }
    }
#else
    if (reach_ == Reach::Windows) {
      const int64_t* const windows = windows_;
      const auto locate = [=](int64_t i) HWY_ATTR {
        if (i % 2 == 0) hwy::Prefetch(later + windows[i]);
        return row + windows[i];
      };
      return weigh_windows<kAdds>(locate, planes);
    }
    gather(row, later, gathered_);
    const uint8_t* const gathered = gathered_;
    weigh_windows<kAdds>([=](int64_t i) HWY_ATTR { return gathered + i * kWindow; }, planes);
#endif
  }

 private:
  static constexpr int64_t kWindow = 16;
  static constexpr int64_t kHalfWindow = 8;

  /// How the bytes of a row get into windows.
  enum class Reach {
    Windows,  ///< They lie close enough as they are: up to a third of the size, for RGB.
    Halves,   ///< Each result's are copied with one 8-byte load.
    Bytes,    ///< One by one, from planes or far strides.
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
  bool place_windows(int64_t group) {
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
    const int64_t origin = reach_ == Reach::Windows  ? windows_[x / 2]
                           : reach_ == Reach::Halves ? windows_[x] - half
                                                     : 0;
    for (int c = 0; c < 3; ++c) {
      for (int k = 0; k < 2; ++k) {
        shuffle[4 * c + k] = static_cast<uint8_t>(
            reach_ == Reach::Bytes ? half + 2 * c + k : pixels_[x][k] + c * channel_step_ - origin);
      }
    }
  }

  /// Plain loads and stores, which beat gather instructions on most CPUs.
  void gather(const uint8_t* row, const uint8_t* later, uint8_t* HWY_RESTRICT to) const {
    if (reach_ == Reach::Halves) {
      for (int64_t x = 0; x < width_; x += 2) {
        hwy::Prefetch(later + windows_[x]);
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
  HWY_NOINLINE void weigh_windows(const Locate locate, int32_t* HWY_RESTRICT planes) const {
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
      store(InterleaveUpper(d8, two_channels, Zero(d8)), planes + room_ + x);
      store(InterleaveLower(d8, third_channel, Zero(d8)), planes + 2 * room_ + x);
    }
  }
#endif

  int64_t room_;
  std::array<int64_t, 2>* pixels_;  // The offsets of each result's two pixels.
  std::array<int16_t, 2>* weights_;
  int64_t* windows_;
  uint8_t* shuffles_;
  uint8_t* gathered_;
  int64_t width_ = 0;
  int64_t channel_step_ = 0;
  Extent row_{};
  Reach reach_ = Reach::Bytes;
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
