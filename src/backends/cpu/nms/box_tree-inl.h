// A k-d tree of boxes, collapsed to sixteen children a node so that one step tests them all.

#if defined(FOVEAL_BOX_TREE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_BOX_TREE_INL_H
#undef FOVEAL_BOX_TREE_INL_H
#else
#define FOVEAL_BOX_TREE_INL_H
#endif

#include <optional>

#include "backends/cpu/nms/box_bounds-inl.h"
#include "backends/cpu/nms/kd_split-inl.h"
#include "core/buffer.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Whether a box's IoU can be above zero.
template <class T>
HWY_INLINE bool can_overlap(const BasicBox<T>& box) {
  return box.x2 > box.x1 && box_area(box) > 0 && std::isfinite(box_area(box));
}

/// Boxes that can be suppressed by overlap. Its memory is linear, whatever their sizes.
template <class T>
class BoxTree {
 public:
  /// It holds none of `boxes` until it is built.
  BoxTree(const Context& context, std::span<const BasicBox<T>> boxes, T threshold)
      : context_(context),
        scratch_(context),
        boxes_(boxes),
        threshold_(threshold),
        k_(GroupBounds<T>::factor_for(threshold)),
        // The odd cache line keeps planes in different sets.
        pitch_(round_up(std::ssize(boxes) + kBlockSize, 32) + 16),
        buffers_(scratch_.take<T>(2 * TaggedBoxes<T>::kPlanes * pitch_)),
        slots_(scratch_.take<uint32_t>(std::ssize(boxes))),
        suppressed_(scratch_.take_span<uint64_t>((kFirstSlot + std::ssize(boxes)) / 64 + 2)) {
    std::fill_n(slots_, boxes.size(), kNeverSuppressed);
  }

  /// Makes it a tree of the boxes from position `first` on that are not suppressed.
  void build(uint32_t first) {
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
    visits_left_ = visits_per_box_ * (std::ssize(boxes_) - first);
    visits_per_box_ += visits_per_box_ / 2;  // If searches stay long, the shape is not to blame.
  }

  /// A tree is shaped for all its boxes, and may suit those that survive badly. This tells when its
  /// searches have cost more than building it again from what is left.
  bool is_worn_out() const { return visits_left_ < 0; }

  /// The first position from this one on whose box is not suppressed, or else the end.
  HWY_NOINLINE uint32_t next_survivor(uint32_t position) const {
    while (position < boxes_.size() && is_suppressed(position)) ++position;
    return position;
  }

  /// Boxes with nearby slots lie near each other, in space and in memory.
  uint32_t slot_of(uint32_t position) const { return slots_[position]; }

  /// Suppresses every box whose IoU with `box` is above the threshold.
  HWY_INLINE void suppress_around(const BasicBox<T>& box) {
    if (can_overlap(box)) search(root_, box);
  }

 private:
  /// A split costs more than the vectors that it saves a leaf. 16, 32 and 48 measured slower.
  static constexpr int kLeafSize = 64;
  /// Visits of nodes and leaves, for each box, that take some five times as long as building does.
  static constexpr int64_t kVisitsPerBuild = 2;
  /// Bounds that boxes have left are refitted once they have let this many searches through in
  /// vain. Sooner costs a usual scene more than it saves.
  static constexpr uint8_t kMissesPerRefit = 16;

  /// A box's slot is its bit in suppressed_. Boxes outside the tree share the first two.
  static constexpr uint32_t kNeverSuppressed = 0;
  static constexpr uint32_t kAlreadySuppressed = 1;
  static constexpr uint32_t kFirstSlot = 2;

  struct Node;

  struct Child {
    Node* node;      ///< Null for a leaf.
    const T* block;  ///< A leaf's boxes.
    uint32_t first_slot;
    int size;
    uint64_t live;  ///< A bit for each child or box that is still there.
  };

  struct Node {
    GroupBounds<T> bounds;
    std::array<Child, kBlockSize> children;
    std::array<uint8_t, kBlockSize> misses_to_refit;
    uint32_t leaves;  ///< A bit for each child that is one.
  };

