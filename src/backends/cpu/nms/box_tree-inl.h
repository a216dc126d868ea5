// A k-d tree over upright boxes, collapsed to sixteen children per node, which one step tests.

#if defined(FOVEAL_BOX_TREE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_BOX_TREE_INL_H
#undef FOVEAL_BOX_TREE_INL_H
#else
#define FOVEAL_BOX_TREE_INL_H
#endif

#include <limits>
#include <optional>

#include "backends/cpu/nms/kd_split-inl.h"
#include "backends/cpu/nms/overlap-inl.h"
#include "core/buffer.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Bounds on sixteen groups of boxes, and from them the best case for a box's overlap with each.
///
/// Along one axis, a group's boxes overlap a given box by at most its overlap with their hull, and
/// by at most their longest side. They extend beyond it by at least as much as their common part
/// does, and are at least as long as their shortest side. This best case is exact for a group of
/// one box, so it prunes at any threshold: by position, by size and by aspect ratio.
template <class T>
class alignas(kCacheLine) GroupBounds {
  using D = BlockTag<T>;
  using V = hn::Vec<D>;
  using Limits = std::numeric_limits<T>;
  /// Each is for x, and is followed by its counterpart for y.
  enum Field { kStart = 0, kEnd = 2, kSide = 4, kFields = 6 };

 public:
  /// A bit for each group of which `box` may suppress a member.
  template <class Test>
  HWY_INLINE uint64_t reachable(const Test& test, const BasicBox<T>& box) const {
    const D d;
    uint64_t bits = 0;
    for (int i = 0; i < kBlockSize; i += kLanes<D>) {
      const AxisCase x = best_case(0, i, Set(d, box.x1), Set(d, box.x2));
      const AxisCase y = best_case(1, i, Set(d, box.y1), Set(d, box.y2));
      const V min_area = Mul(Load(d, min_[kSide] + i), Load(d, min_[kSide + 1] + i));
      const BestCase<D> best{Mul(x.overlap, y.overlap), Mul(x.side, y.side), min_area};
      const auto intersects = Gt(Min(x.overlap, y.overlap), Zero(d));
      bits |= bits_of(d, And(intersects, test.may_exceed(box, best))) << i;
    }
    return bits;
  }

  /// Fits a group to those planar boxes that have a bit in `members`.
  HWY_INLINE void fit(int group, const T* planes, int64_t pitch, uint64_t members) {
    const D d;
    for (int axis = 0; axis < 2; ++axis) {
      const auto start = [&](int i) HWY_ATTR { return LoadU(d, planes + axis * pitch + i); };
      const auto end = [&](int i) HWY_ATTR { return LoadU(d, planes + (axis + 2) * pitch + i); };
      const auto side = [&](int i) HWY_ATTR { return Sub(end(i), start(i)); };
      fit_field(kStart + axis, group, members, start, start);
      fit_field(kEnd + axis, group, members, end, end);
      fit_field(kSide + axis, group, members, side, side);
    }
  }

  /// Fits a group to those groups of `inner` that have a bit in `members`.
  HWY_INLINE void fit(int group, const GroupBounds& inner, uint64_t members) {
    const D d;
    for (int field = 0; field < kFields; ++field) {
      fit_field(
          field, group, members, [&](int i) HWY_ATTR { return Load(d, inner.min_[field] + i); },
          [&](int i) HWY_ATTR { return Load(d, inner.max_[field] + i); });
    }
  }

 private:
  struct AxisCase {
    V overlap;
    V side;
  };

  HWY_INLINE AxisCase best_case(int axis, int i, V start, V end) const {
    const D d;
    const auto min = [&](Field field) HWY_ATTR { return Load(d, min_[field + axis] + i); };
    const auto max = [&](Field field) HWY_ATTR { return Load(d, max_[field + axis] + i); };
    const V overlap = Min(Sub(Min(end, max(kEnd)), Max(start, min(kStart))), max(kSide));
    const V outside = Add(Max(Sub(start, max(kStart)), Zero(d)), Max(Sub(min(kEnd), end), Zero(d)));
    return {overlap, Max(Add(overlap, outside), min(kSide))};
  }

