#include "backends/cpu/roi/loops.h"

#define HWY_TARGET_INCLUDE "backends/cpu/roi/loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/roi/block_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// A weighted sum of a few rows, with their addresses and weights in registers.
template <class D, class T, int kCount>
struct FixedBlend {
  template <class RowOf>
  HWY_INLINE FixedBlend(const Tap<Wide<T>>* taps, const RowOf& row_of) {
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      weights[i] = Set(D(), taps[i].weight);
      rows[i] = row_of(taps[i].index);
    }
  }

  HWY_INLINE hn::Vec<D> operator()(int64_t offset, int64_t lanes = kLanes<D>) const {
    auto sum = Mul(weights[0], load_up_to(D(), rows[0] + offset, lanes));
#pragma GCC unroll 4
    for (int i = 1; i < kCount; ++i) {
      sum = MulAdd(weights[i], load_up_to(D(), rows[i] + offset, lanes), sum);
    }
    return sum;
  }

  HWY_INLINE hn::Vec<D> added_to(hn::Vec<D> sum, int64_t offset) const {
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) sum = MulAdd(weights[i], Load(D(), rows[i] + offset), sum);
    return sum;
  }

  hn::Vec<D> weights[kCount];
  const T* rows[kCount];
};

/// The arithmetic step of a pass. Calls loop(blend), where blend(offset[, lanes]) is the
/// vector at `offset` of the sum over the taps of weight * row_of(index). With kUnrolls, `loop` is
/// compiled for each common number of taps: two samples per bin give at most four.
template <class T, bool kUnrolls, class D, class RowOf, class Loop>
HWY_INLINE void with_taps(D /*d*/, std::span<const Tap<Wide<T>>> taps, const RowOf& row_of,
                          const Loop& loop) {
  if constexpr (kUnrolls) {
    switch (taps.size()) {
      case 1:
        return loop(FixedBlend<D, T, 1>(taps.data(), row_of));
      case 2:
        return loop(FixedBlend<D, T, 2>(taps.data(), row_of));
      case 3:
        return loop(FixedBlend<D, T, 3>(taps.data(), row_of));
      case 4:
        return loop(FixedBlend<D, T, 4>(taps.data(), row_of));
    }
  }
  // Starting from -0 gives the bits of a FixedBlend, which starts from its first product.
  const bool replaces_fixed = !kUnrolls && !taps.empty() && taps.size() <= 4;
  loop([&](int64_t offset, int64_t lanes = kLanes<D>) HWY_ATTR {
    auto sum = Set(D(), replaces_fixed ? -0.0F : 0.0F);
    for (const auto& tap : taps) {
      sum = MulAdd(Set(D(), tap.weight), load_up_to(D(), row_of(tap.index) + offset, lanes), sum);
    }
    return sum;
  });
}

/// Unrolling takes most of the compile time, so rare cases go without it: double in small blocks,
/// SSE4 except for float in default blocks, and older targets.
template <class T, int64_t kBlock>
constexpr bool kUnrollsTaps =
    kIsFallbackTarget ? kBlock != kSmallBlock&& HWY_TARGET == HWY_SSE4&& std::is_same_v<T, float>
                      : kBlock != kSmallBlock || !std::is_same_v<T, double>;

/// Where pool_in_place() keeps its columns: slot i is at i % size * pitch.
struct ColumnRing {
  int64_t size;   ///< A power of two, with room for any bin's columns.
  int64_t pitch;  ///< The channels that are pooled at once, in whole blocks.
};

template <class W>
HWY_NOINLINE ColumnRing column_ring(const AxisPlan<W>& columns, int64_t bins, int64_t channels,
                                    int64_t block) {
  // Longer runs of stores would fill the store queue, and shorter ones cost more to start.
  constexpr int64_t kPreferred = (4 << 10) / sizeof(W);
  constexpr int64_t kMost = kIntermediateBytes / sizeof(W);
  const int64_t slots = std::ssize(columns.pixels);
  ColumnRing ring{1, round_up(channels, block)};
  while (2 * ring.size * ring.pitch <= kPreferred) ring.size *= 2;
  for (int64_t bin = 0; bin < bins && ring.size < slots; ++bin) {
    while (ring.size < std::ssize(columns[bin])) ring.size *= 2;
  }
  const int64_t used = std::min(ring.size, slots);
  if (used * ring.pitch > kMost) {
    const int64_t parts = ceil_div(channels, std::max(kMost / used / block * block, block));
    ring.pitch = round_up(ceil_div(channels, parts), block);
  }
  return ring;
}

