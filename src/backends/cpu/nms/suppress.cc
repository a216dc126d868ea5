// While there are few survivors, each candidate is tested against all of them. After that the
// survivors do the work: the remaining candidates go into a tree, and each survivor suppresses the
// ones it overlaps. Survivors are unlike each other, so only a few come near any one candidate,
// and the searches take near-linear time together.

#include "backends/cpu/nms/suppress.h"

#include <numeric>

#include "backends/cpu/radix_sort.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/nms/suppress.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/nms/box_tree-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// The first survivors, to test candidates against.
///
/// IoU > t means intersection - k * one area > k * the other, with k = t / (1 + t). That takes no
/// division, and decides all pairs but those within rounding of the threshold.
template <class T>
class SurvivorList {
  using D = BlockTag<T>;
  /// Testing a candidate against this many blocks costs as much as putting it in the tree.
  static constexpr int64_t kBlocks = std::max<int64_t>(kLanes<D>, 2);

 public:
  explicit SurvivorList(T threshold) : threshold_(threshold), k_(threshold / (1 + threshold)) {}

  bool is_full() const { return size_ == kBlocks * kBlockSize; }

  /// Whether a box is upright, and of a size at which nothing underflows or overflows.
  static bool suits(const BasicBox<T>& box) {
    return box.x2 > box.x1 && box_area(box) > 1e-25F && box_area(box) < 1e37F;
  }

  void add(const BasicBox<T>& box) {
    Block& block = blocks_[size_ / kBlockSize];
    if (size_ % kBlockSize == 0) block = {};  // An empty box overlaps nothing.
    store_in_block(box, block.boxes + size_ % kBlockSize, kBlockSize);
    block.k_areas[size_++ % kBlockSize] = k_ * box_area(box);
  }

  HWY_INLINE bool suppresses(const BasicBox<T>& box) const {
    constexpr T kMargin = 1e-5F;
    const D d;
    const auto possibly = Set(d, (k_ - kMargin) * box_area(box));
    const auto surely = Set(d, (k_ + kMargin) * box_area(box));
    const Block* block = blocks_.data();
    for (int64_t left = size_; left > 0; left -= kBlockSize, ++block) {
      for (int i = 0; i < kBlockSize; i += kLanes<D>) {
        const auto [x1, y1, x2, y2] = BoxLanes<T>::load(block->boxes + i, kBlockSize);
        const auto width = Sub(Min(x2, Set(d, box.x2)), Max(x1, Set(d, box.x1)));
        const auto height = Sub(Min(y2, Set(d, box.y2)), Max(y1, Set(d, box.y1)));
        const auto excess = MulSub(Max(width, Zero(d)), height, Load(d, block->k_areas + i));
        if (AllFalse(d, Gt(excess, possibly))) continue;
        if (!AllFalse(d, Gt(excess, surely)) ||
            overlapping(block->boxes, kBlockSize, kBlockSize, box, threshold_) != 0)
          return true;
      }
    }
    return false;
  }

 private:
  struct alignas(64) Block {
    T boxes[4 * kBlockSize];
    T k_areas[kBlockSize];
  };

  std::array<Block, kBlocks> blocks_;
  int64_t size_ = 0;
  T threshold_;
  T k_;
};

/// A call of suppress(), and how far it has got.
template <class T>
class Suppression {
  /// From this many boxes on, a tree is so far beyond the cache that batches measure faster.
  static constexpr int64_t kMinBoxesForBatches = 350'000;
  /// With this many batches, each still comes to every leaf several times.
  static constexpr int64_t kBatches = 16;

 public:
  Suppression(const Context& context, std::span<const BasicBox<T>> boxes, T threshold,
              int64_t max_count, uint32_t* kept)
      : context_(context),
        boxes_(boxes),
        threshold_(threshold),
        max_count_(max_count),
        kept_(kept) {}

  int64_t run() {
    test_against_survivors();
    if (!goes_on()) return count_;
    BoxTree<T> tree(context_, boxes_, threshold_);
    tree.build(position_);
    for (int64_t i = 0; i < count_; ++i) tree.suppress_around(boxes_[kept_[i]]);
    const bool takes_batches = std::ssize(boxes_) >= kMinBoxesForBatches;
    for (position_ = tree.next_survivor(position_); goes_on();
         position_ = tree.next_survivor(position_)) {
      if (tree.is_worn_out()) tree.build(position_);
      if (takes_batches) {
        settle_batch(tree);
      } else {
        kept_[count_++] = position_;
        tree.suppress_around(boxes_[position_++]);
      }
    }
    return count_;
  }

