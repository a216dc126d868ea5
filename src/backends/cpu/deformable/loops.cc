#include "backends/cpu/deformable/loops.h"

#define HWY_TARGET_INCLUDE "backends/cpu/deformable/loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/deformable/samples-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// The channels that are held in registers: kVectors whole vectors, or else one partial one.
template <class T, int kVectors>
struct Slab {
  using D = Tag<Wide<T>>;
  using V = hn::Vec<D>;
  static constexpr int kSize = kVectors;

  template <class Stored>
  HWY_INLINE V load(const Stored* row, int vector) const {
    if constexpr (kVectors == 1) return load_first(D(), row + first, count);
    return load_lanes(D(), row + first + vector * kLanes<D>);
  }

  template <class Stored>
  HWY_INLINE void store(V lanes, Stored* row, int vector) const {
    if constexpr (kVectors == 1) return store_first(lanes, D(), row + first, count);
    store_lanes(lanes, D(), row + first + vector * kLanes<D>);
  }

  int64_t first;
  int64_t count;
};

template <class T, class Visitor>
HWY_INLINE void for_each_slab(int64_t channels, const Visitor& visit) {
  constexpr int64_t kStep = kLanes<Tag<Wide<T>>>;
  constexpr int kVectors = 32 / kStep >= 4 ? 4 : 2;  // The usual head has 32 channels.
  int64_t first = 0;
  if constexpr (!kIsFallbackTarget) {
    for (; first + kVectors * kStep <= channels; first += kVectors * kStep) {
      visit(Slab<T, kVectors>{first, kVectors * kStep});
    }
  }
  for (; first < channels; first += kStep) {
    visit(Slab<T, 1>{first, std::min(kStep, channels - first)});
  }
}

HWY_INLINE int64_t row_of(const AttentionArrays& in, const QueryRange& range, int64_t query) {
  return (range.image * in.weights.shape[1] + query) * in.value.shape[2] + range.head;
}

template <class T>
HWY_INLINE const T* plane_of(const AttentionArrays& in, const QueryRange& range) {
  if (in.value.size() == 0) return nullptr;
  return address_of<T>(in.value) + offset_of(in.value, range.image, 0, range.head);
}

template <class T>
HWY_INLINE const T* grad_row(const ConstView& grad, int64_t row) {
  const int64_t channels = grad.shape[3];
  prefetch_elements(grad, (row + kQueriesAhead * grad.shape[2]) * channels, channels);
  return address_of<T>(grad) + row * channels;
}

template <class T>
void attend_as(const AttentionArrays& in, const QueryRange& range, const View& out) {
  using D = Tag<Wide<T>>;
  const D d;
  const T* const plane = plane_of<T>(in, range);
  const int64_t stride = in.value.strides[1];
  SampleRun<Wide<T>> run;
  for (int64_t query = range.begin; query < range.end; ++query) {
    const int64_t row = row_of(in, range, query);
    for_each_slab<T>(out.shape[3], [&]<class Channels>(Channels slab) HWY_ATTR {
      // A sum for each side of the cells halves the chain of dependent additions.
      hn::Vec<D> sums[2][Channels::kSize];
      for (int v = 0; v < Channels::kSize; ++v) sums[0][v] = sums[1][v] = Zero(d);
      for (int64_t first = 0; first < in.points; first += kPointRun) {
        if (slab.first == 0 || in.points > kPointRun) run.locate(in, row, first);
        for (int64_t point = 0; point < run.count; ++point) {
          run.for_each_corner(point, plane, stride, [&](int corner, const T* pixel) HWY_ATTR {
            const auto share = Set(d, run.shares[corner][point]);
            for (int v = 0; v < Channels::kSize; ++v) {
              sums[corner % 2][v] = MulAdd(share, slab.load(pixel, v), sums[corner % 2][v]);
            }
          });
        }
      }
      for (int v = 0; v < Channels::kSize; ++v) {
        slab.store(Add(sums[0][v], sums[1][v]), address_of<T>(out) + row * out.shape[3], v);
      }
    });
  }
}

