#include "backends/cpu/roi/loops.h"

#define HWY_TARGET_INCLUDE "backends/cpu/roi/loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class W, int64_t kBlock>
using BlockTag = hn::CappedTag<W, std::min(kBlock, kDefaultBlock)>;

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

  hn::Vec<D> weights[kCount];
  const T* rows[kCount];
};

/// The one arithmetic step of every pass. Calls loop(blend), where blend(offset[, lanes]) is the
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

/// Prefetches the pixels that a row of bins is the first to read, if at least 2/3 of them are read.
template <class T>
Prefetcher prefetch_new_rows(const BoxPlan<Wide<T>>& plan, int64_t bin_y,
                             const InterleavedMap<T>& map) {
  const std::span<const int32_t> columns = plan.columns.pixels;
  if (columns.empty() || plan.rows[bin_y - 1].empty() || plan.rows[bin_y].empty()) return {};
  const int32_t first = plan.rows[bin_y - 1].back().index + 1;
  const int32_t count = plan.rows[bin_y].back().index + 1 - first;
  const int64_t width = columns.back() - columns.front() + 1;
  if (count <= 0 || 2 * width > 3 * std::ssize(columns)) return {};
  const Size2d strides = map.strides;
  return {map.data + plan.rows.pixels[first] * strides.height + columns.front() * strides.width,
          width * strides.width, strides.height, count};
}

template <int64_t kBlock, class T>
void pool_in_place(const BoxPlan<Wide<T>>& plan, const InterleavedMap<T>& image, Size2d bins,
                   Wide<T>* HWY_RESTRICT intermediate, T* out, bool streaming) {
  using W = Wide<T>;
  constexpr int64_t kStep = kLanes<BlockTag<W, kBlock>>;
  constexpr bool kUnrolls = kUnrollsTaps<T, kBlock>;
  const BlockTag<W, kBlock> d;
  const InterleavedMap<T> map = image;  // A copy that the stores cannot alias.
  const std::span<const int32_t> columns = plan.columns.pixels;
  const int64_t fitting =
      kIntermediateBytes / sizeof(W) / std::max<int64_t>(std::ssize(columns), 1);
  const int64_t parts = ceil_div(map.channels, std::max(fitting / kBlock * kBlock, kBlock));
  const int64_t pitch = round_up(ceil_div(map.channels, parts), kBlock);

  for (int64_t first = 0; first < map.channels; first += pitch) {
    const int64_t channels = std::min(pitch, map.channels - first);
    const auto map_row = [&](int32_t slot) HWY_ATTR {
      return map.data + plan.rows.pixels[slot] * map.strides.height + first;
    };
    const auto column = [&](int32_t slot) HWY_ATTR { return intermediate + slot * pitch; };
    for (int64_t bin_y = 0; bin_y < bins.height; ++bin_y) {
      Prefetcher prefetcher;
      if (kBlock >= kDefaultBlock && map.prefetches && parts == 1 && bin_y + 1 < bins.height)
        prefetcher = prefetch_new_rows(plan, bin_y + 1, map);
      const int64_t steps = prefetcher.steps_for(bins.width);
      with_taps<T, kUnrolls>(d, plan.rows[bin_y], map_row, [&](const auto blend) HWY_ATTR {
        W* to = intermediate;
        for (const int32_t x : columns) {
          const int64_t from = x * map.strides.width;
          int64_t c = 0;
          for (; c + kStep <= channels; c += kStep) Store(blend(from + c), d, to + c);
          if (c < channels) Store(blend(from + c, channels - c), d, to + c);
          to += pitch;
        }
      });
      for (int64_t bin_x = 0; bin_x < bins.width; ++bin_x) {
        prefetcher.step(steps);
        T* to = out + (bin_y * bins.width + bin_x) * map.channels + first;
        with_taps<W, kUnrolls>(d, plan.columns[bin_x], column, [&](auto blend) HWY_ATTR {
          // The columns are padded, so only the stores are partial.
          write_run(d, to, channels, kBlock >= kDefaultBlock && streaming,
                    [&](int64_t c, int64_t /*n*/) HWY_ATTR { return blend(c); });
        });
      }
    }
  }
}

template <int64_t kBlock, class W>
void pool_from_ring(const BoxPlan<W>& plan, const Ring<W> ring, Size2d bins,
                    W* HWY_RESTRICT intermediate, W* HWY_RESTRICT pooled, Prefetcher& prefetcher,
                    int64_t steps) {
  constexpr int64_t kStep = kLanes<BlockTag<W, kBlock>>;
  constexpr bool kUnrolls = kUnrollsTaps<W, kBlock>;
  const BlockTag<W, kBlock> d;
  const std::span<const int32_t> columns = plan.columns.pixels;
  const int64_t pitch = std::ssize(columns) * kBlock;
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
      with_taps<W, kUnrolls>(d, plan.rows[first + i], ring_row, [&](auto blend) HWY_ATTR {
        W* to = intermediate + i * pitch;
        for (const int64_t x : columns) {
          for (int64_t c = 0; c < kBlock; c += kStep) Store(blend(x * kBlock + c), d, to + c);
          to += kBlock;
        }
      });
    }
    for (int64_t bin_x = 0; bin_x < bins.width; ++bin_x) {
      prefetcher.step(steps);
      with_taps<W, kUnrolls>(d, plan.columns[bin_x], column, [&](auto blend) HWY_ATTR {
        W* to = pooled + (first * bins.width + bin_x) * kBlock;
        for (int64_t i = 0; i < count; ++i, to += bins.width * kBlock) {
          for (int64_t c = 0; c < kBlock; c += kStep) Store(blend(i * pitch + c), d, to + c);
        }
      });
    }
  }
}

