// math/deformable.h for a vector of points at once, with the same steps.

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

/// Prefetches the rows of a dense array that a later query needs. The queries of a plane lie too
/// far apart for the hardware's prefetcher.
class RowsAhead {
 public:
  RowsAhead(const void* first, int64_t row_bytes, int64_t heads)
      : row_bytes_(row_bytes),
        first_(reinterpret_cast<uintptr_t>(first) + kQueries * heads * row_bytes) {}

  RowsAhead(const ConstView& view, int64_t row_size, int64_t heads)
      : RowsAhead(address_of(view), row_size * size_of(view.dtype), heads) {}

  HWY_INLINE void prefetch(int64_t row) const {
    const uintptr_t begin = first_ + row * row_bytes_;
    for (uintptr_t line = begin / kCacheLine * kCacheLine; line < begin + row_bytes_;
         line += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(line));
    }
  }

 private:
  /// A rough estimate of how many cover the latency of memory.
  static constexpr int64_t kQueries = 8;

  int64_t row_bytes_;
  uintptr_t first_;  // An integer, since it may pass the array's end.
};

template <class D>
using IntTag = hn::Rebind<int32_t, D>;

template <class D>
HWY_INLINE hn::Vec<D> load_as_reals(D d, const int32_t* from) {
  if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
    return ConvertTo(d, LoadU(IntTag<D>(), from));
  } else {
    return PromoteTo(d, LoadU(IntTag<D>(), from));
  }
}

/// Finds the cells of one query's points, a run at a time.
template <class Real>
class Locator {
  using D = Tag<Real>;
  using V = hn::Vec<D>;
  using Ints = hn::Vec<IntTag<D>>;

 public:
  /// Corner k is in row k / 2 and column k % 2 of its cell.
  struct Cells {
    V down;
    V right;
    V weight;
    Ints pixels[4];
    hn::Mask<D> has_row[2];
    hn::Mask<D> has_column[2];
  };

  explicit Locator(const AttentionSamples& in)
      : in_(in),
        size_(in.weights.size()),
        locations_ahead_(in.locations, 2 * in.points, in.heads),
        weights_ahead_(in.weights, in.points, in.heads) {}

  HWY_INLINE void prefetch(int64_t row) const {
    locations_ahead_.prefetch(row);
    weights_ahead_.prefetch(row);
  }

  /// Calls visit(i, cells) for each vector of the run from `first_point`, at its point i. The lanes
  /// past the last point have no corner on the map.
  template <class Visitor>
  HWY_INLINE void for_each_vector(int64_t row, int64_t first_point, const Visitor& visit) {
    const D d;
    const IntTag<D> di;
    const int64_t count = std::min(in_.points - first_point, kPointRun);
    const int64_t position = row * in_.points + first_point;
    const Real* const locations = read<2>(in_.locations, position, locations_);
    const Real* const weights = read<1>(in_.weights, position, weights_);
    for (int64_t i = 0; i < count; i += kLanes<D>) {
      const int64_t point = first_point + i;
      V x;
      V y;
      LoadInterleaved2(d, locations + 2 * i, x, y);
      Cells cells;
      cells.weight = LoadU(d, weights + i);
      const Ints top = locate(y, in_.heights + point, cells.down, cells.has_row);
      const Ints left = locate(x, in_.widths + point, cells.right, cells.has_column);
      const Ints width = LoadU(di, in_.widths + point);
      cells.pixels[0] = Add(Mul(top, width), Add(left, LoadU(di, in_.first_pixels + point)));
      cells.pixels[1] = Add(cells.pixels[0], Set(di, 1));
      cells.pixels[2] = Add(cells.pixels[0], width);
      cells.pixels[3] = Add(cells.pixels[2], Set(di, 1));
      visit(i, cells);
    }
  }

