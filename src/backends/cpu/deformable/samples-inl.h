// math/deformable.h for a run of points at once, with the same steps.

#if defined(FOVEAL_DEFORMABLE_SAMPLES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_DEFORMABLE_SAMPLES_INL_H
#undef FOVEAL_DEFORMABLE_SAMPLES_INL_H
#else
#define FOVEAL_DEFORMABLE_SAMPLES_INL_H
#endif

#include "backends/cpu/convert.h"
#include "backends/cpu/deformable/loops.h"
#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// The queries of a plane lie too far apart for the hardware's prefetcher. A rough estimate of how
/// many of them cover the latency of memory.
inline constexpr int64_t kQueriesAhead = 4;

/// Prefetches `count` elements of a dense view. They may lie past its end.
HWY_INLINE void prefetch_elements(const ConstView& view, int64_t first, int64_t count) {
  const int64_t size = size_of(view.dtype);
  const uintptr_t begin = reinterpret_cast<uintptr_t>(address_of(view)) + first * size;
  for (uintptr_t line = begin / kCacheLine * kCacheLine; line < begin + count * size;
       line += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(line));
  }
}

/// Up to kPointRun points of one query.
template <class Real>
class alignas(kCacheLine) SampleRun {
  using D = Tag<Real>;
  using V = hn::Vec<D>;
  using Ints = hn::Rebind<int32_t, D>;

 public:
  /// `row` counts the queries and heads of all images.
  HWY_NOINLINE void locate(const AttentionArrays& in, int64_t row, int64_t first_point) {
    const D d;
    const Ints di;
    count = std::min(in.points - first_point, kPointRun);
    position = row * in.points + first_point;
    widths = in.widths + first_point;
    const int64_t ahead = position + kQueriesAhead * in.value.shape[2] * in.points;
    prefetch_elements(in.locations, 2 * ahead, 2 * count);
    prefetch_elements(in.weights, ahead, count);
    const Real* const locations = read(in.locations, 2, locations_);
    weights = read(in.weights, 1, weights_);

    for (int64_t i = 0; i < count; i += kLanes<D>) {
      V x;
      V y;
      LoadInterleaved2(d, locations + 2 * i, x, y);
      const V height = as_reals(in.heights + first_point + i);
      const V width = as_reals(widths + i);
      const V zero = Zero(d);
      const V one = Set(d, 1);
      y = pixel_position(y, height, in.discrete);
      x = pixel_position(x, width, in.discrete);
      const auto is_on_map =
          And(And(Ge(y, Neg(one)), Lt(y, height)), And(Ge(x, Neg(one)), Lt(x, width)));
      y = IfThenElseZero(is_on_map, y);
      x = IfThenElseZero(is_on_map, x);
      const V top = Floor(y);
      const V left = Floor(x);

      const V across = Add(IfThenElseZero(Ge(left, zero), one),
                           IfThenElseZero(Lt(Add(left, one), width), Set(d, 2)));
      const V bits = Add(IfThenElseZero(Ge(top, zero), across),
                         IfThenElseZero(Lt(Add(top, one), height), Mul(across, Set(d, 4))));
      Store(to_ints(IfThenElseZero(is_on_map, in.discrete ? one : bits)), di, corners + i);
      const auto in_level = Add(Mul(to_ints(top), LoadU(di, widths + i)), to_ints(left));
      Store(Add(LoadU(di, in.first_pixels + first_point + i), in_level), di, pixels + i);

      const V dy = Sub(y, top);
      const V dx = Sub(x, left);
      Store(dy, d, down + i);
      Store(dx, d, right + i);
      const V weight = LoadU(d, weights + i);
      for (int corner = 0; corner < 4; ++corner) {
        Store(Mul(Mul(weight, corner < 2 ? Sub(one, dy) : dy), corner % 2 == 0 ? Sub(one, dx) : dx),
              d, shares[corner] + i);
      }
    }
  }

  /// Calls visit(corner, its row) for each corner of a point that is on the map.
  template <class T, class Visitor>
  HWY_INLINE void for_each_corner(int64_t point, T* plane, int64_t stride,
                                  const Visitor& visit) const {
    const int64_t top = pixels[point] * stride;
    const int64_t bottom = top + widths[point] * stride;
    const auto visit_some = [&](int32_t bits) HWY_ATTR __attribute__((always_inline)) {
      if ((bits & 1) != 0) visit(0, plane + top);
      if ((bits & 2) != 0) visit(1, plane + (top + stride));
      if ((bits & 4) != 0) visit(2, plane + bottom);
      if ((bits & 8) != 0) visit(3, plane + (bottom + stride));
    };
    HWY_LIKELY(corners[point] == 15) ? visit_some(15) : visit_some(corners[point]);
  }

  static HWY_INLINE V as_reals(const int32_t* from) {
    if constexpr (std::is_same_v<Real, float>) {
      return ConvertTo(D(), LoadU(Ints(), from));
    } else {
      return PromoteTo(D(), LoadU(Ints(), from));
    }
  }

 private:
  static HWY_INLINE auto to_ints(V whole) {
    if constexpr (std::is_same_v<Real, float>) {
      return ConvertTo(Ints(), whole);
    } else {
      return DemoteTo(Ints(), whole);
    }
  }

  static HWY_INLINE V pixel_position(V location, V side, bool discrete) {
    const D d;
    const V scaled = Mul(location, side);
    if (!discrete) return Sub(scaled, Set(d, 0.5));
    const V position = Add(scaled, Set(d, 0.5));
    const V last = Sub(side, Set(d, 1));
    // Unlike Min and Max, these keep a NaN.
    const V bounded =
        IfThenZeroElse(Lt(position, Zero(d)), IfThenElse(Lt(last, position), last, position));
    return IfThenElse(Eq(bounded, bounded), Floor(bounded), bounded);
  }

  /// The run's elements of a view with so many per point, in place or converted into `buffer`.
  HWY_INLINE const Real* read(const ConstView& view, int64_t per_point, Real* buffer) const {
    const int64_t first = position * per_point;
    if (view.dtype == dtype_of<Real>() && count == kPointRun) return address_of<Real>(view) + first;
    convert_run(address_of(view) + first * size_of(view.dtype), view.dtype, buffer,
                dtype_of<Real>(), count * per_point);
    return buffer;
  }

  Real locations_[2 * kPointRun]{};
  Real weights_[kPointRun]{};

 public:
  Real shares[4][kPointRun];  ///< The corners' weights.
  Real down[kPointRun];
  Real right[kPointRun];
  int32_t corners[kPointRun];
  int32_t pixels[kPointRun];  ///< Of corner 0.
  const int32_t* widths;
  const Real* weights;
  int64_t position;  ///< Of the first point, in the weights.
  int64_t count;
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
