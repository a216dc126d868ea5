// Finds the boxes that touch a given one, for the kinds of NMS in which any overlap counts.
//
// k-d splits sort the boxes into leaves of up to sixteen. An inner node holds the hulls of sixteen
// nodes in the same layout. The nodes form a heap: lane i of node n is called entry 16 n + i, and
// entry e of an inner node is the hull of node e + 1. So there are no pointers, and users keep what
// they know about boxes and nodes in plain arrays, by entry.

#if defined(FOVEAL_HULL_TREE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_HULL_TREE_INL_H
#undef FOVEAL_HULL_TREE_INL_H
#else
#define FOVEAL_HULL_TREE_INL_H
#endif

#include <limits>
#include <span>

#include "backends/cpu/boxes/lanes-inl.h"
#include "backends/cpu/nms/kd_split-inl.h"
#include "core/buffer.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Entries per node: a vector of float32 on AVX-512.
inline constexpr uint32_t kFanOut = 16;

template <class T>
using NodeTag = hn::CappedTag<T, kFanOut>;

/// The IoU of `box`, whose padded area is `area`, with each of `others`. `margin` is added to every
/// side, as in Paddle, but boxes that do not touch give 0.
template <class D>
HWY_INLINE hn::Vec<D> padded_iou(const BoxLanes<D>& box, hn::Vec<D> area, const BoxLanes<D>& others,
                                 hn::Vec<D> margin) {
  const auto width = Sub(Min(box.x2, others.x2), Max(box.x1, others.x1));
  const auto height = Sub(Min(box.y2, others.y2), Max(box.y1, others.y1));
  const auto common = Mul(Add(width, margin), Add(height, margin));
  const auto other_area =
      Mul(Add(Sub(others.x2, others.x1), margin), Add(Sub(others.y2, others.y1), margin));
  return IfThenElseZero(Ge(Min(width, height), Zero(D())), iou_of_areas(common, area, other_area));
}

template <class T>
class HullTree {
  using D = NodeTag<T>;
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

 public:
  /// Nodes in ascending order, which puts parents before their children, and the leaves last.
  struct Found {
    std::span<const uint32_t> nodes;
    std::span<const uint32_t> leaves;
  };

  /// Holds those of `boxes` whose positions are in `members`: at least one, and all finite.
  HWY_NOINLINE HullTree(Scratch& scratch, const BasicBox<T>* boxes,
                        std::span<const uint32_t> members) {
    const int64_t count = std::ssize(members);
    const int64_t pitch = round_up(count, 32) + 16;  // An odd line keeps planes in different sets.
    T* const buffers = scratch.take<T>(2 * TaggedBoxes<T>::kPlanes * pitch);
    const TaggedBoxes<T> unsorted{buffers, pitch};
    for (int64_t i = 0; i < count; ++i) {
      store_box(boxes[members[i]], unsorted.data + i, pitch);
      unsorted.tags()[i] = members[i];
    }
    // Any two neighbouring leaves hold more than one can.
    Leaves leaves{scratch.take<uint32_t>(2 * count + 2 * int64_t{kFanOut})};
    // Beyond twice the levels of a balanced tree, the mean has proved a poor pivot.
    split(unsorted, {unsorted.plane(TaggedBoxes<T>::kPlanes), pitch}, count,
          2 * static_cast<int>(std::bit_width(members.size())), leaves);
    leaves.pad();

    const uint32_t leaf_count = leaves.size / kFanOut;
    first_leaf_ = ceil_div(leaf_count - 1, kFanOut - 1);
    nodes_ = first_leaf_ + leaf_count;
    members_ = leaves.members;
    planes_ = scratch.take<T>(4 * int64_t{entries()});
    found_ = scratch.take<uint32_t>(nodes_ + kFanOut);
    for (uint32_t entry = 0; entry < entries(); entry += kLanes<D>) {
      BoxLanes<D>::broadcast(kNothing).store_planar(corners_of(entry), kFanOut);
    }
    for_each_box([&](uint32_t entry, uint32_t member) { set(entry, boxes[member]); });
    for (uint32_t node = nodes_ - 1; node > 0; --node) set(node - 1, hull_of(node));
  }

  uint32_t nodes() const { return nodes_; }
  uint32_t entries() const { return nodes_ * kFanOut; }
  /// The box of a leaf's entry, by its position.
  uint32_t member(uint32_t entry) const { return members_[entry - first_leaf_ * kFanOut]; }

  /// Calls visit(entry, member) for each box.
  template <class Visit>
  HWY_INLINE void for_each_box(const Visit& visit) const {
    for (uint32_t entry = first_leaf_ * kFanOut, end = entries(); entry < end; ++entry) {
      if (member(entry) != kNoMember) visit(entry, member(entry));
    }
  }