  template <class Lows, class Highs>
  HWY_INLINE void fit_field(int field, int group, uint64_t members, const Lows& lows,
                            const Highs& highs) {
    const D d;
    const hn::RebindToUnsigned<D> du;
    using Bits = hn::TFromD<decltype(du)>;
    alignas(kCacheLine) static constexpr Bits kBits[kBlockSize] = {
        0x1,   0x2,   0x4,   0x8,   0x10,   0x20,   0x40,   0x80,
        0x100, 0x200, 0x400, 0x800, 0x1000, 0x2000, 0x4000, 0x8000};
    V low = Set(d, Limits::infinity());
    V high = Set(d, -Limits::infinity());
    for (int i = 0; i < static_cast<int>(std::bit_width(members)); i += kLanes<D>) {
      const auto bits = Set(du, static_cast<Bits>(members >> i));
      const auto is_member = RebindMask(d, TestBit(bits, Load(du, kBits)));
      low = IfThenElse(is_member, Min(low, lows(i)), low);
      high = IfThenElse(is_member, Max(high, highs(i)), high);
    }
    min_[field][group] = GetLane(MinOfLanes(d, low));
    max_[field][group] = GetLane(MaxOfLanes(d, high));
  }

  T min_[kFields][kBlockSize];
  T max_[kFields][kBlockSize];
};

/// Tracks which shapes are suppressed. Its memory is linear in their number, whatever their sizes.
template <SimdOverlapTest Test>
class BoxTree {
  using T = FloatOf<Test>;
  using Shape = ShapeOf<Test>;

 public:
  /// It holds none of `shapes` until it is built.
  BoxTree(const Context& context, std::span<const Shape> shapes, const Test& test)
      : context_(context),
        scratch_(context),
        shapes_(shapes),
        test_(test),
        // The odd cache line keeps planes in different sets.
        pitch_(round_up(std::ssize(shapes) + kBlockSize, 32) + 16),
        buffers_(scratch_.take<T>(2 * TaggedBoxes<T>::kPlanes * pitch_)),
        slots_(scratch_.take<uint32_t>(std::ssize(shapes))),
        suppressed_(scratch_.take_span<uint64_t>((kFirstSlot + std::ssize(shapes)) / 64 + 2)) {
    std::fill_n(slots_, shapes.size(), kNeverSuppressed);
  }

  /// Builds it from the shapes from position `first` on that are not suppressed.
  HWY_NOINLINE void build(uint32_t first) {
    const uint32_t size = load_boxes(first);
    std::fill(suppressed_.begin(), suppressed_.end(), 0);
    suppressed_[0] = 1U << kAlreadySuppressed;
    const int levels = static_cast<int>(std::bit_width(size));
    // Beyond twice the levels of a balanced tree, the mean has proved a poor pivot.
    mean_levels_ = 2 * levels;
    const int max_depth = mean_levels_ + 4 * 8 * int{sizeof(T)} + levels;
    nodes_.emplace(context_);
    spare_nodes_ = {};
    auto* children = nodes_->take<Child>(int64_t{kBlockSize} * (max_depth + 2));
    root_ = make_node(children, build(0, size, 0, children));
    visits_left_ = visits_per_box_ * (std::ssize(shapes_) - first);
    visits_per_box_ += visits_per_box_ / 2;  // Back off, in case rebuilding does not help.
  }

  /// The splits were chosen for all boxes, and may suit the remaining ones badly. This tells when
  /// the searches have cost more than a rebuild would.
  bool should_rebuild() const { return visits_left_ < 0; }

  /// The first position from this one on whose box is not suppressed, or else the end.
  HWY_NOINLINE uint32_t next_survivor(uint32_t position) const {
    while (position < shapes_.size() && is_suppressed(position)) ++position;
    return position;
  }

  /// Boxes with nearby slots lie near each other, in space and in memory.
  uint32_t slot_of(uint32_t position) const { return slots_[position]; }

