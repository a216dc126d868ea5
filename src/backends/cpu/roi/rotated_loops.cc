#include "backends/cpu/roi/rotated_loops.h"

#define HWY_TARGET_INCLUDE "backends/cpu/roi/rotated_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Converts lanes to a type that is no wider.
template <class To, class D>
HWY_INLINE auto lanes_as(D /*d*/, hn::Vec<D> value) {
  if constexpr (std::is_same_v<To, hn::TFromD<D>>) {
    return value;
  } else if constexpr (sizeof(To) == sizeof(hn::TFromD<D>)) {
    return ConvertTo(hn::Rebind<To, D>(), value);
  } else {
    return DemoteTo(hn::Rebind<To, D>(), value);
  }
}

template <class Real, class W>
void locate_in(const RotatedGrid grid, const Footprint area, const Patch patch,
               Neighbours* neighbours, W* weights) {
  using D = hn::CappedTag<Real, kSpareSamples>;
  using V = hn::Vec<D>;
  const D d;
  const auto all = [&](auto value) HWY_ATTR { return Set(d, static_cast<Real>(value)); };
  // Of small whole numbers. Leaves the remainder in `value`.
  const auto quotient = [&](V& value, int64_t divisor) HWY_ATTR {
    const V whole = Floor(Mul(Add(value, all(0.5)), all(1 / static_cast<Real>(divisor))));
    value = NegMulAdd(whole, all(divisor), value);
    return whole;
  };
  const auto offset = [&](const GridAxis& axis, int64_t first, V index) HWY_ATTR {
    return Div(Mul(Add(all(axis.centred(first)), index), all(axis.length)), all(axis.divisor));
  };
  const int64_t per_bin = patch.per_bin.height * patch.per_bin.width;
  const int64_t count = per_bin * patch.bins.height * patch.bins.width;

  // Two passes, since one long chain of dependent steps would stall.
  HWY_ALIGN Real downs[kMaxLocated];
  HWY_ALIGN Real acrosses[kMaxLocated];
  V next = Iota(d, 0);
  for (int64_t i = 0; i < count; i += kLanes<D>) {
    V column = next;
    next = Add(next, all(kLanes<D>));
    V bin_x = quotient(column, per_bin);
    const V bin_y = quotient(bin_x, patch.bins.width);
    const V row = MulAdd(bin_y, all(patch.per_bin.height), quotient(column, patch.per_bin.width));
    column = MulAdd(bin_x, all(patch.per_bin.width), column);
    Store(offset(grid.rows, patch.first_row, row), d, downs + i);
    Store(offset(grid.columns, patch.first_column, column), d, acrosses + i);
  }

  const V share = all(grid.share());
  const V cosine = all(grid.cosine);
  const V sine = all(grid.sine);
  for (int64_t i = 0; i < count; i += kLanes<D>) {
    const V down = Load(d, downs + i);
    const V across = Load(d, acrosses + i);
    const V y = Add(Add(all(grid.centre_y), Mul(across, sine)), Mul(down, cosine));
    const V x = Sub(Add(all(grid.centre_x), Mul(across, cosine)), Mul(down, sine));
    const auto is_on_map = And(And(Ge(y, all(-1)), Le(y, all(grid.map.height))),
                               And(Ge(x, all(-1)), Le(x, all(grid.map.width))));

    const auto clamp = [&](V t, int32_t first, int32_t end)
                           HWY_ATTR { return Min(Max(t, all(first)), all(end - 1)); };
    const V row = IfThenElse(is_on_map, clamp(y, area.top, area.bottom), all(-1));
    const V column = IfThenElseZero(is_on_map, clamp(x, area.left, area.right));
    const auto whole = [&](V t) HWY_ATTR { return lanes_as<int32_t>(d, t); };
    StoreInterleaved4(whole(Floor(row)), whole(Ceil(row)), whole(Floor(column)),
                      whole(Ceil(column)), hn::Rebind<int32_t, D>(),
                      reinterpret_cast<int32_t*>(neighbours + i));

    const auto second_weight = [&](V t) HWY_ATTR {
      return IfThenElse(Eq(t, Floor(t)), all(0.5), Sub(t, Floor(t)));
    };
    const V below = second_weight(row);
    const V above = Sub(all(1), below);
    const V right = second_weight(column);
    const V left = Sub(all(1), right);
    const auto weight = [&](V of_row, V of_column) HWY_ATTR {
      return lanes_as<W>(d, Max(Mul(Mul(of_row, share), of_column), all(kLeastWeight<W>)));
    };
    StoreInterleaved4(weight(above, left), weight(above, right), weight(below, left),
                      weight(below, right), hn::Rebind<W, D>(), weights + 4 * i);
  }
}

