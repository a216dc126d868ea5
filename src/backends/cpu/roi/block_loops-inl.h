// The functions of BlockLoops, which move blocks of channels in and out of the arrays.

#if defined(FOVEAL_BLOCK_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_BLOCK_LOOPS_INL_H
#undef FOVEAL_BLOCK_LOOPS_INL_H
#else
#define FOVEAL_BLOCK_LOOPS_INL_H
#endif

#include "backends/cpu/register_blocks-inl.h"
#include "backends/cpu/roi/loops.h"
#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

template <class W, int64_t kBlock>
using BlockTag = hn::CappedTag<W, std::min(kBlock, kDefaultBlock)>;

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

template <int64_t kBlock>
constexpr bool kHasPlaneLoops =
    kBlock == kDefaultBlock && !kIsFallbackTarget && HWY_TARGET != HWY_SCALAR;

/// Transposes the whole cache lines of a run of a full block's planes, and returns their pixels.
/// Taking all the planes in step lets the hardware prefetch them together.
template <int64_t kBlock, class T>
HWY_INLINE int64_t load_planes(const PixelRun<const T>& from, Wide<T>* HWY_RESTRICT to) {
  using D = TileTag<Wide<T>>;
  constexpr int kWidth = kTileWidth<D>;
  constexpr int64_t kLine = kCacheLine / sizeof(T);
  constexpr int64_t kAheadBytes = 4 * kCacheLine;
  const EvenRows<T> planes{from.data, from.channel_stride};
  const int64_t pixels = from.pixels / kLine * kLine;
  for (int64_t x = 0; x < pixels; x += kWidth) {
    // Each step prefetches its share of the planes.
    constexpr int64_t kPrefetched = std::max<int64_t>(kBlock * kWidth / kLine, 1);
    const auto next = planes.submatrix(x % kLine * kBlock / kLine, x);
    FOVEAL_UNROLLED for (int i = 0; i < kPrefetched; ++i) prefetch_ahead(next[i], kAheadBytes);
    FOVEAL_UNROLLED for (int64_t c = 0; c < kBlock; c += kLanes<D>) {
      hn::Vec<D> tile[kWidth];
      const auto rows = planes.submatrix(c, x);
      load_columns(
          D(), [&](int i) HWY_ATTR { return load_lanes(TileRowTag<D>(), rows[i]); }, tile);
      FOVEAL_UNROLLED for (int i = 0; i < kWidth; ++i)
          StoreU(tile[i], D(), to + (x + i) * kBlock + c);
    }
  }
  return pixels;
}

template <int64_t kBlock, class T>
void load_block(const PixelRun<const T>& from, Wide<T>* to) {
  // Stale values in the unused lanes could be subnormal, which is slow.
  if (from.channels < kBlock) std::fill_n(to, from.pixels * kBlock, Wide<T>{0});
  if (from.pixel_stride != 1) {
    return copy_pixels<kBlock>(from.data, from.pixel_stride, to, kBlock, from.pixels, from.channels,
                               false);
  }
  int64_t done = 0;
  if constexpr (kHasPlaneLoops<kBlock>) {
    if (from.channels == kBlock) done = load_planes<kBlock>(from, to);
  }
  transpose(EvenRows<T>{from.data + done, from.channel_stride}, from.channels, from.pixels - done,
            to + done * kBlock, kBlock);
}

template <int64_t kBlock, class T>
void store_block(const Wide<T>* from, const PixelRun<T>& to, Wide<T>* temporary, bool streaming) {
  if (to.pixel_stride != 1) {
    return copy_pixels<kBlock>(from, kBlock, to.data, to.pixel_stride, to.pixels, to.channels,
                               streaming);
  }
  const bool is_one_run = to.channel_stride == to.pixels;
  const int64_t pitch = is_one_run ? to.pixels : round_up(to.pixels, 16);
  // A constant unrolls the transposition, which a large block does not need.
  using Constant = std::integral_constant<int64_t, kBlock>;
  const std::conditional_t<kBlock == kLargeBlock, int64_t, Constant> columns = Constant();
  transpose(EvenRows<Wide<T>>{from, kBlock}, to.pixels, columns, temporary, pitch);
  copy_rows(temporary, pitch, to.data, to.channel_stride, is_one_run ? 1 : to.channels,
            is_one_run ? to.channels * to.pixels : to.pixels, streaming);
}

/// Streams whole cache lines of a full block to its planes, and returns their pixels. The stores
/// take longest, so the transposing and the clearing go between them.
template <int64_t kBlock, class W>
HWY_INLINE int64_t drain_to_planes(W* from, const PixelRun<W> to) {
  using D = TileTag<W>;
  constexpr int kWidth = kTileWidth<D>;
  constexpr int64_t kLine = kCacheLine / sizeof(W);
  const D d;
  const int64_t pixels = to.pixels / kLine * kLine;
  // A zero that the compiler could see would become a memset(), which waits for the streams.
  const volatile W hidden_zero = 0;
  const auto zero = Set(d, hidden_zero);
  for (int64_t x = 0; x < pixels; x += kLine, from += kLine * kBlock) {
    for (int64_t c = 0; c < kBlock; c += kWidth) {
      hn::Vec<D> tiles[kLine / kLanes<D>][kWidth];
      FOVEAL_UNROLLED for (int64_t t = 0; t < kLine / kLanes<D>; ++t) {
        const W* first = from + t * kLanes<D> * kBlock + c;
        load_columns(
            d, [&](int i) HWY_ATTR { return Load(TileRowTag<D>(), first + i * kBlock); }, tiles[t]);
      }
      W* line = to.data + c * to.channel_stride + x;
      FOVEAL_UNROLLED for (int i = 0; i < kWidth; ++i, line += to.channel_stride) {
        FOVEAL_UNROLLED for (int64_t t = 0; t < kLine / kLanes<D>; ++t)
            Stream(tiles[t][i], d, line + t * kLanes<D>);
      }
    }
    FOVEAL_UNROLLED for (int64_t i = 0; i < kLine * kBlock; i += kLanes<D>)
        Store(zero, d, from + i);
  }
  return pixels;
}

template <int64_t kBlock, class T>
void drain_block(Wide<T>* from, const PixelRun<T>& run, Wide<T>* temporary, bool streaming) {
  PixelRun<T> to = run;
  if constexpr (kHasPlaneLoops<kBlock> && !kIsNarrowFloat<T>) {
    const auto starts = reinterpret_cast<uintptr_t>(to.data) | to.channel_stride * sizeof(T);
    if (streaming && to.channels == kBlock && to.pixel_stride == 1 && starts % kCacheLine == 0) {
      const int64_t done = drain_to_planes<kBlock>(from, to);
      if (done == to.pixels) return;
      from += done * kBlock;
      to.data += done;
      to.pixels -= done;
    }
  }
  store_block<kBlock>(from, to, temporary, streaming);
  std::fill_n(from, to.pixels * kBlock, Wide<T>{0});
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