  /// Suppresses every shape whose overlap with `shape` exceeds the threshold.
  HWY_INLINE void suppress_around(const Shape& shape) {
    if (can_overlap(shape)) search(root_, shape);
  }

 private:
  /// Boxes per leaf, at most. A split costs more than the vector steps it saves: 16, 32 and 48
  /// measured slower.
  static constexpr int kLeafSize = 64;
  /// Visits of nodes and leaves per box before a rebuild. They take some five times as long as one.
  static constexpr int64_t kVisitsPerBuild = 2;
  /// Bounds that have lost boxes are refitted after this many searches that found nothing in them.
  /// On usual scenes, refitting sooner costs more than it saves.
  static constexpr uint8_t kMissesPerRefit = 16;

  /// A box's slot is its bit in suppressed_. Boxes outside the tree share the first two.
  static constexpr uint32_t kNeverSuppressed = 0;
  static constexpr uint32_t kAlreadySuppressed = 1;
  static constexpr uint32_t kFirstSlot = 2;

  struct Node;

  struct Child {
    Node* node;  ///< Null for a leaf.
    T* planes;   ///< A leaf's boxes, and their positions as tags.
    uint32_t first_slot;
    int size;
    uint64_t live;  ///< A bit for each child or box that is not suppressed.
  };

  struct Node {
    GroupBounds<T> bounds;
    std::array<Child, kBlockSize> children;
    std::array<uint8_t, kBlockSize> misses_to_refit;
    uint32_t leaves;  ///< A bit for each child that is a leaf.
  };

  bool is_suppressed(uint32_t position) const {
    const uint32_t slot = slots_[position];
    return (suppressed_[slot / 64] >> slot % 64 & 1) != 0;
  }

  /// Each split copies its boxes to the other buffer.
  TaggedBoxes<T> buffer(int depth) const {
    return {buffers_ + depth % 2 * TaggedBoxes<T>::kPlanes * pitch_, pitch_};
  }

  /// Puts the boxes that belong in the tree into the first buffer, and returns their number.
  uint32_t load_boxes(uint32_t first) {
    using D = SplitTag<T>;
    const D d;
    const hn::RebindToUnsigned<D> du;
    const TaggedBoxes<T> all = buffer(0);
    const bool is_first_build = !nodes_;
    uint32_t size = 0;
    for (uint32_t position = first; position < shapes_.size(); position += kLanes<D>) {
      const int64_t count = std::min(kLanes<D>, std::ssize(shapes_) - position);
      std::array<BasicBox<T>, kLanes<D>> padded;
      const T* from = reinterpret_cast<const T*>(&shapes_[position]);
      if (count < kLanes<D>) {
        padded = {};
        std::copy_n(&shapes_[position], count, padded.begin());
        from = &padded[0].x1;
      }
      const auto box = BoxLanes<D>::load_interleaved(from, BoxFormat::Xyxy);
      uint64_t members = bits_of(d, can_overlap(box));
      for (int i = 0; !is_first_build && i < count; ++i) {
        if (!is_suppressed(position + i)) continue;
        slots_[position + i] = kAlreadySuppressed;
        members &= ~(uint64_t{1} << i);
      }
      const auto tags = BitCast(d, Add(Iota(du, 0), Set(du, position)));
      const auto order = partition_order(d, members);
      int plane = 0;
      for (const auto& values : {box.x1, box.y1, box.x2, box.y2, tags})
        StoreU(TableLookupLanes(values, order), d, all.plane(plane++) + size);
      size += std::popcount(members);
    }
    // The last leaf's loads run past its end.
    for (int plane = 0; plane < 2 * TaggedBoxes<T>::kPlanes; ++plane)
      std::fill_n(all.plane(plane) + size, kBlockSize, 0);
    return size;
  }