template <class W>
void locate(const RotatedGrid& grid, const Footprint& area, const Patch& patch,
            Neighbours* neighbours, W* weights) {
  if constexpr (std::is_same_v<W, float>) {
    if (!grid.is_float64) return locate_in<float>(grid, area, patch, neighbours, weights);
  }
  locate_in<double>(grid, area, patch, neighbours, weights);
}

/// Calls body(i) for each constant i below kCount. GCC unrolls a loop too late to keep an array of
/// vectors in registers.
template <int kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
  if constexpr (kCount > 1) unrolled<kCount - 1>(body);
  body(std::integral_constant<int, kCount - 1>());
}

/// Loads elements that are no wider than the lanes.
template <class D, class W>
HWY_INLINE hn::Vec<D> load_promoted(D d, const W* from) {
  if constexpr (std::is_same_v<W, hn::TFromD<D>>) {
    return Load(d, from);
  } else {
    return PromoteTo(d, Load(hn::Rebind<W, D>(), from));
  }
}

/// A sample's four weights. The loops are bound by their loads, so one load and shuffles are
/// quicker.
template <class D, class W>
HWY_INLINE std::array<hn::Vec<D>, 4> broadcast_weights(D d, const W* weights) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
    const auto all = LoadDup128(d, weights);
    return {hn::Broadcast<0>(all), hn::Broadcast<1>(all), hn::Broadcast<2>(all),
            hn::Broadcast<3>(all)};
  }
#endif
  return {Set(d, weights[0]), Set(d, weights[1]), Set(d, weights[2]), Set(d, weights[3])};
}

/// Writes the sum of a bin's samples, for kCount vectors of channels. Pixel (y, x) is at
/// row_of(y) + x * stride, and `lanes` of each vector are read.
template <int kCount, class D, class W, class RowOf>
HWY_INLINE void add_samples(D d, const Samples<W> bin, const RowOf& row_of, int64_t stride,
                            W* HWY_RESTRICT to, int64_t lanes = kLanes<D>) {
  hn::Vec<D> sums[kCount];
  unrolled<kCount>([&](auto v) HWY_ATTR { sums[v] = Zero(d); });
  for (int64_t i = 0; i < bin.per_bin; ++i) {
    const auto& [rows, columns] = bin.neighbours[i];
    if (rows[0] < 0) continue;
    const auto* above = row_of(rows[0]);
    const auto* below = row_of(rows[1]);
    const int64_t left = columns[0] * stride;
    const int64_t right = columns[1] * stride;
    const auto weights = broadcast_weights(d, bin.weights + 4 * i);
    unrolled<kCount>([&](auto v) HWY_ATTR {
      const int64_t c = v * kLanes<D>;
      auto value = Mul(weights[0], load_up_to(d, above + left + c, lanes));
      value = MulAdd(weights[1], load_up_to(d, above + right + c, lanes), value);
      value = MulAdd(weights[2], load_up_to(d, below + left + c, lanes), value);
      value = MulAdd(weights[3], load_up_to(d, below + right + c, lanes), value);
      sums[v] = Add(sums[v], value);
    });
  }
  unrolled<kCount>([&](auto v) HWY_ATTR { StoreU(sums[v], d, to + v * kLanes<D>); });
}

template <class T>
void pool_in_place(const Samples<Wide<T>>& samples, const InterleavedMap<T>& image, Wide<T>* sums) {
  const hn::CappedTag<Wide<T>, kDefaultBlock> d;
  constexpr int64_t kStep = kLanes<decltype(d)>;
  // With the weights, eight sums fit in sixteen registers.
  constexpr int kCount = kIsFallbackTarget ? 2 : std::min<int64_t>(8, kLargeBlock / kStep);
  constexpr int64_t kChunk = kCount * kStep;
  const InterleavedMap<T> map = image;  // A copy that the stores cannot alias.
  const int64_t stride = map.strides.width;
  // A load that straddles two cache lines counts twice, so long pixels start with a short step.
  const bool aligns = map.channels >= 2 * kChunk && stride % kStep == 0;
  const auto skew =
      static_cast<int64_t>(aligns ? -reinterpret_cast<uintptr_t>(map.data) / sizeof(T) % kStep : 0);
  for (int64_t i = 0; i < samples.bins; ++i, sums += map.channels) {
    const Samples<Wide<T>> bin = samples.slice(i, 1);
    int64_t c = 0;
    const auto row_of = [&](int64_t y) HWY_ATTR { return map.data + y * map.strides.height + c; };
    if (skew > 0) add_samples<1>(d, bin, row_of, stride, sums);
    for (c = skew; c + kChunk / 2 < map.channels && kChunk <= map.channels; c += kChunk) {
      c = std::min(c, map.channels - kChunk);  // The last may overlap the one before it.
      add_samples<kCount>(d, bin, row_of, stride, sums + c);
    }
    for (; c + kStep <= map.channels; c += kStep) add_samples<1>(d, bin, row_of, stride, sums + c);
    if (c < map.channels) add_samples<1>(d, bin, row_of, stride, sums + c, map.channels - c);
  }
}

