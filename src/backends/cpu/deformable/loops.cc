#include "backends/cpu/deformable/loops.h"

#define HWY_TARGET_INCLUDE "backends/cpu/deformable/loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/deformable/samples-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// The channels that are held in registers: kVectors whole vectors, or with 0 a partial one.
template <class Real, int kVectors>
struct Slab {
  using D = Tag<Real>;
  using V = hn::Vec<D>;
  static constexpr int kSize = std::max(kVectors, 1);

  template <class Stored>
  HWY_INLINE V load(const Stored* slab, int vector) const {
    if constexpr (kVectors == 0) return load_first(D(), slab, count);
    return load_lanes(D(), slab + vector * kLanes<D>);
  }

  template <class Stored>
  HWY_INLINE void store(V lanes, Stored* slab, int vector) const {
    if constexpr (kVectors == 0) return store_first(lanes, D(), slab, count);
    store_lanes(lanes, D(), slab + vector * kLanes<D>);
  }

  int64_t first;
  int64_t count;
};

template <class Real, class Visitor>
HWY_INLINE void for_each_slab(int64_t channels, const Visitor& visit) {
  constexpr int64_t kStep = kLanes<Tag<Real>>;
  int64_t first = 0;
  const auto take = [&]<int kVectors>() HWY_ATTR __attribute__((always_inline)) {
    for (; first + kVectors * kStep <= channels; first += kVectors * kStep) {
      visit(Slab<Real, kVectors>{first, kVectors * kStep});
    }
  };
  if constexpr (!kIsFallbackTarget) {
    // The usual head has 32 channels.
    if constexpr (4 * kStep <= 32) take.template operator()<4>();
    take.template operator()<2>();
  }
  for (; first < channels; first += kStep) {
    visit(Slab<Real, 0>{first, std::min(kStep, channels - first)});
  }
}

/// Calls locate(row, state) for each query, and use(row, state) after the next query's locate().
/// So nothing waits for the long chain of steps that gives a pixel's address.
template <class State, class Locate, class Use>
HWY_INLINE void for_each_query(QueryRange queries, int64_t heads, const Locate& locate,
                               const Use& use) {
  State states[2];
  for (int64_t i = 0; i <= queries.count; ++i) {
    const int64_t row = queries.first_row + i * heads;
    if (i < queries.count) locate(row, states[i & 1]);
    if (i > 0) use(row - heads, states[~i & 1]);
  }
}

template <class T>
void attend_as(const AttentionSamples& in, QueryRange queries, const T* plane, int64_t stride,
               const View& out) {
  using Real = Wide<T>;
  const Tag<Real> d;
  const int64_t channels = out.shape[3];
  const RowsAhead out_ahead(out, channels, in.heads);
  Locator<Real> locator(in);
  const auto locate = [&](int64_t row, CornerList<Real>& list)
                          HWY_ATTR { list.template fill<true>(locator, row, 0); };
  const auto sum = [&](int64_t row, CornerList<Real>& list) HWY_ATTR {
    locator.prefetch(row);
    out_ahead.prefetch(row);
    for_each_slab<Real>(channels, [&]<class Channels>(Channels slab) HWY_ATTR {
      // Two sums halve the chain of dependent additions.
      typename Channels::V sums[2][Channels::kSize];
      for (int v = 0; v < Channels::kSize; ++v) sums[0][v] = sums[1][v] = Zero(d);
      const auto add = [&](int64_t corner, int chain) HWY_ATTR __attribute__((always_inline)) {
        const T* const pixel = plane + slab.first + list.pixels[corner] * stride;
        const auto share = Set(d, list.shares[corner]);
        for (int v = 0; v < Channels::kSize; ++v) {
          sums[chain][v] = MulAdd(share, slab.load(pixel, v), sums[chain][v]);
        }
      };
      for (int64_t first = 0; first < in.points; first += kPointRun) {
        if (in.points > kPointRun && first + slab.first > 0) {
          list.template fill<true>(locator, row, first);
        }
        for (int64_t corner = 0; corner + 1 < list.count; corner += 2) {
          add(corner, 0);
          add(corner + 1, 1);
        }
        if ((list.count & 1) != 0) add(list.count - 1, 0);
      }
      T* const result = address_of<T>(out) + row * channels + slab.first;
      for (int v = 0; v < Channels::kSize; ++v) slab.store(Add(sums[0][v], sums[1][v]), result, v);
    });
  };
  for_each_query<CornerList<Real>>(queries, in.heads, locate, sum);
}