/// Replaces the start of `vectors` by the sum of each one's lanes. `count` is a multiple of those.
template <class D>
HWY_INLINE void sum_each_vector(D d, hn::TFromD<D>* vectors, int64_t count) {
  if constexpr (kLanes < D >> 1) {
    for (int64_t size = count * kLanes<D> / 2; size >= count; size /= 2) {
      for (int64_t i = 0; i < size; i += kLanes<D>) {
        const auto low = Load(d, vectors + 2 * i);
        const auto high = Load(d, vectors + 2 * i + kLanes<D>);
        Store(Add(ConcatEven(d, high, low), ConcatOdd(d, high, low)), d, vectors + i);
      }
    }
  }
}

/// `dots` is [corner][point][lane]: parts of the dot products of the gradient with each corner.
template <class Real>
HWY_NOINLINE void write_gradients(const AttentionArrays& in, const SampleRun<Real>& run,
                                  int64_t first_point, Real* dots, const View& location_grads,
                                  const View& weight_grads) {
  using D = Tag<Real>;
  const D d;
  sum_each_vector(d, dots, 4 * kPointRun);
  alignas(kCacheLine) Real of_locations[2 * kPointRun];
  alignas(kCacheLine) Real of_weights[kPointRun];
  for (int64_t i = 0; i < run.count; i += kLanes<D>) {
    const auto at = [&](int corner) HWY_ATTR { return Load(d, dots + corner * kPointRun + i); };
    const auto mix = [&](auto low, auto high, auto share)
                         HWY_ATTR { return MulAdd(Sub(Set(d, 1), share), low, Mul(share, high)); };
    const auto down = Load(d, run.down + i);
    const auto right = Load(d, run.right + i);
    const auto top = mix(at(0), at(1), right);
    const auto bottom = mix(at(2), at(3), right);
    Store(mix(top, bottom, down), d, of_weights + i);
    // A discrete sample has one corner, and does not move with its location.
    const auto moves = Gt(run.as_reals(run.corners + i), Set(d, in.discrete ? 1 : 0));
    const auto scaled = [&](auto slope, const int32_t* sides) HWY_ATTR {
      const auto per_map = Mul(slope, run.as_reals(sides + first_point + i));
      return IfThenElseZero(moves, Mul(LoadU(d, run.weights + i), per_map));
    };
    StoreInterleaved2(scaled(mix(Sub(at(1), at(0)), Sub(at(3), at(2)), down), in.widths),
                      scaled(Sub(bottom, top), in.heights), d, of_locations + 2 * i);
  }
  const auto write = [&](const Real* from, const View& to, int64_t per_point) HWY_ATTR {
    const int64_t first = run.position * per_point;
    const int64_t count = run.count * per_point;
    prefetch_elements(to, first + kQueriesAhead * in.value.shape[2] * in.points * per_point, count);
    if (to.dtype == dtype_of<Real>()) return copy_run(from, address_of<Real>(to) + first, count);
    convert_run(from, dtype_of<Real>(), address_of(to) + first * size_of(to.dtype), to.dtype,
                count);
  };
  write(of_locations, location_grads, 2);
  write(of_weights, weight_grads, 1);
}

