// NMS of rotated boxes. All go into a k-d tree of oriented groups, collapsed to sixteen children
// per node, and each survivor suppresses the ones it overlaps. Bounds rule out most groups and most
// boxes of a leaf. The rest are gathered into batches for the exact test.

#include "backends/cpu/boxes/rotated_batch.h"
#include "backends/cpu/nms/select.h"
#include "backends/kernels.h"

#define HWY_TARGET_INCLUDE "backends/cpu/nms/rotated_nms.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/nms/rotated_probe-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Tracks which boxes are suppressed. Its memory is linear in their number.
template <class T>
class RotatedTree {
  using Shape = BasicRotatedBox<T>;

 public:
  RotatedTree(const Context& context, const backend::RotatedNms& call,
              std::span<const Shape> shapes)
      : context_(context),
        scratch_(context),
        shapes_(shapes),
        test_(call),
        is_flat_(call.is_flat),
        // The odd cache line keeps planes in different sets.
        pitch_(round_up(std::ssize(shapes) + kBlockSize, 32) + 16),
        buffers_(scratch_.take<T>(2 * kCoordinates * pitch_)),
        places_(scratch_.take<Place>(std::ssize(shapes))) {}

  /// Builds it from the boxes from position `first` on that are not suppressed.
  HWY_NOINLINE void build(uint32_t first) {
    const RotatedPlanes<T> all = buffer(0);
    uint32_t size = 0;
    for (uint32_t position = first; position < shapes_.size(); ++position) {
      const bool is_left = !nodes_ || !is_suppressed(position);
      places_[position] = {&outside_, is_left ? 1 : 0};
      if (is_left && shapes_[position].area > 0) all.set(size++, shapes_[position], position);
    }
    visits_left_ = visits_per_box_ * (std::ssize(shapes_) - first);
    visits_per_box_ *= 2;  // Back off, in case rebuilding does not help.
    nodes_.emplace(context_);
    spare_nodes_ = {};
    if (size == 0) return;
    // The last leaf's loads run past its end.
    for (int plane = 0; plane < 2 * kCoordinates; ++plane)
      std::fill_n(all.plane(plane) + size, kBlockSize, 0);
    const int levels = static_cast<int>(std::bit_width(size));
    // Beyond twice the levels of a balanced tree, the mean has proved a poor pivot. Bisection then
    // gets as many levels as four coordinates have bits, and what is left is halved as it lies.
    mean_levels_ = 2 * levels;
    split_levels_ = mean_levels_ + 4 * 8 * int{sizeof(T)};
    auto* subtrees = nodes_->take<Subtree>(
        std::min<int64_t>(size, int64_t{kBlockSize} * (split_levels_ + levels + 2)));
    RotatedGroup<T> group;
    root_ = make_node(subtrees, build(0, size, 0, 0, group, subtrees));
  }

  /// The splits were chosen for all boxes, and may suit the remaining ones badly. This tells when
  /// the searches have cost much more than a build.
  bool should_build() const { return visits_left_ < 0; }

  bool is_suppressed(uint32_t position) const {
    return (*places_[position].live >> places_[position].bit & 1) == 0;
  }

  /// Removes a box, and every box whose overlap with it exceeds the threshold.
  HWY_NOINLINE void suppress_around(uint32_t position) {
    const Shape& shape = shapes_[position];
    if (shape.area == 0) return;
    *places_[position].live &= ~(uint64_t{1} << places_[position].bit);
    kept_ = &shape;
    search(root_, RotatedProbe<T>(shape, test_, is_flat_));
    if (waiting_ > 0) test_batch();
  }

 private:
  /// Boxes per leaf, at most.
  static constexpr int kLeafSize = 64;
  /// Visits of nodes and leaves per box before a rebuild. Usual scenes take fewer.
  static constexpr int64_t kVisitsPerBuild = 8;
  /// A hull that could shrink does so after this many visits, which cost some ten times as much.
  static constexpr int kVisitsPerShrink = 32;

