// A row of the batch is made in pieces. For each piece, vectors first compute where its samples lie
// and their weights. Two 8-byte loads then fetch the four pixels of a sample, a byte shuffle sorts
// those by channel, and two multiply-adds weight them. Plain loads beat gather instructions on most
// CPUs. Where such loads do not fit the image's layout, or would pass the end of a row, the bytes
// are first copied one by one into that form.

#include "backends/kernels.h"
#include "backends/shared/ocr/sampling.h"

#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/ocr/crop_lines.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using backend::CropLines;
using DF = Tag<float>;
using DI = Tag<int32_t>;

constexpr int64_t kStep = kLanes<DI>;
/// Output pixels per piece: few, since one sample at the image's right edge slows a whole piece.
constexpr int64_t kPiece = 128;
/// The bytes of one load, which holds a pixel and its right neighbour.
constexpr int kPairBytes = 8;

/// Where the pairs of pixels of a piece's samples are.
struct Source {
  const uint8_t* upper;  ///< Sample i's upper pair starts at upper + offsets[i].
  const uint8_t* lower;
  /// Puts the loads of two samples in the order [channel][sample][pixel].
  alignas(16) std::array<uint8_t, 16> shuffle;
};

constexpr std::array<uint8_t, 16> shuffle_for(int64_t first, int64_t channel_step,
                                              int64_t pixel_step) {
  std::array<uint8_t, 16> shuffle{};
  for (int i = 0; i < 12; ++i) {
    shuffle[i] = static_cast<uint8_t>(first + i / 4 * channel_step + i / 2 % 2 * kPairBytes +
                                      i % 2 * pixel_step);
  }
  return shuffle;
}

class Sampler {
 public:
  explicit Sampler(const ConstView& pixels) : pixels_(pixels) {
    const int64_t first = std::max<int64_t>(-2 * pixels.strides[2], 0);
    const int64_t pixel_bytes = 2 * std::abs(pixels.strides[2]) + 1;
    const int64_t pixel_step = pixels.strides[1];
    const bool fits_int32 = std::abs(pixels.strides[0]) < (1 << 30) / pixels.shape[0];
    if (kStep == 1 || pixels.shape[0] == 1 || pixel_step <= 0 ||
        pixel_step + pixel_bytes > kPairBytes || !fits_int32) {
      return;
    }
    const uint8_t* const start = address_of<uint8_t>(pixels) - first;
    image_ = {start, start + pixels.strides[0], shuffle_for(first, pixels.strides[2], pixel_step)};
    last_loadable_column_ = pixels.shape[1] - 1 - ceil_div(kPairBytes - pixel_bytes, pixel_step);
  }

  /// Adds `count` samples of a row, `stride` apart from sample `first` on, to three planes of sums.
  /// It works on whole vectors.
  template <bool kAdds>
  void sample(const SampleAxis& x, const SampleAxis& y, int64_t first, int stride, int64_t count,
              int32_t* sums, int64_t pitch) {
    count = round_up(count, kStep);
    place(x, y, first, stride, count);
    const bool is_loadable = std::max(columns_[0], columns_[count - 1]) <= last_loadable_column_;
    blend<kAdds>(is_loadable ? image_ : copy_pairs(count), count, sums, pitch);
  }

 private:
  HWY_NOINLINE void place(const SampleAxis x, const SampleAxis y, int64_t first, int stride,
                          int64_t count) {
    const DF df;
    const DI di;
    const auto stride_of = [&](int axis) HWY_ATTR {
      return Set(di, last_loadable_column_ < 0 ? 0 : static_cast<int32_t>(pixels_.strides[axis]));
    };
    const auto row_bytes = stride_of(0);
    const auto pixel_bytes = stride_of(1);
    const auto last_upper_row = Set(di, std::max<int64_t>(pixels_.shape[0] - 2, 0));
    const auto one = Set(di, kSubpixels);
    auto index = Add(Set(df, first), Mul(Iota(df, 0), Set(df, stride)));
    for (int64_t i = 0; i < count; i += kStep, index = Add(index, Set(df, kStep * stride))) {
      const auto position = [&](const SampleAxis& axis) HWY_ATTR {
        const auto exact = Add(Set(df, axis.first), Mul(index, Set(df, axis.step)));
        return ConvertTo(di, Min(Max(exact, Zero(df)), Set(df, axis.last)));
      };
      const auto at_x = position(x);
      const auto at_y = position(y);
      const auto column = hn::ShiftRight<kSubpixelBits>(at_x);
      const auto row = Min(hn::ShiftRight<kSubpixelBits>(at_y), last_upper_row);
      const auto right = And(at_x, Set(di, kSubpixels - 1));
      const auto lower = Sub(at_y, hn::ShiftLeft<kSubpixelBits>(row));
      // The left and right weight are the two halves of a lane.
      const auto across = Or(Sub(one, right), hn::ShiftLeft<16>(right));
      const auto lower_weights = Mul(across, lower);
      Store(lower_weights, di, lower_weights_ + i);
      Store(Sub(hn::ShiftLeft<kSubpixelBits>(across), lower_weights), di, upper_weights_ + i);
      Store(column, di, columns_ + i);
      Store(row, di, rows_ + i);
      Store(Add(Mul(row, row_bytes), Mul(column, pixel_bytes)), di, offsets_ + i);
    }
  }

