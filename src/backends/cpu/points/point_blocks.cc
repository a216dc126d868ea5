// A vector of points is tested against the boxes of each bucket that any of them is in. The points
// of a sweep follow each other closely, so that is mostly one bucket, or none that has boxes.
//
// Shuffled points share no buckets, so each lane gets a box of its own, and no branch depends on a
// point.

#include "backends/cpu/points/point_blocks.h"

#include "backends/cpu/staging.h"

#define HWY_TARGET_INCLUDE "backends/cpu/points/point_blocks.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"
#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// A vector of points.
template <class Real>
struct Packet {
  using D = Tag<Real>;
  using Indices = hn::RebindToSigned<D>;

  /// BoxFrame::holds(), with the same roundings. `box` has a vector for each of its fields.
  HWY_INLINE hn::Mask<Indices> in(const hn::Vec<D>* box) const {
    const auto dx = Sub(x, box[0]);
    const auto dy = Sub(y, box[1]);
    const auto u = Add(Mul(dx, box[6]), Mul(dy, box[7]));
    const auto v = Sub(Mul(dy, box[6]), Mul(dx, box[7]));
    const auto in_footprint = And(Lt(Abs(u), box[3]), Lt(Abs(v), box[4]));
    return RebindMask(Indices(), And(in_footprint, Le(Abs(Sub(z, box[2])), box[5])));
  }

  HWY_INLINE hn::Mask<Indices> in(const BoxFrame<Real>& box) const {
    hn::Vec<D> fields[kFields];
    FOVEAL_UNROLLED for (int i = 0; i < kFields; ++i) fields[i] = Set(D(), fields_of(box)[i]);
    return in(fields);
  }

  /// Each point against the box of its own lane.
  template <class BoxOf>
  HWY_INLINE hn::Mask<Indices> in_own(const BoxOf& box_of) const {
    hn::Vec<D> fields[kFields];
    FOVEAL_UNROLLED for (int i = 0; i < kFields; i += kTileWidth<D>) {
      const auto row = [&](int lane)
                           HWY_ATTR { return LoadU(TileRowTag<D>(), fields_of(box_of(lane)) + i); };
      load_columns(D(), row, fields + i);
    }
    return in(fields);
  }

  static constexpr int kFields = 8;

  static const Real* fields_of(const BoxFrame<Real>& box) {
    static_assert(sizeof(box) == kFields * sizeof(Real));
    return reinterpret_cast<const Real*>(&box);
  }

  hn::Vec<D> x, y, z;
};

/// Tests points in rounds. In each, every point that has a box left in its bucket meets the next.
template <class Real>
class Rounds {
  using D = Tag<Real>;
  using Index = hwy::MakeSigned<Real>;
  using Indices = hn::RebindToSigned<D>;
  using Column = Index[kBlockPoints + kLanes<D>];

 public:
  HWY_NOINLINE Rounds(const BoxGrid<Real>& grid, const BoxFrame<Real>* frames,
                      const Real (&xyz)[3][kBlockPoints], const Index* buckets, int64_t padded)
      : frames_(frames), boxes_(grid.boxes) {
    const int32_t* const starts = grid.starts;
    for (int64_t i = 0; i < padded; ++i) {
      entries_[i] = starts[buckets[i]];
      ends_[i] = starts[buckets[i] + 1];
    }
    int64_t waiting = 0;
    for (int64_t i = 0; i < padded; i += kLanes<D>) {
      const Cursors cursors{{Load(D(), xyz[0] + i), Load(D(), xyz[1] + i), Load(D(), xyz[2] + i)},
                            Iota(Indices(), i),
                            Load(Indices(), entries_ + i),
                            Load(Indices(), ends_ + i)};
      waiting += keep(cursors, Lt(cursors.entry, cursors.end), waiting);
    }
    waiting_ = waiting;
  }

  /// Calls take(point, a box that holds it). A point's boxes come in the bucket's order.
  template <class Take>
  HWY_INLINE void run(bool stops_at_first, const Take& take) {
    while (waiting_ > 0) {
      for (int64_t i = 0, hits = run_round(stops_at_first); i < hits; ++i)
        take(hit_points_[i], boxes_[hit_entries_[i]]);
    }
  }

 private:
  /// Points, their numbers in the block, and the entries of their buckets that they have not met.
  struct Cursors {
    Packet<Real> packet;
    hn::Vec<Indices> point, entry, end;
  };

  /// Stores the chosen lanes from `at` on, and returns their number.
  HWY_INLINE int64_t keep(const Cursors& cursors, hn::Mask<Indices> chosen, int64_t at) {
    const auto store = [&](auto values, Index* to) HWY_ATTR {
      StoreU(compress(Indices(), BitCast(Indices(), values), chosen), Indices(), to + at);
    };
    store(cursors.packet.x, xyz_[0]);
    store(cursors.packet.y, xyz_[1]);
    store(cursors.packet.z, xyz_[2]);
    store(cursors.point, points_);
    store(cursors.entry, entries_);
    store(cursors.end, ends_);
    return static_cast<int64_t>(CountTrue(Indices(), chosen));
  }