  /// Writes at most kBlockSize subtrees that hold these boxes, and returns their number. What
  /// follows them in `children` is its stack.
  HWY_NOINLINE int build(uint32_t first, uint32_t count, int depth, Child* children) {
    const TaggedBoxes<T> boxes = buffer(depth).from(first);
    if (count <= kLeafSize) {
      for (uint32_t i = 0; i < count; ++i) slots_[boxes.tags()[i]] = kFirstSlot + first + i;
      children[0] = {nullptr, boxes.data, kFirstSlot + first, static_cast<int>(count),
                     low_bits(count)};
      return 1;
    }
    const auto part = static_cast<uint32_t>(kd_split<Test::kSplitUnit>(
        boxes, buffer(depth + 1).from(first), count,
        depth < mean_levels_ ? Pivot::Mean : Pivot::Bisection, test_.min_iou()));
    const int left = build(first, part, depth + 1, children);
    const int right = build(first + part, count - part, depth + 1, children + left);
    if (left + right <= kBlockSize) return left + right;
    children[0] = left > 1 ? make_node(children, left) : children[0];
    children[1] = right > 1 ? make_node(children + left, right) : children[left];
    return 2;
  }

  HWY_NOINLINE Child make_node(const Child* children, int count) {
    // A tree takes about one node per 200 boxes.
    if (spare_nodes_.empty()) spare_nodes_ = nodes_->take_span<Node>(pitch_ / 512 + 1);
    Node& node = spare_nodes_.front();
    spare_nodes_ = spare_nodes_.subspan(1);
    node.bounds = {};
    node.misses_to_refit = {};
    node.leaves = 0;
    for (int i = 0; i < count; ++i) {
      node.children[i] = children[i];
      node.leaves |= (children[i].node == nullptr ? 1U : 0U) << i;
      fit(node, i);
    }
    return {&node, nullptr, 0, 0, low_bits(count)};
  }

  HWY_NOINLINE void fit(Node& node, int i) const {
    const Child& child = node.children[i];
    if (child.node != nullptr) return node.bounds.fit(i, child.node->bounds, child.live);
    node.bounds.fit(i, child.planes, pitch_, child.live);
  }

  /// Returns whether the node's bounds could now be tighter. Few branches here depend on a test's
  /// result, so that the CPU can overlap the tests of several leaves.
  HWY_NOINLINE bool search(Child& parent, const Shape& shape) {
    const Shape box = shape;  // A copy, which the stores below cannot alias.
    Node& node = *parent.node;
    const uint64_t near = node.bounds.reachable(test_, box) & parent.live;
    visits_left_ -= std::popcount(near);
    bool has_shrunk = false;
    const auto visit_each = [&](uint64_t children, const auto& visit) HWY_ATTR {
      for (; children != 0; children &= children - 1) {
        const int i = std::countr_zero(children);
        const bool is_hit = visit(node.children[i]);
        parent.live &= ~((node.children[i].live == 0 ? 1U : 0U) << i);
        uint8_t& misses = node.misses_to_refit[i];
        misses = static_cast<uint8_t>((misses - 1) * !is_hit + kMissesPerRefit * is_hit);
        has_shrunk |= is_hit | (misses == 0);
        if (misses == 0) fit(node, i);
      }
    };
    visit_each(near & node.leaves, [&](Child& leaf) HWY_ATTR {
      const uint64_t hits =
          suppressed_among(test_, box, leaf.planes, pitch_, leaf.size) & leaf.live;
      leaf.live &= ~hits;
      const uint32_t shift = leaf.first_slot % 64;
      suppressed_[leaf.first_slot / 64] |= hits << shift;
      suppressed_[leaf.first_slot / 64 + 1] |= hits >> 1 >> (63 - shift);
      return hits != 0;
    });
    visit_each(near & ~node.leaves, [&](Child& child) HWY_ATTR { return search(child, shape); });
    return has_shrunk;
  }

  const Context& context_;
  Scratch scratch_;
  std::span<const Shape> shapes_;
  Test test_;
  int64_t pitch_;
  T* buffers_;
  uint32_t* slots_;  // By position in the ranking.
  std::span<uint64_t> suppressed_;

  std::optional<Scratch> nodes_;
  std::span<Node> spare_nodes_;
  Child root_{};
  int mean_levels_ = 0;
  int64_t visits_per_box_ = kVisitsPerBuild;
  int64_t visits_left_ = 0;
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
