#include "backends/cpu/roi/bin_loops.h"

#include <limits>

#include "backends/cpu/roi/loops.h"

#define HWY_TARGET_INCLUDE "backends/cpu/roi/bin_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Keeps `best` if `value` is NaN or equal. That is exactly what x86's instruction does.
template <class V>
HWY_INLINE V larger(V value, V best) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4) {
    return Max(value, best);
  } else {
    return IfThenElse(Gt(value, best), value, best);
  }
}

template <class W, int64_t kBlock>
struct Loops {
  using D = hn::CappedTag<W, kBlock>;
  using V = hn::Vec<D>;
  using Side = BinSide<W>;
  using Tap = PixelTap<W>;
  static constexpr int64_t kStep = kLanes<D>;
  static constexpr int64_t kVectors = kBlock / kStep;
  static constexpr W kLowest = -std::numeric_limits<W>::infinity();

  /// kBlocks at once. A bin's loops are short and hard to predict, so each trip should do much.
  template <int64_t kBlocks, bool kArgmax>
  static void max_of_blocks(const BoxBins<W> bins, const Tile<W> map, const Maxima<W> out,
                            int64_t first) {
    const D d;
    const hn::RebindToSigned<D> di;
    using Index = hwy::MakeSigned<W>;
    const W* const pixels = map.data + first * map.block_stride;
    int64_t to = first * out.block_stride;
    for (const Side& rows : bins.rows) {
      for (const Side& columns : bins.columns) {
        V best[kBlocks * kVectors];
        V where[kBlocks * kVectors];  // The bits of integers.
        for (V& each : best) each = Set(d, rows.empty() || columns.empty() ? 0 : kLowest);
        for (V& each : where) each = BitCast(d, Set(di, -1));
        for (int64_t y = rows.first; y < rows.end; ++y) {
          for (int64_t x = columns.first; x < columns.end; ++x) {
            const W* pixel = pixels + (map.row(y) + x) * kBlock;
            const V here = BitCast(d, Set(di, static_cast<Index>(y * out.map_width + x)));
#pragma GCC unroll 16
            for (int64_t i = 0; i < kBlocks * kVectors; ++i) {
              const V value =
                  Load(d, pixel + i / kVectors * map.block_stride + i % kVectors * kStep);
              if constexpr (kArgmax) where[i] = IfThenElse(Gt(value, best[i]), here, where[i]);
              best[i] = larger(value, best[i]);
            }
          }
        }
#pragma GCC unroll 16
        for (int64_t i = 0; i < kBlocks * kVectors; ++i) {
          const int64_t offset = to + i / kVectors * out.block_stride + i % kVectors * kStep;
          Store(best[i], d, out.values + offset);
          if constexpr (kArgmax) {
            Index indices[kStep];
            StoreU(BitCast(di, where[i]), di, indices);
            std::copy_n(indices, kStep, out.argmax + offset);
          }
        }
        to += out.bin_stride;
      }
    }
  }

  template <bool kArgmax>
  static void max_of_all(const BoxBins<W>& bins, const Tile<W>& map, int64_t blocks,
                         const Maxima<W>& out) {
    // Eight registers hold the results.
    constexpr int64_t kFitting = std::clamp<int64_t>((kArgmax ? 4 : 8) / kVectors, 1, 4);
    constexpr int64_t kMany = kBlock == kSmallBlock || kIsFallbackTarget ? 1 : kFitting;
    int64_t i = 0;
    for (; i + kMany <= blocks; i += kMany) max_of_blocks<kMany, kArgmax>(bins, map, out, i);
    for (; i < blocks; ++i) max_of_blocks<1, kArgmax>(bins, map, out, i);
  }

  static void max_pixels(const BoxBins<W>& bins, const Tile<W>& map, int64_t blocks,
                         const Maxima<W>& out) {
    (out.argmax != nullptr ? max_of_all<true> : max_of_all<false>)(bins, map, blocks, out);
  }

  static HWY_INLINE int64_t offset_of(const Tile<W>& map, const Tap& y, const Tap& x, int64_t i) {
    return (map.row(y.pixel) + x.pixel) * kBlock + i * kStep;
  }

  /// Vector i of a weighted corner if kTaps is 1, or of a sample if it is 2. No step is fused, so
  /// that every backend finds the same maximum.
  template <int kTaps>
  static HWY_INLINE V candidate(const Tile<W>& map, const Tap* y, const Tap* x, int64_t i) {
    const D d;
    if constexpr (kTaps == 1) {
      return Mul(Set(d, y->weight * x->weight), Load(d, map.data + offset_of(map, *y, *x, i)));
    } else {
      V rows[2];
      for (int j = 0; j < 2; ++j) {
        const V left = Mul(Set(d, x[0].weight), Load(d, map.data + offset_of(map, y[j], x[0], i)));
        const V right = Mul(Set(d, x[1].weight), Load(d, map.data + offset_of(map, y[j], x[1], i)));
        rows[j] = Mul(Set(d, y[j].weight), Add(left, right));
      }
      return Add(rows[0], rows[1]);
    }
  }

