// Each source row that has any weight is resized horizontally, once, into three planes of integers.
// A row of the output is then a weighted sum of two or four of those, normalised as it is stored.
// When a bilinear resize shrinks, few source rows serve twice, so both steps are done in registers.

#include "backends/kernels.h"
#include "foveal/backend/yolo_preprocess.h"

#include "backends/cpu/staging.h"
#include "core/parallel.h"
#include "math/resampling.h"

#define HWY_TARGET_INCLUDE "backends/cpu/yolo/preprocess.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/yolo/resize_horizontal-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using backend::YoloPreprocess;
using DF = Tag<float>;
using DI = Tag<int32_t>;

/// Output rows per task. A rough estimate: each band resizes its first source rows again, and
/// larger ones balance worse.
constexpr int64_t kBandRows = 32;

/// The source rows that have any weight in one row of the output.
struct Blend {
  int count = 0;
  std::array<int64_t, kMaxTaps> sources{};
  std::array<TapPair::Row, kMaxTaps> rows{};
  std::array<int32_t, kMaxTaps> weights{};
};

/// One worker's memory, with a cache of the source rows that it resized last.
class RowWriter {
 public:
  HWY_NOINLINE RowWriter(const YoloPreprocess& call, Scratch& scratch)
      : call_(call),
        // With a spare vector, since a streamed row's loads may start at any element.
        pitch_(round_up(call.out.shape[3], TapPair::kStep) + TapPair::kStep),
        taps_(tap_count(call.interpolation == yolo::Interpolation::Bicubic)),
        columns_(scratch.take<Taps>(pitch_)),
        pairs_{TapPair(pitch_, scratch), TapPair(taps_ > 2 ? pitch_ : 0, scratch)},
        resized_(scratch.take<int32_t>(3 * pitch_ * taps_)) {
    std::fill_n(resized_, 3 * pitch_ * taps_, 0);
  }

  /// Writes row `y` of an image's three output planes.
  template <class T>
  void write(const YoloPreprocess::Image& image, int64_t y, T* planes, bool streaming) {
    const int64_t width = call_.out.shape[3];
    const bool is_padding = y < image.top || y >= image.top + image.resized.height;
    const int64_t left = is_padding ? width : image.left;
    const int64_t right = is_padding ? width : image.left + image.resized.width;
    std::array<T*, 3> inside;
    for (int channel = 0; channel < 3; ++channel) {
      T* const row = planes + (channel * call_.out.shape[2] + y) * width;
      inside[channel] = row + left;
      if (left > 0) pad(channel, row, left, streaming);
      if (right < width) pad(channel, row + right, width - right, streaming);
    }
    if (!is_padding) write_resized(blend_of(image, y - image.top), inside, right - left, streaming);
  }

 private:
  bool is_bicubic() const { return call_.interpolation == yolo::Interpolation::Bicubic; }

  template <class T>
  void write_resized(const Blend& blend, std::array<T*, 3> to, int64_t count, bool streaming) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (!kIsFallbackTarget && !std::is_same_v<T, double>) {
      const bool shrinks = image_->pixels.shape[0] >= image_->resized.height;
      if (shrinks && !is_bicubic() && !pairs_[0].loads_single_bytes()) {
        return blend.count == 1 ? write_directly<1>(blend, to, count)
                                : write_directly<2>(blend, to, count);
      }
    }
#endif
    std::array<const int32_t*, kMaxTaps> rows;
    for (int k = 0; k < kMaxTaps; ++k) rows[k] = k < blend.count ? resized_row(blend, k) : rows[0];
    const auto write_plane = blend.count == 1 ? &RowWriter::write_blend<1, T>
                             : taps_ == 2     ? &RowWriter::write_blend<2, T>
                                              : &RowWriter::write_blend<4, T>;
    for (int channel = 0; channel < 3; ++channel)
      (this->*write_plane)(blend, rows, channel, to[channel], count, streaming);
  }

  HWY_NOINLINE void start_image(const YoloPreprocess::Image& image) {
    image_ = &image;
    cached_.fill(-1);
    const int64_t width = image.resized.width;
    for (int64_t x = 0; x < width; ++x) {
      columns_[x] = taps_of(is_bicubic(), x, image.pixels.shape[1], width);
    }
    for (int tap = 0; tap < taps_; tap += 2) {
      pairs_[tap / 2].prepare(image.pixels, std::span(columns_, width), tap);
    }
  }

  HWY_NOINLINE Blend blend_of(const YoloPreprocess::Image& image, int64_t y) {
    if (image_ != &image) start_image(image);
    const int64_t height = image.pixels.shape[0];
    const Taps taps = taps_of(is_bicubic(), y, height, image.resized.height);
    const Taps next = taps_of(is_bicubic(), y + 1, height, image.resized.height);
    const auto row = [&](int64_t source) HWY_ATTR {
      return address_of<uint8_t>(image.pixels) + offset_of(image.pixels, source);
    };
    Blend blend;
    for (int tap = 0; tap < taps_; ++tap) {
      if (taps.weights[tap] == 0) continue;
      const int64_t source = tap_source(taps, tap, height);
      blend.sources[blend.count] = source;
      blend.rows[blend.count] = {row(source), row(tap_source(next, tap, height))};
      blend.weights[blend.count++] = taps.weights[tap];
    }
    return blend;
  }

  /// The planes of a blend's k-th row.
  const int32_t* resized_row(const Blend& blend, int k) {
    const int64_t slot = blend.sources[k] % taps_;
    int32_t* const planes = resized_ + slot * 3 * pitch_;
    if (std::exchange(cached_[slot], blend.sources[k]) != blend.sources[k]) {
      pairs_[0].apply<false>(blend.rows[k], planes);
      if (taps_ > 2) pairs_[1].apply<true>(blend.rows[k], planes);
    }
    return planes;
  }

  /// write_run, for float64 too.
  template <class T, class Make>
  static HWY_INLINE void write_floats(T* to, int64_t count, bool streaming, const Make& make) {
    if constexpr (std::is_same_v<T, double>) {
      for (int64_t i = 0; i < count; i += kLanes<DF>) {
        float lanes[kLanes<DF>];
        StoreU(make(i, kLanes<DF>), DF(), lanes);
        std::copy_n(lanes, std::min(kLanes<DF>, count - i), to + i);
      }
    } else {
      write_run(DF(), to, count, streaming, make);
    }
  }

  template <class T>
  HWY_NOINLINE void pad(int channel, T* to, int64_t count, bool streaming) const {
    const auto value =
        Set(DF(), (static_cast<float>(call_.pad_value) - call_.mean[channel]) / call_.std[channel]);
    write_floats(to, count, streaming,
                 [&](int64_t /*i*/, int64_t /*n*/) HWY_ATTR { return value; });
  }

  template <int kRows, class T>
  HWY_NOINLINE void write_blend(const Blend& blend,
                                const std::array<const int32_t*, kMaxTaps>& resized, int channel,
                                T* to, int64_t count, bool streaming) const {
    const DF df;
    const DI di;
    const int32_t* rows[kRows];
    hn::Vec<DI> weights[kRows];
    for (int k = 0; k < kRows; ++k) {
      rows[k] = resized[k] + channel * pitch_;
      weights[k] = Set(di, blend.weights[k]);
    }
    const auto mean = Set(df, call_.mean[channel]);
    const auto deviation = Set(df, call_.std[channel]);
    write_floats(to, count, streaming, [&](int64_t i, int64_t /*n*/) HWY_ATTR {
      auto sum = Set(di, 1 << (2 * kWeightBits - 1));
      for (int k = 0; k < kRows; ++k) sum = Add(sum, Mul(LoadU(di, rows[k] + i), weights[k]));
      const auto level = Min(Max(hn::ShiftRight<2 * kWeightBits>(sum), Zero(di)), Set(di, 255));
      return Div(Sub(ConvertTo(df, level), mean), deviation);
    });
  }