template <int64_t kBlock, class W>
void pool_from_ring(const Samples<W>& listed, const Ring<W> ring, W* sums, Prefetcher& prefetcher,
                    int64_t steps) {
  const hn::CappedTag<W, kBlock> d;
  const Samples<W> samples = listed;  // A copy that the stores cannot alias.
  const auto row_of = [&](int64_t y) HWY_ATTR { return ring.data + ring.row_offsets[y]; };
  for (int64_t i = 0; i < samples.bins; ++i, sums += kBlock) {
    prefetcher.step(steps);
    add_samples<kBlock / kLanes<decltype(d)>>(d, samples.slice(i, 1), row_of, kBlock, sums);
  }
}

template <int64_t kBlock, class W, class Sum>
void scatter_to_ring(const Samples<W>& listed, const W* grad, const Ring<Sum> ring, int64_t top,
                     int64_t bottom, Prefetcher& prefetcher, int64_t steps) {
  const hn::CappedTag<Sum, std::min(kBlock, kDefaultBlock)> d;
  constexpr int64_t kStep = kLanes<decltype(d)>;
  constexpr int kCount = kBlock / kStep;
  const Samples<W> samples = listed;
  for (int64_t bin = 0, i = 0; bin < samples.bins; ++bin, grad += kBlock) {
    prefetcher.step(steps);
    hn::Vec<decltype(d)> values[kCount];
    unrolled<kCount>([&](auto v) HWY_ATTR { values[v] = load_promoted(d, grad + v * kStep); });
    for (const int64_t end = i + samples.per_bin; i < end; ++i) {
      const Neighbours at = samples.neighbours[i];
      if (at.rows[1] < top || at.rows[0] >= bottom) continue;
      const int64_t row_offsets[]{ring.row_offsets[at.rows[0]], ring.row_offsets[at.rows[1]]};
      const auto weight = broadcast_weights(d, samples.weights + 4 * i);
      const auto add = [&](auto k, auto share) HWY_ATTR __attribute__((always_inline)) {
        if (k < 2 ? at.rows[0] < top : at.rows[1] >= bottom) return;
        Sum* const to = ring.data + row_offsets[k / 2] + at.columns[k % 2] * kBlock;
        unrolled<kCount>([&](auto v) HWY_ATTR {
          Store(MulAdd(share, values[v], Load(d, to + v * kStep)), d, to + v * kStep);
        });
      };
      if (HWY_LIKELY(at.rows[0] != at.rows[1] && at.columns[0] != at.columns[1])) {
        unrolled<4>([&](auto k) HWY_ATTR { add(k, weight[k]); });
        continue;
      }
      // A pixel that is listed twice takes its equal parts at once, so that it is rounded once.
      const int down = at.rows[1] - at.rows[0];
      const int across = at.columns[1] - at.columns[0];
      const auto parts = Set(d, static_cast<Sum>((2 - down) * (2 - across)));
      unrolled<4>([&](auto k) HWY_ATTR {
        if (k / 2 <= down && k % 2 <= across) add(k, Mul(weight[k], parts));
      });
    }
  }
}

template <int64_t kBlock, class T>
constexpr SampleLoops<T> make_loops() {
  using W = Wide<T>;
  return {locate<W>,
          pool_in_place<T>,
          copy_rows<W, T>,
          pool_from_ring<std::min(kBlock, kDefaultBlock), W>,
          scatter_to_ring<kBlock, W, W>,
          scatter_to_ring<kBlock, W, double>};
}

template <class... T>
constexpr AllSampleLoops kLoops{
    std::array{make_loops<kSmallBlock, T>(), make_loops<kDefaultBlock, T>(),
               make_loops<kIsFallbackTarget ? kDefaultBlock : kLargeBlock, T>()}...};

}  // namespace

const AllSampleLoops* sample_loops_of_target() { return &kLoops<float, double, Float16, BFloat16>; }

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(sample_loops_of_target);

const AllSampleLoops& all_sample_loops() { return *HWY_DYNAMIC_DISPATCH(sample_loops_of_target)(); }

}  // namespace foveal::cpu
#endif