  struct Node;

  struct Child {
    Node* node;  ///< Null for a leaf.
    T* planes;   ///< A leaf's boxes, and their positions as tags.
    int size;
    uint64_t live;        ///< A bit for each box that is left, or each child that may have one.
    uint64_t fitted = 0;  ///< `live`, if its hull cannot shrink.
    int stale_visits = 0;
  };

  struct Node {
    RotatedBounds<T> bounds;
    std::array<Child, kBlockSize> children;
  };

  /// A child that waits for its node.
  struct Subtree {
    Child child;
    RotatedGroup<T> group;
  };

  /// A box's bit in its leaf.
  struct Place {
    uint64_t* live;
    int bit;
  };

  /// Each split copies its boxes to the other buffer.
  RotatedPlanes<T> buffer(int which) const {
    return {buffers_ + which * kCoordinates * pitch_, pitch_, is_flat_};
  }

  /// Fits `group` to these boxes of a buffer, writes at most kBlockSize subtrees that hold them,
  /// and returns their number. What follows them in `subtrees` is its stack.
  HWY_NOINLINE int build(uint32_t first, uint32_t count, int depth, int source,
                         RotatedGroup<T>& group, Subtree* subtrees) {
    const RotatedPlanes<T> boxes = buffer(source).from(first);
    group.fit(boxes, count);
    if (count <= kLeafSize) {
      subtrees[0] = {{nullptr, boxes.data, static_cast<int>(count), low_bits(count)}, group};
      return 1;
    }
    uint32_t part = count / 2;
    if (depth < split_levels_) {
      source = 1 - source;
      part =
          static_cast<uint32_t>(group.split(boxes, buffer(source).from(first), count, test_,
                                            depth < mean_levels_ ? Pivot::Mean : Pivot::Bisection));
    }
    std::array<RotatedGroup<T>, 2> parts;
    const int left = build(first, part, depth + 1, source, parts[0], subtrees);
    const int right =
        build(first + part, count - part, depth + 1, source, parts[1], subtrees + left);
    if (left + right <= kBlockSize) return left + right;
    if (left > 1) subtrees[0] = {make_node(subtrees, left), parts[0]};
    subtrees[1] = right > 1 ? Subtree{make_node(subtrees + left, right), parts[1]} : subtrees[left];
    return 2;
  }

  HWY_NOINLINE Child make_node(const Subtree* subtrees, int count) {
    // A tree takes about one node per 400 boxes.
    if (spare_nodes_.empty()) spare_nodes_ = nodes_->take_span<Node>(pitch_ / 512 + 1);
    Node& node = spare_nodes_.front();
    spare_nodes_ = spare_nodes_.subspan(1);
    node.bounds = {};
    for (int i = 0; i < count; ++i) {
      Child& child = node.children[i] = subtrees[i].child;
      node.bounds.set(i, subtrees[i].group);
      for (int bit = 0; child.node == nullptr && bit < child.size; ++bit)
        places_[boxes_of(child).tags()[bit]] = {&child.live, bit};
    }
    return {&node, nullptr, count, low_bits(count)};
  }

  RotatedPlanes<T> boxes_of(const Child& leaf) const { return {leaf.planes, pitch_, is_flat_}; }

  HWY_NOINLINE void search(Child& parent, const RotatedProbe<T>& probe) {
    Node& node = *parent.node;
    for (uint64_t near = probe.reachable(node.bounds, parent.size) & parent.live; near != 0;
         near &= near - 1) {
      const int i = std::countr_zero(near);
      Child& child = node.children[i];
      --visits_left_;
      if (child.live == 0) {
        parent.live &= ~(uint64_t{1} << i);
        continue;
      }
      child.stale_visits += child.fitted != child.live ? 1 : 0;
      if (child.stale_visits == kVisitsPerShrink) shrink_hull(parent, i);
      child.node != nullptr ? search(child, probe) : search_leaf(child, probe);
    }
  }

