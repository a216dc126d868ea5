#include "backends/cpu/sparse/conv_nonzeros.h"

#include <atomic>

#include "backends/cpu/sparse/conv.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/conv_nonzeros.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using D = Tag<float>;
constexpr int kVectors = 8;  // Enough independent sums to hide the latency of each.
constexpr int64_t kColumns = kVectors * kLanes<D>;
constexpr int64_t kPanel = panel_width(DType::Float32);

/// Adds to `to` the sum over the mask's bits i of factor(i) * row(i). A row's cache lines are
/// `line_stride` apart.
template <class Factor, class Row>
HWY_INLINE void add_rows_in(uint64_t mask, const Factor& factor, const Row& row,
                            int64_t line_stride, float* to) {
  const D d;
  hn::Vec<D> sums[kVectors];
  FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] = Zero(d);
  for (; mask != 0; mask &= mask - 1) {
    const size_t i = hwy::Num0BitsBelowLS1Bit_Nonzero64(mask);
    const auto times = Set(d, factor(i));
    const float* const from = opaque(row(i));
    FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const int64_t lane = v * kLanes<D>;
      sums[v] =
          MulAdd(times, LoadU(d, from + lane / kPanel * line_stride + lane % kPanel), sums[v]);
    }
  }
  FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
    StoreU(Add(LoadU(d, to + v * kLanes<D>), sums[v]), d, to + v * kLanes<D>);
  }
}

/// Transposes a square of bits, by swapping ever smaller blocks across the diagonal.
HWY_INLINE void transpose_bits(std::array<uint64_t, 64>& rows) {
  uint64_t low = low_bits(32);
  FOVEAL_UNROLLED for (int size = 32; size > 0; size /= 2, low ^= low << size) {
    for (int top = 0; top < 64; top += 2 * size) {
      for (int i = top; i < top + size; ++i) {
        const uint64_t swapped = (rows[i] >> size ^ rows[i + size]) & low;
        rows[i] ^= swapped << size;
        rows[i + size] ^= swapped;
      }
    }
  }
}

}  // namespace

/// Whether these kernels suit the target and the width. With 32 registers, a dense block has
/// fewer loads per FMA than here, and eight vectors of 512 bits would outgrow the L1 cache.
bool takes_width(int64_t width) {
  return !kHas32Registers && kColumns >= kPanel && width % kColumns == 0;
}

/// Makes the masks of `count` rows.
void mask_rows(const float* x, int64_t stride, int64_t depth, int64_t count, uint64_t* masks) {
  const D d;
  for (int64_t row = 0; row < count; ++row, x += stride) {
    uint64_t zeros = 0;
    for (int64_t c = 0; c < depth; c += kLanes<D>) {
      zeros |= bits_of(d, Eq(load_up_to(d, x + c, std::min(kLanes<D>, depth - c)), Zero(d))) << c;
    }
    masks[row] = ~zeros & low_bits(depth);
  }
}

/// `count` is in whole vectors.
bool are_finite(const float* values, int64_t count) {
  const D d;
  auto faults = Zero(d);  // Only NaN has bits set here, except for the sign.
  for (int64_t i = 0; i < count; i += kLanes<D>) {
    faults = Or(faults, Mul(LoadU(d, values + i), Zero(d)));
  }
  return AllTrue(d, Eq(faults, Zero(d)));
}

void multiply_nonzeros(const ConstView& x, const uint64_t* masks, const PairRun run,
                       const float* weights, const RowTile& tile) {
  constexpr int64_t kAhead = 4;  // The prefetch distance in pairs. A rough estimate.
  const int64_t depth = x.shape[1];
  const auto inputs = Rows<const float>::at(address_of<float>(x), x.strides[0]);
  for (int64_t column = 0; column < tile.width; column += kColumns, weights += kColumns * depth) {
    const auto sums =
        Rows<float>::at(static_cast<float*>(tile.data) + column, tile.width, tile.first);
    for (int64_t i = 0; i < run.size; ++i) {
      const int32_t later = run.sources[std::min(i + kAhead, run.tap_size - 1)];
      hwy::Prefetch(masks + later);
      FOVEAL_UNROLLED for (int line = 0; line < 64 / kPanel; ++line) {
        prefetch_ahead(inputs[later], line * kCacheLine);
      }
      const float* const input = inputs[run.sources[i]];
      add_rows_in(
          masks[run.sources[i]], [&](size_t k) { return input[k]; },
          [&](size_t k) { return weights + k * kPanel; }, depth * kPanel, sums[run.targets[i]]);
    }
  }
}