 private:
  /// Along one axis: the cell's first pixel, the distance from it, and which of its two exist.
  HWY_INLINE Ints locate(V location, const int32_t* sides, V& distance, hn::Mask<D>* has) const {
    const D d;
    const V side = load_as_reals(d, sides);
    const V last = Sub(side, Set(d, 1));
    const V scaled = Mul(location, side);
    V position = Sub(scaled, Set(d, 0.5));
    if (in_.discrete) {
      position = Add(scaled, Set(d, 0.5));
      // Unlike Min and Max, these keep a NaN.
      position =
          IfThenZeroElse(Lt(position, Zero(d)), IfThenElse(Lt(last, position), last, position));
    }
    has[0] = And(Ge(position, Zero(d)), Lt(position, side));
    has[1] = And(Ge(position, Set(d, -1)), Lt(position, last));
    position = IfThenElseZero(Or(has[0], has[1]), position);
    const V first = Floor(position);
    distance = Sub(position, first);
    if (in_.discrete) {
      distance = Zero(d);
      has[1] = FirstN(d, 0);
    }
    if constexpr (std::is_same_v<Real, float>) {
      return ConvertTo(IntTag<D>(), first);
    } else {
      return DemoteTo(IntTag<D>(), first);
    }
  }

  /// A whole run, in place or converted into `buffer`. It may reach into the next row.
  template <int64_t kPerPoint>
  HWY_INLINE const Real* read(const ConstView& view, int64_t position, Real* buffer) const {
    const int64_t first = position * kPerPoint;
    const int64_t count = std::min(size_ - position, kPointRun);
    if (count == kPointRun && view.dtype == dtype_of<Real>()) return address_of<Real>(view) + first;
    if constexpr (std::is_same_v<Real, float>) {
      if (count == kPointRun) {
        view.dtype == DType::Float16
            ? copy_run(address_of<Float16>(view) + first, buffer, kPerPoint * kPointRun)
            : copy_run(address_of<BFloat16>(view) + first, buffer, kPerPoint * kPointRun);
        return buffer;
      }
    }
    convert_run(address_of(view) + first * size_of(view.dtype), view.dtype, buffer,
                dtype_of<Real>(), kPerPoint * count);
    return buffer;
  }

  alignas(kCacheLine) Real locations_[2 * kPointRun]{};
  Real weights_[kPointRun]{};
  const AttentionSamples& in_;
  int64_t size_;
  RowsAhead locations_ahead_;
  RowsAhead weights_ahead_;
};

/// The corners of a run that lie among some pixels, and each one's share of its sample's weight.
template <class Real>
struct CornerList {
  using D = Tag<Real>;

  /// Keeps the pixels from `begin` to `end`, and counts them from `begin`.
  template <bool kIsWholePlane>
  HWY_NOINLINE void fill(Locator<Real>& locator, int64_t row, int64_t first_point,
                         int32_t begin = 0, int32_t end = 0) {
    const D d;
    const IntTag<D> di;
    int64_t size = 0;
    locator.for_each_vector(row, first_point, [&](int64_t, const auto& cells) HWY_ATTR {
      const hn::Vec<D> of_row[]{Mul(cells.weight, Sub(Set(d, 1), cells.down)),
                                Mul(cells.weight, cells.down)};
      const hn::Vec<D> of_column[]{Sub(Set(d, 1), cells.right), cells.right};
      HWY_UNROLL(4)
      for (int k = 0; k < 4; ++k) {
        uint64_t kept = bits_of(d, And(cells.has_row[k / 2], cells.has_column[k % 2]));
        auto pixel = cells.pixels[k];
        if constexpr (!kIsWholePlane) {
          kept &= bits_of(di, AndNot(Lt(pixel, Set(di, begin)), Lt(pixel, Set(di, end))));
          pixel = Sub(pixel, Set(di, begin));
        }
        StoreU(compacted(di, pixel, kept), di, pixels + size);
        StoreU(compacted(d, Mul(of_row[k / 2], of_column[k % 2]), kept), d, shares + size);
        size += std::popcount(kept);
      }
    });
    count = size;
  }

  template <class Lanes>
  static HWY_INLINE hn::Vec<Lanes> compacted(Lanes d, hn::Vec<Lanes> lanes, uint64_t kept) {
    if constexpr (kLanes<D> == 1 || kLanes<D> * sizeof(Real) >= 64) {
      return Compress(lanes, LoadMaskBits(d, reinterpret_cast<const uint8_t*>(&kept)));
    } else {
      return TableLookupLanes(lanes, partition_order(d, kept));
    }
  }

  alignas(kCacheLine) Real shares[4 * kPointRun];
  int32_t pixels[4 * kPointRun];
  int64_t count;
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