  /// Without this, boxes that pass the ends of long ones would keep finding those that are gone.
  HWY_NOINLINE void shrink_hull(Child& parent, int i) {
    Child& child = parent.node->children[i];
    parent.node->bounds.shrink_hull(i, child.live, [&](int k) HWY_ATTR -> Rectangle<T> {
      if (child.node != nullptr) return child.node->bounds.hull(k);
      const Shape& box = shapes_[boxes_of(child).tags()[k]];
      return {box.x, box.y, box.cosine, box.sine, {}, {box.length, box.breadth}};
    });
    child.fitted = child.live;
    child.stale_visits = 0;
    parent.fitted = 0;
  }

  HWY_INLINE void search_leaf(Child& leaf, const RotatedProbe<T>& probe) {
    const RotatedPlanes<T> boxes = boxes_of(leaf);
    for (uint64_t near = probe.reachable(boxes, leaf.size) & leaf.live; near != 0;
         near &= near - 1) {
      const int bit = std::countr_zero(near);
      batch_.set(waiting_, shapes_[boxes.tags()[bit]]);
      batch_places_[waiting_++] = {&leaf.live, bit};
      if (waiting_ == kBatchSize) test_batch();
    }
  }

  HWY_NOINLINE void test_batch() {
    BoxBatch<T> kept;
    kept.fill(*kept_);
    std::array<T, kBatchSize> overlaps;
    overlap_batch_(kept, {&batch_, 1}, test_.overlap, is_flat_, overlaps.data());
    for (int i = 0; i < waiting_; ++i)
      *batch_places_[i].live &= ~(uint64_t{overlaps[i] > test_.threshold} << batch_places_[i].bit);
    waiting_ = 0;
  }

  const Context& context_;
  Scratch scratch_;
  BoxBatch<T> batch_{};  // Boxes that wait for the exact test against kept_.
  std::array<Place, kBatchSize> batch_places_{};
  int waiting_ = 0;
  const Shape* kept_ = nullptr;
  OverlapBatch<T> overlap_batch_ = overlap_batch_loop<T>();

  std::span<const Shape> shapes_;
  RotatedOverlap<T> test_;
  bool is_flat_;
  int64_t pitch_;
  T* buffers_;
  Place* places_;            // By position in the ranking.
  uint64_t outside_ = 0b10;  // For boxes outside the tree: suppressed ones, and empty ones.

  std::optional<Scratch> nodes_;
  std::span<Node> spare_nodes_;
  Child root_{};
  int mean_levels_ = 0;
  int split_levels_ = 0;
  int64_t visits_per_box_ = kVisitsPerBuild;
  int64_t visits_left_ = 0;
};

template <class T>
int64_t suppress(const Context& context, const backend::RotatedNms& call,
                 std::span<const BasicRotatedBox<T>> shapes, int64_t max_count, uint32_t* kept) {
  RotatedTree<T> tree(context, call, shapes);
  tree.build(0);
  int64_t count = 0;
  for (uint32_t position = 0; position < shapes.size() && count < max_count; ++position) {
    if (tree.is_suppressed(position)) continue;
    if (tree.should_build()) tree.build(position);
    kept[count++] = position;
    tree.suppress_around(position);
  }
  return count;
}

}  // namespace

void rotated_nms(const Context& context, const backend::RotatedNms& call) {
  if (call.is_float64())
    return nms_of_kind<RotatedBoxes<double>>(context, call, suppress<double>, nullptr);
  nms_of_kind<RotatedBoxes<float>>(context, call, suppress<float>, nullptr);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(rotated_nms);

template <>
void kernel(const Context& context, const backend::RotatedNms& call) {
  HWY_DYNAMIC_DISPATCH(rotated_nms)(context, call);
}

}  // namespace foveal::cpu
#endif