  /// An entry without a box has infinite corners, and is inverted.
  HWY_INLINE BoxLanes<D> load(uint32_t node, uint32_t lane) const {
    return BoxLanes<D>::load_planar(planes_of(node) + lane, kFanOut);
  }

  /// Hides a node other than the root from later searches.
  void remove(uint32_t node) { set(node - 1, kNothing); }

  /// The root, and the nodes whose hulls touch `box` and share at least `min_area` with it. Valid
  /// until the next search.
  HWY_INLINE Found search(const BoxLanes<D>& box, hn::Vec<D> min_area) {
    const D d;
    const hn::CappedTag<uint32_t, 8> du;
    constexpr uint32_t kStep = kLanes<decltype(du)>;
    uint32_t* const first = found_;
    uint32_t* next = first;
    uint32_t* end = first + 1;
    for (*first = 0; next < end && *next < first_leaf_; ++next) {
      const uint32_t node = *next;
      uint64_t touching = 0;
      for (uint32_t lane = 0; lane < kFanOut; lane += kLanes<D>) {
        const BoxLanes<D> hulls = load(node, lane);
        const auto width = Sub(Min(hulls.x2, box.x2), Max(hulls.x1, box.x1));
        const auto height = Sub(Min(hulls.y2, box.y2), Max(hulls.y1, box.y1));
        const auto is_hit = And(Ge(Min(width, height), Zero(d)), Ge(Mul(width, height), min_area));
        touching |= bits_of(d, is_hit) << lane;
      }
      for (uint32_t lane = 0; lane < kFanOut; lane += kStep) {
        const uint64_t bits = touching >> lane & low_bits(kStep);
        const auto lanes = LoadU(du, kPartitions<uint32_t, kStep>.data() + bits * kStep);
        StoreU(Add(lanes, Set(du, node * kFanOut + lane + 1)), du, end);
        end += std::popcount(bits);
      }
    }
    return {{first, end}, {next, end}};
  }

 private:
  static constexpr uint32_t kNoMember = ~0U;
  static constexpr BasicBox<T> kNothing{kInfinity, kInfinity, -kInfinity, -kInfinity};

  /// The members of each leaf's entries.
  struct Leaves {
    void pad() {
      while (size % kFanOut != 0) members[size++] = kNoMember;
    }

    uint32_t* members;
    uint32_t size = 0;
  };

  static void store_box(const BasicBox<T>& box, T* planes, int64_t pitch) {
    for (const T corner : {box.x1, box.y1, box.x2, box.y2})
      *std::exchange(planes, planes + pitch) = corner;
  }

  /// Each split copies its boxes to the other buffer.
  HWY_NOINLINE static void split(TaggedBoxes<T> boxes, TaggedBoxes<T> spare, int64_t count,
                                 int mean_levels, Leaves& leaves) {
    if (count <= kFanOut) {
      if (leaves.size % kFanOut + count > kFanOut) leaves.pad();
      for (int64_t i = 0; i < count; ++i) leaves.members[leaves.size + i] = boxes.tags()[i];
      leaves.size += count;
      return;
    }
    const int64_t part =
        kd_split(boxes, spare, count, mean_levels > 0 ? Pivot::Mean : Pivot::Bisection);
    split(spare, boxes, part, mean_levels - 1, leaves);
    split(spare.from(part), boxes.from(part), count - part, mean_levels - 1, leaves);
  }

  T* planes_of(uint32_t node) const { return planes_ + int64_t{4} * kFanOut * node; }

  T* corners_of(uint32_t entry) const { return planes_of(entry / kFanOut) + entry % kFanOut; }
  void set(uint32_t entry, const BasicBox<T>& box) { store_box(box, corners_of(entry), kFanOut); }

  HWY_INLINE BasicBox<T> hull_of(uint32_t node) const {
    const D d;
    BoxLanes<D> hull = load(node, 0);
    for (uint32_t lane = kLanes<D>; lane < kFanOut; lane += kLanes<D>) {
      const BoxLanes<D> more = load(node, lane);
      hull = {Min(hull.x1, more.x1), Min(hull.y1, more.y1), Max(hull.x2, more.x2),
              Max(hull.y2, more.y2)};
    }
    return {GetLane(MinOfLanes(d, hull.x1)), GetLane(MinOfLanes(d, hull.y1)),
            GetLane(MaxOfLanes(d, hull.x2)), GetLane(MaxOfLanes(d, hull.y2))};
  }

  uint32_t first_leaf_;
  uint32_t nodes_;
  const uint32_t* members_;
  T* planes_;
  uint32_t* found_;
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