  HWY_NOINLINE Source copy_pairs(int64_t count) {
    const auto [row_step, pixel_step, channel_step] =
        std::array{pixels_.strides[0], pixels_.strides[1], pixels_.strides[2]};
    const int64_t last_column = pixels_.shape[1] - 1;
    const int64_t below = pixels_.shape[0] > 1 ? row_step : 0;
    const uint8_t* const image = address_of<uint8_t>(pixels_);
    for (int64_t i = 0; i < count; ++i) {
      const uint8_t* const pixel = image + rows_[i] * row_step + columns_[i] * pixel_step;
      const int64_t right = columns_[i] < last_column ? pixel_step : 0;
      offsets_[i] = static_cast<int32_t>(2 * kPairBytes * i);
      for (int row = 0; row < 2; ++row) {
        uint64_t pair = 0;
        for (int c = 0; c < 3; ++c) {
          const uint8_t* const left = pixel + row * below + c * channel_step;
          pair |= (left[0] | uint64_t{left[right]} << 8) << 16 * c;
        }
        copied_[2 * i + row] = pair;
      }
    }
    const auto* const bytes = reinterpret_cast<const uint8_t*>(copied_);
    constexpr auto kShuffle = shuffle_for(0, 2, 1);
    return {bytes, bytes + kPairBytes, kShuffle};
  }

#if HWY_TARGET == HWY_SCALAR
  template <bool kAdds>
  void blend(const Source& source, int64_t count, int32_t* sums, int64_t pitch) const {
    for (int64_t i = 0; i < count; ++i) {
      for (int c = 0; c < 3; ++c) {
        const auto weigh = [&](const uint8_t* pairs, int32_t weights) {
          const uint8_t* const pair = pairs + offsets_[i] + 2 * c;
          return pair[0] * (weights & 0xFFFF) + pair[1] * (weights >> 16);
        };
        sums[c * pitch + i] = (kAdds ? sums[c * pitch + i] : 0) +
                              weigh(source.upper, upper_weights_[i]) +
                              weigh(source.lower, lower_weights_[i]);
      }
    }
  }
#else
  /// The pairs of the first two samples of every four.
  template <class D>
  static HWY_INLINE hn::Vec<D> load_pairs(D d, const uint8_t* pairs, const int32_t* offsets) {
    const hn::Half<D> half;
    if constexpr (kLanes<D> == 2 * kPairBytes) {
      return Combine(d, LoadU(half, pairs + offsets[1]), LoadU(half, pairs + offsets[0]));
    } else {
      return Combine(d, load_pairs(half, pairs, offsets + kLanes<D> / 8),
                     load_pairs(half, pairs, offsets));
    }
  }

  template <bool kAdds>
  HWY_NOINLINE void blend(const Source& source, int64_t count, int32_t* HWY_RESTRICT sums,
                          int64_t pitch) const {
    const Tag<uint8_t> d8;
    const Tag<int16_t> d16;
    const DI di;
    const auto shuffle = LoadDup128(d8, source.shuffle.data());
    for (int64_t i = 0; i < count; i += kStep) {
      hn::Vec<DI> even[3];
      hn::Vec<DI> odd[3];
      for (int c = 0; c < 3; ++c) even[c] = odd[c] = Zero(di);
      const auto add_row = [&](const uint8_t* pairs, const int32_t* weights) HWY_ATTR {
        const auto sorted = [&](int64_t sample) HWY_ATTR {
          return BitCast(di, TableLookupBytes(load_pairs(d8, pairs, offsets_ + sample), shuffle));
        };
        const auto a = sorted(i);
        const auto b = sorted(i + 2);
        const auto first_two = BitCast(d8, InterleaveLower(di, a, b));
        const hn::Vec<decltype(d8)> channels[]{
            InterleaveLower(d8, first_two, Zero(d8)), InterleaveUpper(d8, first_two, Zero(d8)),
            InterleaveLower(d8, BitCast(d8, InterleaveUpper(di, a, b)), Zero(d8))};
        const auto weight = BitCast(d16, Load(di, weights + i));
        for (int c = 0; c < 3; ++c)
          even[c] =
              ReorderWidenMulAccumulate(di, BitCast(d16, channels[c]), weight, even[c], odd[c]);
      };
      add_row(source.upper, upper_weights_);
      add_row(source.lower, lower_weights_);
      for (int c = 0; c < 3; ++c) {
        int32_t* const to = sums + c * pitch + i;
        const auto sum = RearrangeToOddPlusEven(even[c], odd[c]);
        Store(kAdds ? Add(sum, Load(di, to)) : sum, di, to);
      }
    }
  }
#endif