  /// Returns the number of hits.
  HWY_NOINLINE int64_t run_round(bool stops_at_first) {
    const Indices di;
    const BoxFrame<Real>* const frames = frames_;
    const int32_t* const boxes = boxes_;
    const int64_t count = waiting_;
    StoreU(Zero(di), di, entries_ + count);  // The last vector's spare lanes read a real box.
    const auto stops = Eq(Set(di, stops_at_first ? 1 : 0), Set(di, 1));
    int64_t waiting = 0;
    int64_t hits = 0;
    for (int64_t i = 0; i < count; i += kLanes<D>) {
      const auto real = [&](int axis) HWY_ATTR { return BitCast(D(), LoadU(di, xyz_[axis] + i)); };
      Cursors cursors{{real(0), real(1), real(2)},
                      LoadU(di, points_ + i),
                      LoadU(di, entries_ + i),
                      LoadU(di, ends_ + i)};
      const auto is_live = FirstN(di, count - i);
      const auto box_of = [&](int lane) -> auto& { return frames[boxes[entries_[i + lane]]]; };
      const auto holds = And(is_live, cursors.packet.in_own(box_of));
      StoreU(compress(di, cursors.point, holds), di, hit_points_ + hits);
      StoreU(compress(di, cursors.entry, holds), di, hit_entries_ + hits);
      hits += static_cast<int64_t>(CountTrue(di, holds));
      cursors.entry = Add(cursors.entry, Set(di, 1));
      const auto has_more = And(is_live, Lt(cursors.entry, cursors.end));
      waiting += keep(cursors, AndNot(And(holds, stops), has_more), waiting);
    }
    waiting_ = waiting;
    return hits;
  }

  alignas(kCacheLine) Column entries_;
  alignas(kCacheLine) Column ends_;
  Column xyz_[3], points_, hit_points_, hit_entries_;
  const BoxFrame<Real>* frames_;
  const int32_t* boxes_;
  int64_t waiting_;
};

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
    const auto take = [&](Index point, Index box) {
      results_[point] = std::min(results_[point], box);
    };
    search(true, take,
           [&](const Packet<Real>& packet, int64_t start, Mask members, Boxes boxes) HWY_ATTR {
             auto first = Load(Indices(), results_ + start);
             for (const int32_t box : boxes) {
               // No later box of this bucket can come first, once all its points have an earlier
               // one.
               const auto candidate = Set(Indices(), box);
               const auto is_earlier = And(members, Lt(candidate, first));
               if (boxes.size() > kShortList && AllFalse(Indices(), is_earlier)) break;
               first = IfThenElse(And(is_earlier, packet.in(block_.frames[box])), candidate, first);
             }
             Store(first, Indices(), results_ + start);
           });
    for (int64_t i = 0, end = count_; i < end; ++i)
      out[i] = results_[i] == kNone ? -1 : results_[i];
  }

  void count_boxes(int64_t* out) {
    std::fill_n(results_, padded_, 0);
    const auto take = [&](Index point, int32_t /*box*/) { ++results_[point]; };
    search(false, take,
           [&](const Packet<Real>& packet, int64_t start, Mask members, Boxes boxes) HWY_ATTR {
             auto counts = Load(Indices(), results_ + start);
             for (const int32_t box : boxes)
               counts =
                   Sub(counts, VecFromMask(Indices(), And(members, packet.in(block_.frames[box]))));
             Store(counts, Indices(), results_ + start);
           });
    std::copy_n(results_, count_, out);
  }

  void list_boxes(const int64_t* offsets, int64_t* out) {
    for (int64_t i = 0, end = count_; i < end; ++i) results_[i] = static_cast<Index>(offsets[i]);
    const auto take = [&](Index point, int32_t box) { out[results_[point]++] = box; };
    search(false, take,
           [&](const Packet<Real>& packet, int64_t start, Mask members, Boxes boxes) HWY_ATTR {
             Index* const next = results_ + start;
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

  /// A rough estimate of the mean run of points in one bucket from which packets beat rounds.
  static constexpr int64_t kMinRun = 3;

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

  /// For each grid, calls either take(point, a box that holds it) or for_each_bucket(visit).
  template <class Take, class Visit>
  HWY_INLINE void search(bool stops_at_first, const Take& take, const Visit& visit) {
    for (const BoxGrid<Real>& grid : block_.grids) {
      find_buckets(grid);
      if (!is_scattered()) {
        for_each_bucket(grid, visit);
        continue;
      }
      Rounds<Real>(grid, block_.frames, xyz_, buckets_, padded_).run(stops_at_first, take);
    }
  }

  bool is_scattered() const {
    Index changes = 0;
    for (int64_t i = 1, end = padded_; i < end; ++i) changes += buckets_[i] != buckets_[i - 1];
    return kMinRun * changes > count_;
  }

  /// For each packet and bucket with boxes, calls visit(packet, its first point, its points there,
  /// boxes).
  template <class Visit>
  HWY_INLINE void for_each_bucket(const BoxGrid<Real>& grid, const Visit& visit) {
    const D d;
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
      const Packet<Real> packet{Load(d, xyz_[0] + start), Load(d, xyz_[1] + start),
                                Load(d, xyz_[2] + start)};
      while (pending != 0) {
        const Index bucket = buckets[std::countr_zero(pending)];
        const Mask members = Eq(all, Set(Indices(), bucket));
        pending &= ~bits_of(Indices(), members);
        visit(packet, start, members, Boxes(boxes + starts[bucket], boxes + starts[bucket + 1]));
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