template <class T>
void differentiate_values_as(const AttentionSamples& in, QueryRange queries, const ConstView& grad,
                             Wide<T>* sums, const PlaneRows<void>& out) {
  using Real = Wide<T>;
  const Tag<Real> d;
  const int64_t channels = grad.shape[3];
  const RowsAhead grad_ahead(grad, channels, in.heads);
  Locator<Real> locator(in);
  const auto locate = [&](int64_t row, CornerList<Real>& list, int64_t first = 0) HWY_ATTR {
    list.template fill<false>(locator, row, first, out.begin, out.end);
  };
  const auto scatter = [&](int64_t row, CornerList<Real>& list) HWY_ATTR {
    locator.prefetch(row);
    grad_ahead.prefetch(row);
    for (int64_t first = 0; first < in.points; first += kPointRun) {
      if (first > 0) locate(row, list, first);
      for_each_slab<Real>(channels, [&]<class Channels>(Channels slab) HWY_ATTR {
        const T* const incoming = address_of<T>(grad) + row * channels + slab.first;
        typename Channels::V grads[Channels::kSize];
        for (int v = 0; v < Channels::kSize; ++v) grads[v] = slab.load(incoming, v);
        // Locals, since a vector store may alias anything.
        Real* const plane = sums + slab.first;
        const int64_t stride = channels;
        for (int64_t corner = 0, count = list.count; corner < count; ++corner) {
          Real* const pixel = plane + list.pixels[corner] * stride;
          const auto share = Set(d, list.shares[corner]);
          for (int v = 0; v < Channels::kSize; ++v) {
            slab.store(MulAdd(share, grads[v], slab.load(pixel, v)), pixel, v);
          }
        }
      });
    }
  };
  const int64_t pixels = out.end - out.begin;
  std::fill_n(sums, pixels * channels, Real{0});
  for_each_query<CornerList<Real>>(queries, in.heads, locate, scatter);
  const RowsAhead out_ahead(out.first, channels * int64_t{sizeof(T)}, in.heads);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    out_ahead.prefetch(pixel * in.heads);
    copy_run(sums + pixel * channels, static_cast<T*>(out.first) + pixel * out.stride, channels);
  }
}

/// Vectors whose lanes are summed at once: one for each lane of a 128-bit block.
template <class D>
constexpr int kBlockLanes = std::min<int>(kLanes<D>, 16 / sizeof(hn::TFromD<D>));

template <class D>
HWY_INLINE auto sum_of_blocks(D /*d*/, hn::Vec<D> lanes) {
  if constexpr (kLanes<D> == kBlockLanes<D>) {
    return lanes;
  } else {
    const hn::Half<D> half;
    return sum_of_blocks(half, Add(LowerHalf(half, lanes), UpperHalf(half, lanes)));
  }
}

/// A block, whose lane i is the sum of the lanes of vectors[i].
template <class D>
HWY_INLINE auto sum_each_vector(D d, const hn::Vec<D>* vectors) {
  if constexpr (kBlockLanes<D> == 1) {
    return vectors[0];
  } else {
    const auto fold = [&](auto a, auto b) HWY_ATTR {
      return Add(InterleaveLower(d, a, b), InterleaveUpper(d, a, b));
    };
    if constexpr (kBlockLanes<D> == 2) {
      return sum_of_blocks(d, fold(vectors[0], vectors[1]));
    } else {
      return sum_of_blocks(d, fold(fold(vectors[0], vectors[2]), fold(vectors[1], vectors[3])));
    }
  }
}