#if HWY_TARGET != HWY_SCALAR
  /// For bilinear weights, which cannot overshoot. It never streams: non-temporal stores to three
  /// planes in turn are slower than ordinary ones.
  template <size_t kRows, class T>
  HWY_NOINLINE void write_directly(const Blend& blend, const std::array<T*, 3> to,
                                   int64_t width) const {
    const DF df;
    const DI di;
    std::array<TapPair::Row, kRows> rows;
    hn::Vec<DI> weights[kRows];
    for (size_t k = 0; k < kRows; ++k) {
      rows[k] = blend.rows[k];
      weights[k] = Set(di, blend.weights[k]);
    }
    hn::Vec<DF> means[3];
    hn::Vec<DF> deviations[3];
    for (int c = 0; c < 3; ++c) {
      means[c] = Set(df, call_.mean[c]);
      deviations[c] = Set(df, call_.std[c]);
    }
    const auto store = [&](int64_t x, int64_t count, int c, const auto& sums) HWY_ATTR
        __attribute__((always_inline)) {
      auto sum = Set(di, 1 << (2 * kWeightBits - 1));
      for (size_t k = 0; k < kRows; ++k) sum = Add(sum, Mul(sums[k], weights[k]));
      const auto level = ConvertTo(df, hn::ShiftRight<2 * kWeightBits>(sum));
      const auto value = Div(Sub(level, means[c]), deviations[c]);
      prefetch_ahead(to[c] + x, 8 * kCacheLine);
      count < kLanes<DF> ? store_first(value, df, to[c] + x, count)
                         : store_lanes(value, df, to[c] + x);
    };
    pairs_[0].for_each_step(rows, width, store);
  }
#endif

  const YoloPreprocess& call_;
  int64_t pitch_;
  int taps_;
  Taps* columns_;
  std::array<TapPair, 2> pairs_;
  int32_t* resized_;  // [taps][3][pitch]
  const YoloPreprocess::Image* image_ = nullptr;
  std::array<int64_t, kMaxTaps> cached_{};  // The source row in each slot of `resized_`.
};

}  // namespace

void yolo_preprocess(const Context& context, const YoloPreprocess& call) {
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  const int64_t height = call.out.shape[2];
  const int64_t bytes = call.out.size() * size_of(call.out.dtype);
  const bool streaming = should_stream(bytes);
  const int64_t bands = ceil_div(height, kBandRows);
  const int64_t tasks = std::ssize(call.images) * bands;
  const int workers = workers_for(context, tasks, 2 * bytes);
  RowWriter* const writers = scratch.take<RowWriter>(workers);
  for (int worker = 0; worker < workers; ++worker) new (writers + worker) RowWriter(call, scratch);

  parallel_for(context, workers, tasks, [&](int64_t task, int worker) HWY_ATTR HWY_NOINLINE {
    const int64_t image = task / bands;
    const int64_t top = task % bands * kBandRows;
    visit_float(call.out.dtype, [&](auto tag) HWY_ATTR {
      auto* planes = address_of<decltype(tag)>(out.view()) + image * 3 * height * call.out.shape[3];
      for (int64_t y = top; y < std::min(top + kBandRows, height); ++y) {
        writers[worker].write(call.images[image], y, planes, streaming);
      }
    });
    finish_streaming(streaming);
  });
  out.commit(context);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(yolo_preprocess);

template <>
void kernel(const Context& context, const backend::YoloPreprocess& call) {
  HWY_DYNAMIC_DISPATCH(yolo_preprocess)(context, call);
}

}  // namespace foveal::cpu
#endif