/// The vertical pass fills a short ring of columns, and the horizontal one follows close behind, so
/// that the stores of the result drain while the map is read. Software prefetching only slows this
/// down: the rows are long runs, which the hardware fetches faster.
template <int64_t kBlock, class T>
void pool_in_place(const BoxPlan<Wide<T>>& box, const InterleavedMap<T>& image, Size2d bins,
                   Wide<T>* HWY_RESTRICT intermediate, T* out, bool streaming) {
  using W = Wide<T>;
  constexpr int64_t kStep = kLanes<BlockTag<W, kBlock>>;
  constexpr bool kUnrolls = kUnrollsTaps<T, kBlock>;
  const BlockTag<W, kBlock> d;
  // Copies that the stores cannot alias.
  const InterleavedMap<T> map = image;
  const BoxPlan<W> plan = box;
  const int64_t slots = std::ssize(plan.columns.pixels);
  // Bins are taken in the order of their slots.
  const bool is_mirrored = slots > 0 && plan.columns.taps[0].index > 0;

  const ColumnRing ring = column_ring(plan.columns, bins.width, map.channels, kBlock);
  const int64_t pitch = ring.pitch;
  const auto column = [&](int64_t slot)
                          HWY_ATTR { return intermediate + (slot & (ring.size - 1)) * pitch; };

  for (int64_t first = 0; first < map.channels; first += pitch) {
    const int64_t channels = std::min(pitch, map.channels - first);
    const auto map_row = [&](int32_t slot) HWY_ATTR {
      return map.data + plan.rows.pixels[slot] * map.strides.height + first;
    };
    for (int64_t bin_y = 0; bin_y < bins.height; ++bin_y) {
      for (int64_t i = 0, ready = 0; i < bins.width; ++i) {
        const int64_t bin_x = is_mirrored ? bins.width - 1 - i : i;
        const auto taps = plan.columns[bin_x];
        if (ready < slots && !taps.empty() &&
            std::max(taps.front().index, taps.back().index) >= ready) {
          const int64_t end =
              std::min(std::min(taps.front().index, taps.back().index) + ring.size, slots);
          with_taps<T, kUnrolls>(d, plan.rows[bin_y], map_row, [&](const auto blend) HWY_ATTR {
            for (; ready < end; ++ready) {
              const int64_t from = plan.columns.pixels[ready] * map.strides.width;
              W* to = column(ready);
              int64_t c = 0;
              for (; kBlock > kStep && c + kBlock <= channels; c += kBlock) {
                FOVEAL_UNROLLED for (int64_t v = 0; v < kBlock; v += kStep)
                    Store(blend(from + c + v), d, to + c + v);
              }
              for (; c + kStep <= channels; c += kStep) Store(blend(from + c), d, to + c);
              if (c < channels) Store(blend(from + c, channels - c), d, to + c);
            }
          });
        }
        T* to = out + (bin_y * bins.width + bin_x) * map.channels + first;
        with_taps<W, kUnrolls>(d, taps, column, [&](auto blend) HWY_ATTR {
          // The columns are padded, so only the stores are partial.
          write_run(d, to, channels, kBlock >= kDefaultBlock && streaming,
                    [&](int64_t c, int64_t /*n*/) HWY_ATTR { return blend(c); });
        });
      }
    }
  }
}

/// with_taps() for whole blocks in scratch. Calls loop(put), where put(offset, to) writes the
/// block at `offset` of the sum to `to`. More than four taps take several rounds of `loop`.
template <int64_t kBlock, class W, class RowOf, class Loop>
HWY_INLINE void blend_blocks(std::span<const Tap<W>> taps, const RowOf& row_of, const Loop& loop) {
  using D = BlockTag<W, kBlock>;
  constexpr bool kUnrolls = kUnrollsTaps<W, kBlock>;
  const D d;
  const auto take = [&](const auto blend, auto is_first) HWY_ATTR {
    loop([&](int64_t offset, W* to) HWY_ATTR {
      FOVEAL_UNROLLED for (int64_t c = 0; c < kBlock; c += kLanes<D>) {
        if constexpr (decltype(is_first)::value) {
          Store(blend(offset + c), d, to + c);
        } else {
          Store(blend.added_to(Load(d, to + c), offset + c), d, to + c);
        }
      }
    });
  };
  size_t done = kUnrolls && taps.size() > 4 ? (taps.size() - 1) % 4 + 1 : taps.size();
  with_taps<W, kUnrolls>(d, taps.first(done), row_of,
                         [&](const auto blend) HWY_ATTR { take(blend, std::true_type()); });
  if constexpr (kUnrolls) {
    for (; done < taps.size(); done += 4)
      take(FixedBlend<D, W, 4>(&taps[done], row_of), std::false_type());
  }
}