/// A run of points, and the dot products of the gradient with their corners.
template <class Real>
struct alignas(kCacheLine) DottedRun {
  using D = Tag<Real>;

  /// A corner that is off the map gets some other pixel, and its product is dropped later.
  HWY_NOINLINE void fill(Locator<Real>& locator, int64_t row, int64_t first_point, int32_t end) {
    const IntTag<D> di;
    locator.for_each_vector(row, first_point, [&](int64_t i, const auto& located) HWY_ATTR {
      cells[i / kLanes<D>] = located;
      for (int k = 0; k < 4; ++k) {
        Store(Min(Max(located.pixels[k], Zero(di)), Set(di, end - 1)), di, pixels[k] + i);
        Store(Zero(D()), D(), dots[k] + i);
      }
    });
  }

  HWY_NOINLINE void write_gradients(const AttentionSamples& in, int64_t row, int64_t first_point,
                                    const View& location_grads, const View& weight_grads) const {
    const D d;
    const int64_t count = std::min(in.points - first_point, kPointRun);
    alignas(kCacheLine) Real of_locations[2 * kPointRun];
    alignas(kCacheLine) Real of_weights[kPointRun];
    for (int64_t i = 0; i < count; i += kLanes<D>) {
      const auto& cell = cells[i / kLanes<D>];
      const auto at = [&](int k) HWY_ATTR {
        return IfThenElseZero(And(cell.has_row[k / 2], cell.has_column[k % 2]),
                              Load(d, dots[k] + i));
      };
      const auto mix = [&](auto low, auto high, auto share) HWY_ATTR {
        return MulAdd(Sub(Set(d, 1), share), low, Mul(share, high));
      };
      const auto top = mix(at(0), at(1), cell.right);
      const auto bottom = mix(at(2), at(3), cell.right);
      Store(mix(top, bottom, cell.down), d, of_weights + i);
      // A discrete sample does not move with its location.
      const auto moves = in.discrete ? FirstN(d, 0)
                                     : And(Or(cell.has_row[0], cell.has_row[1]),
                                           Or(cell.has_column[0], cell.has_column[1]));
      const auto scaled = [&](auto slope, const int32_t* sides) HWY_ATTR {
        const auto per_map = Mul(slope, load_as_reals(d, sides + first_point + i));
        return IfThenElseZero(moves, Mul(cell.weight, per_map));
      };
      StoreInterleaved2(scaled(mix(Sub(at(1), at(0)), Sub(at(3), at(2)), cell.down), in.widths),
                        scaled(Sub(bottom, top), in.heights), d, of_locations + 2 * i);
    }
    const auto write = [&](const Real* from, const View& to, int64_t per_point) HWY_ATTR {
      const int64_t first = (row * in.points + first_point) * per_point;
      const int64_t size = count * per_point;
      if (to.dtype == dtype_of<Real>()) return copy_run(from, address_of<Real>(to) + first, size);
      convert_run(from, dtype_of<Real>(), address_of(to) + first * size_of(to.dtype), to.dtype,
                  size);
    };
    write(of_locations, location_grads, 2);
    write(of_weights, weight_grads, 1);
  }

  Real dots[4][kPointRun];
  int32_t pixels[4][kPointRun];
  typename Locator<Real>::Cells cells[kPointRun / kLanes<D>];
};

