// A vector of points is tested against the boxes of each bucket that any of them is in. The points
// of a sweep follow each other closely, so that is mostly one bucket, or none that has boxes.

#include "backends/cpu/points/point_blocks.h"

#include "backends/cpu/staging.h"

#define HWY_TARGET_INCLUDE "backends/cpu/points/point_blocks.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class Real>
class BlockSearch {
 public:
  explicit BlockSearch(const PointBlock<Real>& block)
      : block_(block), count_(block.points.shape[0]), padded_(round_up(count_, kStep)) {
    for (int64_t i = read_vectors(); i < padded_; ++i) {
      constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();
      const Xyz<Real> point =
          i < count_ ? read_point<Real>(block.points, i) : Xyz<Real>{kNan, kNan, kNan};
      for (int axis = 0; axis < 3; ++axis) xyz_[axis][i] = point[axis];
    }
  }

  void find_first_boxes(int64_t* out) {
    constexpr Index kNone = INT32_MAX;
    std::fill_n(results_, padded_, kNone);
    for_each_bucket([&](const Packet& packet, Mask members, Boxes boxes) HWY_ATTR {
      auto first = Load(Indices(), results_ + packet.start);
      for (const int32_t box : boxes) {
        // No later box of this bucket can come first, once all its points have an earlier one.
        const auto candidate = Set(Indices(), box);
        const auto is_earlier = And(members, Lt(candidate, first));
        if (boxes.size() > kShortList && AllFalse(Indices(), is_earlier)) break;
        first = IfThenElse(And(is_earlier, packet.in(block_.frames[box])), candidate, first);
      }
      Store(first, Indices(), results_ + packet.start);
    });
    for (int64_t i = 0, end = count_; i < end; ++i)
      out[i] = results_[i] == kNone ? -1 : results_[i];
  }

  void count_boxes(int64_t* out) {
    std::fill_n(results_, padded_, 0);
    for_each_bucket([&](const Packet& packet, Mask members, Boxes boxes) HWY_ATTR {
      auto counts = Load(Indices(), results_ + packet.start);
      for (const int32_t box : boxes)
        counts = Sub(counts, VecFromMask(Indices(), And(members, packet.in(block_.frames[box]))));
      Store(counts, Indices(), results_ + packet.start);
    });
    std::copy_n(results_, count_, out);
  }

  void list_boxes(const int64_t* offsets, int64_t* out) {
    for (int64_t i = 0, end = count_; i < end; ++i) results_[i] = static_cast<Index>(offsets[i]);
    for_each_bucket([&](const Packet& packet, Mask members, Boxes boxes) HWY_ATTR {
      Index* const next = results_ + packet.start;
      for (const int32_t box : boxes) {
        uint64_t held = bits_of(Indices(), And(members, packet.in(block_.frames[box])));
        for (; held != 0; held &= held - 1) out[next[std::countr_zero(held)]++] = box;
      }
    });
  }

 private:
  using D = Tag<Real>;
  using Index = hwy::MakeSigned<Real>;
  using Indices = hn::RebindToSigned<D>;
  using Mask = hn::Mask<Indices>;
  using Boxes = std::span<const int32_t>;

  static constexpr int64_t kStep = kLanes<D>;
  /// Up to this many boxes, testing them all costs less than a mispredicted exit.
  static constexpr size_t kShortList = 8;

  /// A vector of points.
  struct Packet {
    /// BoxFrame::holds(), with the same roundings.
    HWY_INLINE Mask in(const BoxFrame<Real>& box) const {
      const D d;
      const auto dx = Sub(x, Set(d, box.centre[0]));
      const auto dy = Sub(y, Set(d, box.centre[1]));
      const auto u = Add(Mul(dx, Set(d, box.cosine)), Mul(dy, Set(d, box.sine)));
      const auto v = Sub(Mul(dy, Set(d, box.cosine)), Mul(dx, Set(d, box.sine)));
      const auto w = Sub(z, Set(d, box.centre[2]));
      const auto in_footprint =
          And(Lt(Abs(u), Set(d, box.half[0])), Lt(Abs(v), Set(d, box.half[1])));
      return RebindMask(Indices(), And(in_footprint, Le(Abs(w), Set(d, box.half[2]))));
    }

    hn::Vec<D> x, y, z;
    int64_t start;
  };