  template <int kTaps>
  static HWY_INLINE void find_max(const Side& rows, const Side& columns, const Tile<W>& map,
                                  V (&best)[kVectors]) {
    for (V& each : best) each = Set(D(), kLowest);
    for (size_t y = 0; y < rows.taps.size(); y += kTaps) {
      for (size_t x = 0; x < columns.taps.size(); x += kTaps) {
        for (int64_t i = 0; i < kVectors; ++i)
          best[i] = larger(candidate<kTaps>(map, &rows.taps[y], &columns.taps[x], i), best[i]);
      }
    }
    if (rows.has_zero || columns.has_zero || rows.empty() || columns.empty()) {
      for (V& each : best) each = larger(Zero(D()), each);
    }
  }

  template <int kTaps>
  static void max(const BoxBins<W> bins, const Tile<W> map, W* pooled) {
    for (const Side& rows : bins.rows) {
      for (const Side& columns : bins.columns) {
        V best[kVectors];
        find_max<kTaps>(rows, columns, map, best);
        for (int64_t i = 0; i < kVectors; ++i, pooled += kStep) Store(best[i], D(), pooled);
      }
    }
  }

  static HWY_INLINE void add_to(W* sum, W weight, V value) {
    Store(MulAdd(Set(D(), weight), value, Load(D(), sum)), D(), sum);
  }

  /// Goes through the candidates again. The first that equals the maximum takes the gradient.
  template <int kTaps>
  static void max_backward(const BoxBins<W> bins, const Tile<W> map, const W* grad, W* sums) {
    for (const Side& rows : bins.rows) {
      for (const Side& columns : bins.columns) {
        V best[kVectors];
        V unclaimed[kVectors];
        find_max<kTaps>(rows, columns, map, best);
        for (int64_t i = 0; i < kVectors; ++i, grad += kStep) unclaimed[i] = Load(D(), grad);
        for (size_t row = 0; row < rows.taps.size(); row += kTaps) {
          for (size_t column = 0; column < columns.taps.size(); column += kTaps) {
            Tap y[kTaps];  // Copies, which the stores cannot alias.
            Tap x[kTaps];
            std::copy_n(&rows.taps[row], kTaps, y);
            std::copy_n(&columns.taps[column], kTaps, x);
            for (int64_t i = 0; i < kVectors; ++i) {
              const auto wins = Eq(candidate<kTaps>(map, y, x, i), best[i]);
              const V claimed = IfThenElseZero(wins, unclaimed[i]);
              unclaimed[i] = IfThenZeroElse(wins, unclaimed[i]);
              for (const Tap& down : y) {
                const V share = Mul(Set(D(), down.weight), claimed);
                for (const Tap& across : x)
                  add_to(sums + offset_of(map, down, across, i), across.weight, share);
              }
            }
          }
        }
      }
    }
  }

  static void pool(Pooling pooling, const BoxBins<W>& bins, const Tile<W>& map, W* pooled) {
    (pooling == Pooling::MaxSample ? max<2> : max<1>)(bins, map, pooled);
  }

  static void spread(Pooling pooling, const BoxBins<W>& bins, const Tile<W>& map, const W* grad,
                     W* sums) {
    (pooling == Pooling::MaxSample ? max_backward<2> : max_backward<1>)(bins, map, grad, sums);
  }

  static constexpr BinLoops<W> kAll{max_pixels, pool, spread};
};

}  // namespace

void bin_loops_of_target(int64_t block, BinLoops<float>& floats, BinLoops<double>& doubles) {
  const bool is_small = block == kSmallBlock;
  floats = is_small ? Loops<float, kSmallBlock>::kAll : Loops<float, kDefaultBlock>::kAll;
  doubles = is_small ? Loops<double, kSmallBlock>::kAll : Loops<double, kDefaultBlock>::kAll;
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(bin_loops_of_target);

template <class W>
BinLoops<W> bin_loops(int64_t block) {
  std::pair<BinLoops<float>, BinLoops<double>> both{};
  HWY_DYNAMIC_DISPATCH(bin_loops_of_target)(block, both.first, both.second);
  return std::get<BinLoops<W>>(both);
}

template BinLoops<float> bin_loops(int64_t);
template BinLoops<double> bin_loops(int64_t);

}  // namespace foveal::cpu
#endif