template <class T>
void differentiate_samples_as(const AttentionSamples& in, QueryRange queries,
                              const PlaneRows<const void>& value, const ConstView& grad,
                              const View& location_grads, const View& weight_grads) {
  using Real = Wide<T>;
  using D = Tag<Real>;
  constexpr int kBlock = kBlockLanes<D>;
  const hn::CappedTag<Real, kBlock> block;
  const int64_t channels = grad.shape[3];
  const int corners = in.discrete ? 1 : 4;
  const RowsAhead ahead[]{{grad, channels, in.heads},
                          {location_grads, 2 * in.points, in.heads},
                          {weight_grads, in.points, in.heads}};
  Locator<Real> locator(in);
  const auto locate = [&](int64_t row, DottedRun<Real>& run, int64_t first = 0)
                          HWY_ATTR { run.fill(locator, row, first, value.end); };
  const auto differentiate = [&](int64_t row, DottedRun<Real>& run) HWY_ATTR {
    locator.prefetch(row);
    for (const RowsAhead& rows : ahead) rows.prefetch(row);
    for (int64_t first = 0; first < in.points; first += kPointRun) {
      if (first > 0) locate(row, run, first);
      const int64_t count = std::min(in.points - first, kPointRun);
      for_each_slab<Real>(channels, [&]<class Channels>(Channels slab) HWY_ATTR {
        const T* const incoming = address_of<T>(grad) + row * channels + slab.first;
        typename Channels::V grads[Channels::kSize];
        for (int v = 0; v < Channels::kSize; ++v) grads[v] = slab.load(incoming, v);
        const T* const plane = static_cast<const T*>(value.first) + slab.first;
        const int64_t stride = value.stride;
        for (int k = 0; k < corners; ++k) {
          for (int64_t point = 0; point < count; point += kBlock) {
            hn::Vec<D> products[kBlock];
            HWY_UNROLL(4)
            for (int i = 0; i < kBlock; ++i) {
              const T* const pixel = plane + run.pixels[k][point + i] * stride;
              products[i] = Mul(grads[0], slab.load(pixel, 0));
              for (int v = 1; v < Channels::kSize; ++v) {
                products[i] = MulAdd(grads[v], slab.load(pixel, v), products[i]);
              }
            }
            Real* const dots = run.dots[k] + point;
            Store(Add(Load(block, dots), sum_each_vector(D(), products)), block, dots);
          }
        }
      });
      run.write_gradients(in, row, first, location_grads, weight_grads);
    }
  };
  for_each_query<DottedRun<Real>>(queries, in.heads, locate, differentiate);
}

}  // namespace

void attend(const AttentionSamples& in, QueryRange queries, const PlaneRows<const void>& value,
            const View& out) {
  visit_float(out.dtype, [&]<class T>(T) {
    attend_as(in, queries, static_cast<const T*>(value.first), value.stride, out);
  });
}

void differentiate_samples(const AttentionSamples& in, QueryRange queries,
                           const PlaneRows<const void>& value, const ConstView& grad,
                           const View& location_grads, const View& weight_grads) {
  visit_float(grad.dtype, [&]<class T>(T) {
    differentiate_samples_as<T>(in, queries, value, grad, location_grads, weight_grads);
  });
}

void differentiate_values(const AttentionSamples& in, QueryRange queries, const ConstView& grad,
                          void* sums, const PlaneRows<void>& out) {
  visit_float(grad.dtype, [&]<class T>(T) {
    differentiate_values_as<T>(in, queries, grad, static_cast<Wide<T>*>(sums), out);
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(attend);
HWY_EXPORT(differentiate_samples);
HWY_EXPORT(differentiate_values);

void attend(const AttentionSamples& in, QueryRange queries, const PlaneRows<const void>& value,
            const View& out) {
  HWY_DYNAMIC_DISPATCH(attend)(in, queries, value, out);
}

void differentiate_samples(const AttentionSamples& in, QueryRange queries,
                           const PlaneRows<const void>& value, const ConstView& grad,
                           const View& location_grads, const View& weight_grads) {
  HWY_DYNAMIC_DISPATCH(differentiate_samples)
  (in, queries, value, grad, location_grads, weight_grads);
}

void differentiate_values(const AttentionSamples& in, QueryRange queries, const ConstView& grad,
                          void* sums, const PlaneRows<void>& out) {
  HWY_DYNAMIC_DISPATCH(differentiate_values)(in, queries, grad, sums, out);
}

}  // namespace foveal::cpu
#endif