  /// Reads whole vectors of the usual rows of three or four floats, and returns how many points.
  int64_t read_vectors() {
    const ConstView& points = block_.points;
    const int64_t stride = points.strides[0];
    if (points.dtype != dtype_of<Real>() || points.strides[1] != 1 || !is_aligned(points) ||
        (stride != 3 && stride != 4)) {
      return 0;
    }
    const D d;
    const Real* const rows = address_of<Real>(points);
    const int64_t end = count_ - (stride - 3);  // The last row may have no fourth element.
    int64_t i = 0;
    for (hn::Vec<D> x, y, z, unused; i + kStep <= end; i += kStep) {
      stride == 3 ? LoadInterleaved3(d, rows + 3 * i, x, y, z)
                  : LoadInterleaved4(d, rows + 4 * i, x, y, z, unused);
      Store(x, d, xyz_[0] + i);
      Store(y, d, xyz_[1] + i);
      Store(z, d, xyz_[2] + i);
    }
    return i;
  }

  /// The compiler vectorises this, and it rounds exactly as the scalar code that filled the grid.
  HWY_NOINLINE void find_buckets(const BoxGrid<Real> grid) {
    for (int64_t i = 0, end = padded_; i < end; ++i) {
      buckets_[i] = static_cast<Index>(grid.bucket(
          grid.cell(0, xyz_[0][i]), grid.cell(1, xyz_[1][i]), grid.cell(2, xyz_[2][i])));
    }
  }

  /// For each grid, packet and bucket with boxes, calls visit(packet, its points there, boxes).
  template <class Visit>
  HWY_INLINE void for_each_bucket(const Visit& visit) {
    const D d;
    for (const BoxGrid<Real>& grid : block_.grids) {
      find_buckets(grid);
      const int32_t* const starts = grid.starts;
      const int32_t* const boxes = grid.boxes;
      for (int64_t start = 0, end = padded_; start < end; start += kStep) {
        const Index* const buckets = buckets_ + start;
        const auto all = Load(Indices(), buckets);
        const auto has_boxes = [&](int lane) {
          return starts[buckets[lane]] != starts[buckets[lane] + 1];
        };
        uint64_t pending = has_boxes(0) ? 1 : 0;
        if (!AllTrue(Indices(), Eq(all, Set(Indices(), buckets[0])))) {
          FOVEAL_UNROLLED for (int lane = 1; lane < kStep; ++lane) pending |=
              uint64_t{has_boxes(lane)} << lane;
        }
        if (pending == 0) continue;
        const Packet packet{Load(d, xyz_[0] + start), Load(d, xyz_[1] + start),
                            Load(d, xyz_[2] + start), start};
        while (pending != 0) {
          const Index bucket = buckets[std::countr_zero(pending)];
          const Mask members = Eq(all, Set(Indices(), bucket));
          pending &= ~bits_of(Indices(), members);
          visit(packet, members, Boxes(boxes + starts[bucket], boxes + starts[bucket + 1]));
        }
      }
    }
  }

  alignas(kCacheLine) Real xyz_[3][kBlockPoints];
  alignas(kCacheLine) Index buckets_[kBlockPoints];
  alignas(kCacheLine) Index results_[kBlockPoints];
  const PointBlock<Real>& block_;
  int64_t count_;
  int64_t padded_;
};

template <class Real>
HWY_INLINE void search(const PointBlock<Real>& block, Wanted wanted, const int64_t* offsets,
                       int64_t* out) {
  BlockSearch<Real> points(block);
  if (wanted == Wanted::FirstBox) return points.find_first_boxes(out);
  wanted == Wanted::BoxCount ? points.count_boxes(out) : points.list_boxes(offsets, out);
}

}  // namespace

void search_f32(const PointBlock<float>& block, Wanted wanted, const int64_t* offsets,
                int64_t* out) {
  search(block, wanted, offsets, out);
}

void search_f64(const PointBlock<double>& block, Wanted wanted, const int64_t* offsets,
                int64_t* out) {
  search(block, wanted, offsets, out);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(search_f32);
HWY_EXPORT(search_f64);

void find_boxes(const PointBlock<float>& block, Wanted wanted, const int64_t* offsets,
                int64_t* out) {
  HWY_DYNAMIC_DISPATCH(search_f32)(block, wanted, offsets, out);
}

void find_boxes(const PointBlock<double>& block, Wanted wanted, const int64_t* offsets,
                int64_t* out) {
  HWY_DYNAMIC_DISPATCH(search_f64)(block, wanted, offsets, out);
}

}  // namespace foveal::cpu
#endif
