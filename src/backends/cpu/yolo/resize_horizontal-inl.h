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
  /// The most rows that are resized side by side.
  static constexpr size_t kMaxRows = 2;

  /// A source row, and the one to prefetch meanwhile: the hardware does not follow the jump to it.
  struct Row {
    const uint8_t* pixels;
    const uint8_t* next;
  };

  /// `pitch` is a multiple of kStep, and at least any resized width.
  TapPair(int64_t pitch, Scratch& scratch)
      : pitch_(pitch),
        pixels_(scratch.take<std::array<int64_t, 2>>(pitch)),
        weights_(scratch.take<std::array<int16_t, 2>>(pitch)),
        windows_(scratch.take<int64_t>(pitch)),
        adjacent_windows_(scratch.take<int64_t>(pitch / 2)),
        shuffles_(scratch.take<uint8_t>(pitch * kHalfWindow)),
        gathered_(scratch.take<uint8_t>(kMaxRows * pitch * kHalfWindow)) {
    for (int64_t i = 0; i < pitch / 2; ++i) adjacent_windows_[i] = i * kWindow;
    std::fill_n(shuffles_, pitch * kHalfWindow, kZeroByte);
    std::fill_n(gathered_, kMaxRows * pitch * kHalfWindow, 0);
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

  bool loads_single_bytes() const { return loading_ == Loading::Bytes; }

  /// Writes, or adds to, three planes that are `pitch` apart.
  template <bool kAdds>
  HWY_NOINLINE void apply(Row row, int32_t* planes) const {
#if HWY_TARGET == HWY_SCALAR
    for (int c = 0; c < 3; ++c) {
      for (int64_t x = 0; x < width_; ++x) {
        const uint8_t* const channel = row.pixels + c * channel_step_;
        int32_t& sum = planes[c * pitch_ + x];
        sum = (kAdds ? sum : 0) + channel[pixels_[x][0]] * weights_[x][0] +
              channel[pixels_[x][1]] * weights_[x][1];
      }
    }
#else
    const Tag<int32_t> d;
    for_each_step(std::array{row}, width_,
                  [=, pitch = pitch_](int64_t x, int64_t /*count*/, int channel, const auto& sums)
                      HWY_ATTR {
                        int32_t* const to = planes + channel * pitch + x;
                        Store(kAdds ? Add(sums[0], Load(d, to)) : sums[0], d, to);
                      });
#endif
  }

#if HWY_TARGET != HWY_SCALAR
  /// Resizes rows side by side. For each channel of the results [x, x + count), up to `width`, it
  /// calls use(x, count, channel, sums), with a vector of sums for each row.
  template <size_t kRows, class Use>
  HWY_INLINE void for_each_step(std::array<Row, kRows> rows, int64_t width, const Use& use) const {
    static_assert(kRows <= kMaxRows);
    const Tag<uint8_t> d8;
    const Tag<int16_t> d16;
    const Tag<int32_t> d32;
    const Tag<uint64_t> d64;
    const bool is_in_place = loading_ == Loading::Windows;
    for (size_t r = 0; r < kRows && !is_in_place; ++r) {
      uint8_t* const gathered = gathered_ + r * pitch_ * kHalfWindow;
      gather(rows[r].pixels, rows[r].next, gathered);
      rows[r] = {gathered, gathered};
    }
    const int64_t* windows = is_in_place ? windows_ : adjacent_windows_;
    const uint8_t* const shuffles = shuffles_;
    const std::array<int16_t, 2>* const all_weights = weights_;
    const auto step = [&](int64_t x, int64_t count) HWY_ATTR __attribute__((always_inline)) {
      const auto weights = Load(d16, all_weights[x].data());
      hn::Vec<Tag<int32_t>> sums[3][kRows];
#pragma GCC unroll 2
      for (size_t r = 0; r < kRows; ++r) {
        for (int64_t i = 0; i < kStep / 2; i += 2) hwy::Prefetch(rows[r].next + windows[i]);
        const auto shuffled = [&](int64_t vector) HWY_ATTR {
          const auto order = Load(d8, shuffles + x * kHalfWindow + vector * kStep * 4);
          return BitCast(
              d64, TableLookupBytesOr0(load_windows(d8, rows[r].pixels, windows + vector), order));
        };
        const auto weighted = [&](auto pairs) HWY_ATTR {
          auto odd = Zero(d32);
          const auto even =
              ReorderWidenMulAccumulate(d32, BitCast(d16, pairs), weights, Zero(d32), odd);
          return RearrangeToOddPlusEven(even, odd);
        };
        const auto first = shuffled(0);
        const auto second = shuffled(1);
        const auto two_channels = BitCast(Tag<uint16_t>(), InterleaveLower(d64, first, second));
        sums[0][r] = weighted(And(two_channels, Set(Tag<uint16_t>(), 0xFF)));
        sums[1][r] = weighted(hn::ShiftRight<8>(two_channels));
        sums[2][r] = weighted(InterleaveUpper(d64, first, second));
      }
#pragma GCC unroll 3
      for (int channel = 0; channel < 3; ++channel) use(x, count, channel, sums[channel]);
    };
    int64_t x = 0;
    for (; x + kStep <= width; x += kStep, windows += kStep / 2) step(x, kStep);
    if (x < width) step(x, width - x);
  }
#endif

 private:
  static constexpr int64_t kWindow = 16;  // Bytes, the span of a byte shuffle.
  static constexpr int64_t kHalfWindow = 8;
  static constexpr uint8_t kZeroByte = 0x80;  // In a shuffle.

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
  /// A shuffled window is [half][result][tap][2]. Its first half has two channels in those last
  /// two bytes, and its second half has the third and a zero.
  void make_shuffle(int64_t x) {
    const int64_t lane = x % kStep;
    uint8_t* const shuffle = shuffles_ + (x - lane) * kHalfWindow + lane / 2 % 2 * kStep * 4 +
                             lane / 4 * kWindow + lane % 2 * 4;
    const int64_t half = lane % 2 * kHalfWindow;
    const int64_t origin = loading_ == Loading::Windows  ? windows_[x / 2]
                           : loading_ == Loading::Halves ? windows_[x] - half
                                                         : 0;
    for (int c = 0; c < 3; ++c) {
      for (int k = 0; k < 2; ++k) {
        shuffle[c / 2 * kHalfWindow + 2 * k + c % 2] = static_cast<uint8_t>(
            loading_ == Loading::Bytes ? half + 2 * c + k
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
  /// Every second window.
  template <class D>
  static HWY_INLINE hn::Vec<D> load_windows(D d, const uint8_t* row, const int64_t* windows) {
    if constexpr (kLanes<D> == kWindow) {
      return LoadU(d, row + *windows);
    } else {
      const hn::Half<D> half;
      return Combine(d, load_windows(half, row, windows + kLanes<D> / kWindow),
                     load_windows(half, row, windows));
    }
  }
#endif

  int64_t pitch_;
  std::array<int64_t, 2>* pixels_;  // The offsets of each result's two pixels.
  std::array<int16_t, 2>* weights_;
  int64_t* windows_;
  int64_t* adjacent_windows_;  // Those of a gathered row.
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