void correlate_nonzeros(const ConstView& x, const uint64_t* masks, const PairRun run,
                        const ConstView& grad, float* sums) {
  constexpr int64_t kPairs = Nonzeros::kChunkPairs;
  const int64_t depth = x.shape[1];
  const int64_t width = grad.strides[0];
  const auto all_inputs = Rows<const float>::at(address_of<float>(x), x.strides[0]);
  const auto all_grads = Rows<const float>::at(address_of<float>(grad), width);
  for (int64_t done = 0; done < run.size; done += kPairs) {
    const int64_t pairs = std::min(kPairs, run.size - done);
    std::array<uint64_t, 64> bits{};  // By pair, and then by channel.
    const float* inputs[kPairs];
    for (int64_t i = 0; i < pairs; ++i) {
      bits[i] = masks[run.sources[done + i]];
      inputs[i] = all_inputs[run.sources[done + i]];
    }
    transpose_bits(bits);
    for (int64_t column = 0; column < width; column += kColumns) {
      // Every channel reads these again. A copy needs no table of addresses, and fills the
      // L1 cache evenly.
      alignas(kCacheLine) float grads[kPairs][kColumns];
      for (int64_t i = 0; i < pairs; ++i) {
        const float* const from = all_grads[run.targets[done + i]] + column;
        FOVEAL_UNROLLED for (int c = 0; c < kColumns; c += kLanes<D>) {
          Store(LoadU(D(), from + c), D(), grads[i] + c);
        }
      }
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t later = std::min(done + kPairs + k, run.tap_size - 1);
        FOVEAL_UNROLLED for (int line = 0; line < 64 / kPanel; ++line) {
          prefetch_ahead(all_inputs[run.sources[later]], line * kCacheLine);
          prefetch_ahead(all_grads[run.targets[later]] + column, line * kCacheLine);
        }
        add_rows_in(
            bits[k], [&](size_t i) { return inputs[i][k]; },
            [&](size_t i) -> const float* { return grads[i]; }, kPanel, sums + k * width + column);
      }
    }
  }
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(takes_width);
HWY_EXPORT(mask_rows);
HWY_EXPORT(are_finite);
HWY_EXPORT(multiply_nonzeros);
HWY_EXPORT(correlate_nonzeros);

namespace {

/// Judges by a sample of the rows.
bool has_enough_zeros(const ConstView& x) {
  constexpr int64_t kSamples = 64;
  const int64_t depth = x.shape[1];
  int64_t nonzeros = 0;
  for (int64_t i = 0; i < kSamples; ++i) {
    const float* const row = address_of<float>(x) + x.shape[0] * i / kSamples * x.strides[0];
    nonzeros += depth - std::count(row, row + depth, 0.0F);
  }
  // Measured on Zen 3: a nonzero costs 16/13 of a dense input, and the loop's exit eight more.
  return 16 * (nonzeros + 8 * kSamples) <= 13 * depth * kSamples;
}

}  // namespace

std::optional<Nonzeros> Nonzeros::find(const Context& context, const ConstView& x,
                                       const backend::PairList& list, const ConstView& factor,
                                       int64_t width, Scratch& scratch) {
  constexpr int64_t kMinTapPairs = 32;  // Fewer would not pay for this function. A rough estimate.
  constexpr int64_t kTaskElements = 16384;
  const int64_t depth = x.shape[1];
  if (x.dtype != DType::Float32 || depth == 0 || depth > 64 ||
      list.targets.size() < std::max(kMinTapPairs * list.taps(), x.shape[0]) ||
      !HWY_DYNAMIC_DISPATCH(takes_width)(width) || !has_enough_zeros(x)) {
    return std::nullopt;
  }
  std::atomic<bool> is_finite = true;
  const auto check = [&](int64_t first, int64_t count) {
    if (!HWY_DYNAMIC_DISPATCH(are_finite)(address_of<float>(factor) + first, count))
      is_finite = false;
  };
  const int64_t size = factor.shape[0] * factor.strides[0];
  parallel_for_ranges(context, size, kTaskElements, 4 * size, check);
  if (!is_finite) return std::nullopt;

  auto* const masks = scratch.take<uint64_t>(x.shape[0]);
  const auto mask = [&](int64_t first, int64_t count) {
    HWY_DYNAMIC_DISPATCH(mask_rows)
    (address_of<float>(x) + first * x.strides[0], x.strides[0], depth, count, masks + first);
  };
  parallel_for_ranges(context, x.shape[0], kTaskElements / depth, 4 * x.size(), mask);
  return Nonzeros(x, masks);
}

void Nonzeros::add_products(const PairRun& run, const void* weights, const RowTile& tile) const {
  HWY_DYNAMIC_DISPATCH(multiply_nonzeros)
  (x_, masks_, run, static_cast<const float*>(weights), tile);
}

void Nonzeros::add_outer_products(const PairRun& run, const ConstView& grad, void* sums) const {
  HWY_DYNAMIC_DISPATCH(correlate_nonzeros)
  (x_, masks_, run, grad, static_cast<float*>(sums));
}

}  // namespace foveal::cpu
#endif