/// Calls visit(i, pixels[i]). Most boxes skip no pixel, and need no list.
template <class Visitor>
HWY_INLINE void for_each_pixel(std::span<const int32_t> pixels, const Visitor& visit) {
  const int64_t count = std::ssize(pixels);
  if (count > 0 && pixels.back() - pixels.front() < count) {
    const int64_t first = pixels.front();
    for (int64_t i = 0; i < count; ++i) visit(i, first + i);
  } else {
    for (int64_t i = 0; i < count; ++i) visit(i, pixels[i]);
  }
}

template <int64_t kBlock, class W>
void pool_from_ring(const BoxPlan<W>& box, const Ring<W> ring, Size2d bins,
                    W* HWY_RESTRICT intermediate, W* HWY_RESTRICT pooled,
                    PlanePrefetcher& prefetcher, int64_t steps) {
  const BoxPlan<W> plan = box;  // A copy that the stores cannot alias.
  const int64_t pitch = std::ssize(plan.columns.pixels) * kBlock;
  const int64_t batch =
      std::max<int64_t>(kIntermediateBytes / sizeof(W) / std::max<int64_t>(pitch, 1), 1);
  const auto ring_row = [&](int32_t slot) HWY_ATTR {
    return ring.data + ring.row_offsets[plan.rows.pixels[slot]];
  };
  const auto column = [&](int32_t slot) HWY_ATTR { return intermediate + slot * kBlock; };

  for (int64_t first = 0; first < bins.height; first += batch) {
    const int64_t count = std::min(batch, bins.height - first);
    for (int64_t i = 0; i < count; ++i) {
      prefetcher.step(steps);
      W* to = intermediate + i * pitch;
      blend_blocks<kBlock>(plan.rows[first + i], ring_row, [&](const auto& put) HWY_ATTR {
        for_each_pixel(plan.columns.pixels, [&](int64_t slot, int64_t x)
                                                HWY_ATTR { put(x * kBlock, to + slot * kBlock); });
      });
    }
    for (int64_t bin_x = 0; bin_x < bins.width; ++bin_x) {
      prefetcher.step(steps);
      blend_blocks<kBlock>(plan.columns[bin_x], column, [&](const auto& put) HWY_ATTR {
        W* to = pooled + (first * bins.width + bin_x) * kBlock;
        for (int64_t i = 0; i < count; ++i, to += bins.width * kBlock) put(i * pitch, to);
      });
    }
  }
}

/// Adds a row of bins to kRows rows of the ring, with the weights of `down`. Each column is blended
/// in registers and goes from there to all the rows, whose cache misses then overlap. kTaps is the
/// columns' padded_taps, or zero.
template <int64_t kBlock, int kRows, int kTaps, class W>
void spread_row(const BoxPlan<W>& plan, const W* bins, const Tap<W>* down, const Ring<W>& ring) {
  using D = BlockTag<W, kBlock>;
  const D d;
  constexpr int64_t kVectors = std::min<int64_t>(kBlock / kLanes<D>, 8);
  W* rows[kRows];
  hn::Vec<D> weights[kRows];
  FOVEAL_UNROLLED for (int i = 0; i < kRows; ++i) {
    rows[i] = ring.data + ring.row_offsets[plan.rows.pixels[down[i].index]];
    weights[i] = Set(d, down[i].weight);
  }
  const Tap<W>* taps = plan.columns.taps;
  const int64_t* start = plan.columns.starts;
  for (const int64_t x : plan.columns.pixels) {
    const int64_t count = kTaps > 0 ? kTaps : start[1] - start[0];
    for (int64_t c = 0; c < kBlock; c += kVectors * kLanes<D>) {
      const auto bin = [&](int64_t tap, int64_t v) HWY_ATTR {
        return Load(d, bins + taps[tap].index * kBlock + c + v * kLanes<D>);
      };
      hn::Vec<D> sums[kVectors];
      FOVEAL_UNROLLED for (int64_t v = 0; v < kVectors; ++v) sums[v] =
          Mul(Set(d, taps[0].weight), bin(0, v));
      for (int64_t tap = 1; tap < count; ++tap) {
        FOVEAL_UNROLLED for (int64_t v = 0; v < kVectors; ++v) sums[v] =
            MulAdd(Set(d, taps[tap].weight), bin(tap, v), sums[v]);
      }
      FOVEAL_UNROLLED for (int i = 0; i < kRows; ++i) {
        FOVEAL_UNROLLED for (int64_t v = 0; v < kVectors; ++v) {
          W* to = rows[i] + x * kBlock + c + v * kLanes<D>;
          Store(MulAdd(weights[i], sums[v], Load(d, to)), d, to);
        }
      }
    }
    taps += count;
    ++start;
  }
}