template <int64_t kBlock, class W>
void scatter_to_ring(const BoxPlan<W>& plan, const Crossing& crossing, const W* grad,
                     int64_t bins_across, W* HWY_RESTRICT intermediate, const Ring<W> ring,
                     Prefetcher prefetcher) {
  constexpr int64_t kStep = kLanes<BlockTag<W, kBlock>>;
  constexpr bool kUnrolls = kUnrollsTaps<W, kBlock>;
  const BlockTag<W, kBlock> d;
  const auto [first_slot, end_slot, first_bin, end_bin] = crossing;
  const int64_t bin_rows = end_bin - first_bin;
  const int64_t width = std::ssize(plan.columns.pixels);
  const int64_t batch = std::max<int64_t>(kIntermediateBytes / sizeof(W) / (bin_rows * kBlock), 1);
  const int64_t steps = prefetcher.steps_for(width + end_slot - first_slot);
  const auto bin_column = [&](int32_t bin) HWY_ATTR { return grad + bin * kBlock; };

  for (int64_t first = 0; first < width; first += batch) {
    const auto columns = plan.columns.pixels.subspan(first, std::min(batch, width - first));
    const int64_t pitch = std::ssize(columns) * kBlock;
    for (int64_t i = 0; i < std::ssize(columns); ++i) {
      prefetcher.step(steps);
      with_taps<W, kUnrolls>(d, plan.columns[first + i], bin_column, [&](auto blend) HWY_ATTR {
        W* to = intermediate + i * kBlock;
        for (int64_t row = 0; row < bin_rows; ++row, to += pitch) {
          for (int64_t c = 0; c < kBlock; c += kStep)
            Store(blend(row * bins_across * kBlock + c), d, to + c);
        }
      });
    }
    const auto bin_row = [&, top = first_bin](int32_t bin)
                             HWY_ATTR { return intermediate + (bin - top) * pitch; };
    for (int64_t slot = first_slot; slot < end_slot; ++slot) {
      W* row = ring.data + ring.row_offsets[plan.rows.pixels[slot]];
      prefetcher.step(steps);
      with_taps<W, kUnrolls>(d, plan.rows[slot], bin_row, [&](auto blend) HWY_ATTR {
        int64_t from = 0;
        for (const int64_t x : columns) {
          W* to = row + x * kBlock;
          for (int64_t c = 0; c < kBlock; c += kStep)
            Store(Add(Load(d, to + c), blend(from + c)), d, to + c);
          from += kBlock;
        }
      });
    }
  }
}

/// Copies pixels of a channels-last array. With `streaming`, each one starts a cache line of `to`.
template <int64_t kBlock, class From, class To>
HWY_INLINE void copy_pixels(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                            int64_t pixels, int64_t channels, bool streaming) {
  using D = BlockTag<Wide<To>, kBlock>;
  if constexpr (kBlock == kSmallBlock && kLanes<D> == kBlock) {
    for (int64_t i = 0; i < pixels; ++i)
      store_first(load_first(D(), from + i * from_stride, channels), D(), to + i * to_stride,
                  channels);
    return;
  }
  if (kIsFallbackTarget || channels < kBlock)
    return copy_rows(from, from_stride, to, to_stride, pixels, channels, streaming);
  for (int64_t i = 0; i < pixels; ++i, from += from_stride, to += to_stride) {
    for (int64_t c = 0; c < kBlock; c += kLanes<D>) {
      const auto values = load_lanes(D(), from + c);
      if constexpr (!kIsNarrowFloat<To> && kBlock * sizeof(To) >= kCacheLine) {
        if (streaming) {
          Stream(values, D(), to + c);
          continue;
        }
      }
      store_lanes(values, D(), to + c);
    }
  }
}

template <int64_t kBlock, class T>
void load_block(const PixelRun<const T>& from, Wide<T>* to) {
  // Stale values in the unused lanes could be subnormal, which is slow.
  if (from.channels < kBlock) std::fill_n(to, from.pixels * kBlock, Wide<T>{0});
  if (from.pixel_stride != 1) {
    return copy_pixels<kBlock>(from.data, from.pixel_stride, to, kBlock, from.pixels, from.channels,
                               false);
  }
  transpose(EvenRows<T>{from.data, from.channel_stride}, from.channels, from.pixels, to, kBlock);
}

template <int64_t kBlock, class T>
void store_block(const Wide<T>* from, const PixelRun<T>& to, Wide<T>* temporary, bool streaming) {
  // Large blocks are only chosen for channels-last results.
  if (kBlock == kLargeBlock || to.pixel_stride != 1) {
    return copy_pixels<kBlock>(from, kBlock, to.data, to.pixel_stride, to.pixels, to.channels,
                               streaming);
  }
  const bool is_one_run = to.channel_stride == to.pixels;
  const int64_t pitch = is_one_run ? to.pixels : round_up(to.pixels, 16);
  const std::integral_constant<int64_t, kBlock> columns;
  transpose(EvenRows<Wide<T>>{from, kBlock}, to.pixels, columns, temporary, pitch);
  copy_rows(temporary, pitch, to.data, to.channel_stride, is_one_run ? 1 : to.channels,
            is_one_run ? to.channels * to.pixels : to.pixels, streaming);
}

template <int64_t kBlock, class T>
constexpr RoiLoops<T> make_loops() {
  // No caller pools in large blocks. In place, small blocks only save a little on partial vectors.
  constexpr int64_t kPooled = std::min(kBlock, kDefaultBlock);
  constexpr bool kIsCommon = std::is_same_v<T, float> && !kIsFallbackTarget;
  constexpr int64_t kInPlace = kIsCommon ? kPooled : kDefaultBlock;
  return {{kBlock, load_block<kBlock, T>, store_block<kBlock, T>, zero_rows<T>},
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