 private:
  bool goes_on() const { return position_ < boxes_.size() && count_ < max_count_; }

  void test_against_survivors() {
    SurvivorList<T> list(threshold_);
    for (; goes_on() && !list.is_full(); ++position_) {
      const BasicBox<T>& box = boxes_[position_];
      if (SurvivorList<T>::suits(box)) {
        if (list.suppresses(box)) continue;
        list.add(box);
      } else if (can_overlap(box)) {
        break;
      }
      kept_[count_++] = position_;
    }
  }

  /// Settles the next candidates among themselves. Their survivors can then search the tree in any
  /// order, and take the one in which it lies in memory.
  HWY_NOINLINE void settle_batch(BoxTree<T>& tree) {
    const int64_t capacity = std::ssize(boxes_) / kBatches;
    Scratch scratch(context_);
    auto* batch = scratch.take<BasicBox<T>>(capacity);
    auto* positions = scratch.take<uint32_t>(capacity);
    int64_t size = 0;
    for (; size < capacity && position_ < boxes_.size();
         position_ = tree.next_survivor(position_ + 1)) {
      batch[size] = boxes_[position_];
      positions[size++] = position_;
    }
    uint32_t* const survivors = kept_ + count_;
    const int64_t found =
        Suppression(context_, std::span(batch, size), threshold_, max_count_ - count_, survivors)
            .run();
    count_ += found;

    auto* order = scratch.take<Keyed<uint32_t>>(2 * found);
    for (int64_t i = 0; i < found; ++i) {
      order[i] = {tree.slot_of(positions[survivors[i]]), survivors[i]};
      survivors[i] = positions[survivors[i]];
    }
    if (!goes_on()) return;
    const auto sorted = radix_sort(std::span(order, found), order + found);
    for (int64_t i = 0; i < found; ++i) {
      hwy::Prefetch(&batch[sorted[std::min(i + 2, found - 1)].index]);
      tree.suppress_around(batch[sorted[i].index]);
    }
  }

  const Context& context_;
  std::span<const BasicBox<T>> boxes_;
  T threshold_;
  int64_t max_count_;
  uint32_t* kept_;
  int64_t count_ = 0;
  uint32_t position_ = 0;  // The boxes before it are decided.
};

}  // namespace

// Highway 1.0.3 cannot dispatch to a template.
int64_t suppress_floats(const Context& context, std::span<const BasicBox<float>> boxes,
                        float iou_threshold, int64_t max_count, uint32_t* kept) {
  return Suppression(context, boxes, iou_threshold, max_count, kept).run();
}

int64_t suppress_doubles(const Context& context, std::span<const BasicBox<double>> boxes,
                         double iou_threshold, int64_t max_count, uint32_t* kept) {
  return Suppression(context, boxes, iou_threshold, max_count, kept).run();
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(suppress_floats);
HWY_EXPORT(suppress_doubles);

template <class T>
int64_t suppress(const Context& context, std::span<const BasicBox<T>> boxes, T iou_threshold,
                 int64_t max_count, uint32_t* kept) {
  if (boxes.size() < 2 || iou_threshold >= 1) {
    const int64_t count = std::min(std::ssize(boxes), max_count);
    std::iota(kept, kept + count, 0);
    return count;
  }
  if constexpr (std::is_same_v<T, float>) {
    return HWY_DYNAMIC_DISPATCH(suppress_floats)(context, boxes, iou_threshold, max_count, kept);
  } else {
    return HWY_DYNAMIC_DISPATCH(suppress_doubles)(context, boxes, iou_threshold, max_count, kept);
  }
}

template int64_t suppress(const Context&, std::span<const BasicBox<float>>, float, int64_t,
                          uint32_t*);
template int64_t suppress(const Context&, std::span<const BasicBox<double>>, double, int64_t,
                          uint32_t*);

}  // namespace foveal::cpu
#endif