template <int64_t kBlock, int kTaps, class W,
          int kKnown = (std::is_same_v<W, float> && kUnrollsTaps<W, kBlock> ? kTaps : 0)>
constexpr std::array kSpreadRows{spread_row<kBlock, 1, kKnown, W>, spread_row<kBlock, 2, kKnown, W>,
                                 spread_row<kBlock, 3, kKnown, W>,
                                 spread_row<kBlock, 4, kKnown, W>};

/// If the rows' matrix is transposed, the bins of each row of the map are blended first.
template <int64_t kBlock, class W>
void scatter_to_ring(const BoxPlan<W>& plan, const Crossing& crossing, const W* grad,
                     int64_t bins_across, W* HWY_RESTRICT intermediate, const Ring<W> ring,
                     Prefetcher prefetcher) {
  static_assert(kMaxPaddedTaps == 4);
  const int32_t padded = plan.columns.padded_taps;
  const auto& spread = padded == 2   ? kSpreadRows<kBlock, 2, W>
                       : padded == 3 ? kSpreadRows<kBlock, 3, W>
                       : padded == 4 ? kSpreadRows<kBlock, 4, W>
                                     : kSpreadRows<kBlock, 0, W>;
  const int64_t pitch = bins_across * kBlock;
  const auto bin_row = [&](int64_t bin)
                           HWY_ATTR { return grad + (bin - crossing.first_bin) * pitch; };
  if (plan.rows.is_transposed) {
    const int64_t steps = prefetcher.steps_for(crossing.end_slot - crossing.first_slot);
    for (int64_t slot = crossing.first_slot; slot < crossing.end_slot; ++slot) {
      prefetcher.step(steps);
      blend_blocks<kBlock>(plan.rows[slot], bin_row, [&](const auto& put) HWY_ATTR {
        for (int64_t at = 0; at < pitch; at += kBlock) put(at, intermediate + at);
      });
      const Tap<W> whole{static_cast<int32_t>(slot), 1};
      spread[0](plan, intermediate, &whole, ring);
    }
    return;
  }
  const int64_t steps = prefetcher.steps_for(crossing.end_bin - crossing.first_bin);
  for (int64_t bin = crossing.first_bin; bin < crossing.end_bin; ++bin) {
    prefetcher.step(steps);
    const auto taps = crossing.taps_of(plan.rows[bin]);
    for (size_t i = 0; i < taps.size(); i += spread.size())
      spread[std::min(taps.size() - i, spread.size()) - 1](plan, bin_row(bin), &taps[i], ring);
  }
}

template <int64_t kBlock, class T>
constexpr RoiLoops<T> make_loops() {
  // No caller pools in large blocks. In place, small blocks only save a little on partial vectors.
  constexpr int64_t kPooled = std::min(kBlock, kDefaultBlock);
  constexpr bool kIsCommon = std::is_same_v<T, float> && !kIsFallbackTarget;
  constexpr int64_t kInPlace = kIsCommon ? kPooled : kDefaultBlock;
  return {
      {kBlock, load_block<kBlock, T>, store_block<kBlock, T>, drain_block<kBlock, T>, zero_rows<T>},
      pool_in_place<kInPlace, T>,
      pool_from_ring<kPooled, Wide<T>>,
      scatter_to_ring<kBlock, Wide<T>>};
}

template <class... T>
constexpr AllRoiLoops kLoops{
    std::array{make_loops<kSmallBlock, T>(), make_loops<kDefaultBlock, T>(),
               make_loops<kIsFallbackTarget ? kDefaultBlock : kLargeBlock, T>()}...};

}  // namespace

const AllRoiLoops* roi_loops_of_target() { return &kLoops<float, double, Float16, BFloat16>; }

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(roi_loops_of_target);

const AllRoiLoops& all_roi_loops() { return *HWY_DYNAMIC_DISPATCH(roi_loops_of_target)(); }

}  // namespace foveal::cpu
#endif