template <class T>
void differentiate_as(const AttentionArrays& in, const QueryRange& range, const ConstView& grad,
                      const View& location_grads, const View& weight_grads) {
  using D = Tag<Wide<T>>;
  const D d;
  const T* const plane = plane_of<T>(in, range);
  const int64_t stride = in.value.strides[1];
  SampleRun<Wide<T>> run;
  alignas(kCacheLine) Wide<T> dots[4 * kPointRun * kLanes<D>]{};
  for (int64_t query = range.begin; query < range.end; ++query) {
    const int64_t row = row_of(in, range, query);
    const T* const incoming = grad_row<T>(grad, row);
    for (int64_t first = 0; first < in.points; first += kPointRun) {
      run.locate(in, row, first);
      for_each_slab<T>(grad.shape[3], [&]<class Channels>(Channels slab) HWY_ATTR {
        hn::Vec<D> grads[Channels::kSize];
        for (int v = 0; v < Channels::kSize; ++v) grads[v] = slab.load(incoming, v);
        for (int64_t point = 0; point < run.count; ++point) {
          hn::Vec<D> sums[4];
          const auto dot = [&](int corner) {
            return dots + (corner * kPointRun + point) * kLanes<D>;
          };
          for (int k = 0; k < 4; ++k) sums[k] = slab.first == 0 ? Zero(d) : Load(d, dot(k));
          run.for_each_corner(point, plane, stride, [&](int corner, const T* pixel) HWY_ATTR {
            for (int v = 0; v < Channels::kSize; ++v) {
              sums[corner] = MulAdd(grads[v], slab.load(pixel, v), sums[corner]);
            }
          });
          for (int k = 0; k < 4; ++k) Store(sums[k], d, dot(k));
        }
      });
      write_gradients(in, run, first, dots, location_grads, weight_grads);
    }
  }
}

template <class T>
void scatter_as(const AttentionArrays& in, const QueryRange& range, const ConstView& grad,
                Wide<T>* sums) {
  using D = Tag<Wide<T>>;
  const D d;
  const int64_t channels = grad.shape[3];
  SampleRun<Wide<T>> run;
  for (int64_t query = range.begin; query < range.end; ++query) {
    const int64_t row = row_of(in, range, query);
    const T* const incoming = grad_row<T>(grad, row);
    for (int64_t first = 0; first < in.points; first += kPointRun) {
      run.locate(in, row, first);
      for_each_slab<T>(channels, [&]<class Channels>(Channels slab) HWY_ATTR {
        hn::Vec<D> grads[Channels::kSize];
        for (int v = 0; v < Channels::kSize; ++v) grads[v] = slab.load(incoming, v);
        for (int64_t point = 0; point < run.count; ++point) {
          run.for_each_corner(point, sums, channels, [&](int corner, Wide<T>* pixel) HWY_ATTR {
            const auto share = Set(d, run.shares[corner][point]);
            for (int v = 0; v < Channels::kSize; ++v) {
              slab.store(MulAdd(share, grads[v], slab.load(pixel, v)), pixel, v);
            }
          });
        }
      });
    }
  }
}

}  // namespace

void attend(const AttentionArrays& in, const QueryRange& range, const View& out) {
  visit_float(out.dtype, [&]<class T>(T) { attend_as<T>(in, range, out); });
}

void differentiate_samples(const AttentionArrays& in, const QueryRange& range,
                           const ConstView& grad, const View& location_grads,
                           const View& weight_grads) {
  visit_float(grad.dtype, [&]<class T>(T) {
    differentiate_as<T>(in, range, grad, location_grads, weight_grads);
  });
}

void scatter_grads(const AttentionArrays& in, const QueryRange& range, const ConstView& grad,
                   void* sums) {
  visit_float(grad.dtype,
              [&]<class T>(T) { scatter_as<T>(in, range, grad, static_cast<Wide<T>*>(sums)); });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(attend);
HWY_EXPORT(differentiate_samples);
HWY_EXPORT(scatter_grads);

void attend(const AttentionArrays& in, const QueryRange& range, const View& out) {
  HWY_DYNAMIC_DISPATCH(attend)(in, range, out);
}

void differentiate_samples(const AttentionArrays& in, const QueryRange& range,
                           const ConstView& grad, const View& location_grads,
                           const View& weight_grads) {
  HWY_DYNAMIC_DISPATCH(differentiate_samples)(in, range, grad, location_grads, weight_grads);
}

void scatter_grads(const AttentionArrays& in, const QueryRange& range, const ConstView& grad,
                   void* sums) {
  HWY_DYNAMIC_DISPATCH(scatter_grads)(in, range, grad, sums);
}

}  // namespace foveal::cpu
#endif