  static uint64_t first_bits(int64_t count) {
    return count == 0 ? 0 : ~uint64_t{0} >> (64 - count);
  }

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
    for (uint32_t position = first; position < boxes_.size(); position += kLanes<D>) {
      const int64_t count = std::min(kLanes<D>, std::ssize(boxes_) - position);
      const BasicBox<T>* from = &boxes_[position];
      std::array<BasicBox<T>, kLanes<D>> padded;
      if (count < kLanes<D>) {
        std::fill(std::copy_n(from, count, padded.begin()), padded.end(), BasicBox<T>{});
        from = padded.data();
      }
      hn::Vec<D> x1, y1, x2, y2;
      LoadInterleaved4(d, &from->x1, x1, y1, x2, y2);
      const auto area = Mul(Sub(x2, x1), Sub(y2, y1));
      uint64_t members = bits_of(d, And(And(Gt(x2, x1), Gt(area, Zero(d))), IsFinite(area)));
      for (int i = 0; !is_first_build && i < count; ++i) {
        if (!is_suppressed(position + i)) continue;
        slots_[position + i] = kAlreadySuppressed;
        members &= ~(uint64_t{1} << i);
      }
      const auto tags = BitCast(d, Add(Iota(du, 0), Set(du, position)));
      const auto order = partition_order(d, members);
      int plane = 0;
      for (const auto& values : {x1, y1, x2, y2, tags})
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
  int build(uint32_t first, uint32_t count, int depth, Child* children) {
    const TaggedBoxes<T> boxes = buffer(depth).from(first);
    if (count <= kLeafSize) {
      for (uint32_t i = 0; i < count; ++i) slots_[boxes.tags()[i]] = kFirstSlot + first + i;
      children[0] = {nullptr, boxes.data, kFirstSlot + first, static_cast<int>(count),
                     first_bits(count)};
      return 1;
    }
    const auto part =
        static_cast<uint32_t>(kd_split(boxes, buffer(depth + 1).from(first), count,
                                       depth < mean_levels_ ? Pivot::Mean : Pivot::Bisection));
    const int left = build(first, part, depth + 1, children);
    const int right = build(first + part, count - part, depth + 1, children + left);
    if (left + right <= kBlockSize) return left + right;
    children[0] = left > 1 ? make_node(children, left) : children[0];
    children[1] = right > 1 ? make_node(children + left, right) : children[left];
    return 2;
  }

  Child make_node(const Child* children, int count) {
    // A tree takes about one node for 200 boxes.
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
    return {&node, nullptr, 0, 0, first_bits(count)};
  }

  HWY_NOINLINE void fit(Node& node, int i) const {
    const Child& child = node.children[i];
    if (child.node != nullptr) return node.bounds.fit(i, child.node->bounds, child.live);
    node.bounds.fit(i, child.block, pitch_, child.live);
  }

  /// Returns whether the node's bounds could now be tighter. Few branches here depend on a test's
  /// result, so that the tests of several leaves overlap.
  HWY_NOINLINE bool search(Child& parent, const BasicBox<T>& query) {
    const BasicBox<T> box = query;
    Node& node = *parent.node;
    const uint64_t near = node.bounds.reachable(box, k_) & parent.live;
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
      const uint64_t hits = overlapping(leaf.block, pitch_, leaf.size, box, threshold_) & leaf.live;
      leaf.live &= ~hits;
      const uint32_t shift = leaf.first_slot % 64;
      suppressed_[leaf.first_slot / 64] |= hits << shift;
      suppressed_[leaf.first_slot / 64 + 1] |= hits >> 1 >> (63 - shift);
      return hits != 0;
    });
    visit_each(near & ~node.leaves, [&](Child& child) HWY_ATTR { return search(child, query); });
    return has_shrunk;
  }

  const Context& context_;
  Scratch scratch_;
  std::span<const BasicBox<T>> boxes_;
  T threshold_;
  T k_;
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