  const ConstView& pixels_;
  Source image_{};
  int64_t last_loadable_column_ = -1;
  alignas(kCacheLine) int32_t columns_[kPiece];
  alignas(kCacheLine) int32_t rows_[kPiece];
  alignas(kCacheLine) int32_t offsets_[kPiece];
  alignas(kCacheLine) int32_t upper_weights_[kPiece];
  alignas(kCacheLine) int32_t lower_weights_[kPiece];
  uint64_t copied_[2 * kPiece];
};

}  // namespace

/// Writes the rows [top, bottom) of line k to the dense `out`. `sums` has space for four rows of
/// `pitch`, which is at least a vector more than the batch's width.
void crop_rows(const CropLines& call, const View& out, int64_t k, int64_t top, int64_t bottom,
               int32_t* sums, int64_t pitch) {
  const CropLines::Line& line = call.lines[k];
  const int64_t width = out.shape[3];
  const bool streaming = should_stream(out.size() * size_of(out.dtype));
  Sampler sampler(call.pixels);
  for (int64_t y = top; y < bottom; ++y) {
    for (int i = 0; i < line.samples_down; ++i) {
      const SampleAxis along_x = sample_axis(call, line, y * line.samples_down + i, 0);
      const SampleAxis along_y = sample_axis(call, line, y * line.samples_down + i, 1);
      for (int64_t x = 0; x < line.width; x += kPiece) {
        for (int j = 0; j < line.samples_along; ++j) {
          const auto sample = i + j == 0 ? &Sampler::sample<false> : &Sampler::sample<true>;
          (sampler.*sample)(along_x, along_y, x * line.samples_along + j, line.samples_along,
                            std::min(kPiece, line.width - x), sums + x, pitch);
        }
      }
    }
    for (int c = 0; c < 3; ++c) {
      const DF d;
      const SumScaling scaling = sum_scaling(call, line, c);
      const int32_t* const plane = sums + c * pitch;
      const auto normalized = [=, end = line.width](int64_t x, int64_t /*count*/) HWY_ATTR {
        if (x >= end) return Zero(d);
        const auto sum = ConvertTo(d, LoadU(DI(), plane + x));
        const auto value = Mul(Sub(sum, Set(d, scaling.offset)), Set(d, scaling.factor));
        return x + kStep <= end ? value : IfThenElseZero(FirstN(d, end - x), value);
      };
      std::byte* const row = address_of(out) + offset_of(out, k, c, y) * size_of(out.dtype);
      const bool is_float = out.dtype == DType::Float32;
      auto* const floats =
          reinterpret_cast<float*>(is_float ? static_cast<void*>(row) : sums + 3 * pitch);
      write_run(d, floats, width, streaming && is_float, normalized);
      if (!is_float) convert_run(floats, DType::Float32, row, out.dtype, width);
    }
  }
  finish_streaming(streaming);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(crop_rows);

template <>
void kernel(const Context& context, const backend::CropLines& call) {
  // Rows per task: a few tasks per line, so that one long line is shared too.
  constexpr int64_t kBandRows = 12;
  constexpr int64_t kMaxLanes = 16;
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  const int64_t height = call.out.shape[2];
  const int64_t bands = ceil_div(height, kBandRows);
  const int64_t tasks = std::ssize(call.lines) * bands;
  const int workers = workers_for(context, tasks, saturating_product(call.out.size(), 8));
  const int64_t pitch = round_up(call.out.shape[3], kMaxLanes) + kMaxLanes;
  auto* const sums = scratch.take<int32_t>(workers * 4 * pitch);
  parallel_for(context, workers, tasks, [&](int64_t task, int worker) {
    const int64_t top = task % bands * kBandRows;
    HWY_DYNAMIC_DISPATCH(crop_rows)
    (call, out.view(), task / bands, top, std::min(top + kBandRows, height),
     sums + worker * 4 * pitch, pitch);
  });
  for (int64_t k = 0; k < std::ssize(call.lines); ++k) store(call.widths, k, call.lines[k].width);
  out.commit(context);
}

}  // namespace foveal::cpu
#endif
