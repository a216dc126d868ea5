// NMS of upright boxes that are sorted. In float32, unsorted-inl.h goes first, and often does all.
//
// While there are few survivors, each candidate is tested against all of them, if the overlap test
// has a SurvivorList. After that the remaining candidates go into a tree, and each survivor
// suppresses the ones it overlaps. Survivors overlap each other little, so only a few come near any
// one candidate, and all searches together take near-linear time.

#if defined(FOVEAL_NMS_SUPPRESS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_NMS_SUPPRESS_INL_H
#undef FOVEAL_NMS_SUPPRESS_INL_H
#else
#define FOVEAL_NMS_SUPPRESS_INL_H
#endif

#include "backends/cpu/nms/box_tree-inl.h"
#include "backends/cpu/nms/select.h"
#include "backends/cpu/nms/unsorted-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// The state of one call of suppress().
template <SimdOverlapTest Test>
class Suppression {
  using Shape = ShapeOf<Test>;
  /// From this many boxes on, the tree so far exceeds the cache that batches measured faster.
  static constexpr int64_t kMinBoxesForBatches = 350'000;
  /// Batches per call: few enough that each still visits every leaf several times.
  static constexpr int64_t kBatches = 16;

 public:
  Suppression(const Context& context, std::span<const Shape> shapes, const Test& test,
              int64_t max_count, uint32_t* kept)
      : context_(context), shapes_(shapes), test_(test), max_count_(max_count), kept_(kept) {}

  HWY_NOINLINE int64_t run() {
    if constexpr (requires { typename Test::SurvivorList; }) test_against_survivors();
    if (is_done()) return count_;
    BoxTree<Test> tree(context_, shapes_, test_);
    tree.build(position_);
    for (int64_t i = 0; i < count_; ++i) tree.suppress_around(shapes_[kept_[i]]);
    const bool uses_batches = std::ssize(shapes_) >= kMinBoxesForBatches;
    for (position_ = tree.next_survivor(position_); !is_done();
         position_ = tree.next_survivor(position_)) {
      if (tree.should_rebuild()) tree.build(position_);
      if (uses_batches) {
        run_batch(tree);
      } else {
        kept_[count_++] = position_;
        tree.suppress_around(shapes_[position_++]);
      }
    }
    return count_;
  }

 private:
  bool is_done() const { return position_ >= shapes_.size() || count_ >= max_count_; }

  void test_against_survivors() {
    typename Test::SurvivorList list(test_);
    for (; !is_done() && !list.is_full(); ++position_) {
      const Shape& shape = shapes_[position_];
      if (list.accepts(shape)) {
        if (list.suppresses(shape)) continue;
        list.add(shape);
      } else if (can_overlap(shape)) {
        break;
      }
      kept_[count_++] = position_;
    }
  }

  /// Runs NMS among the next candidates alone. Their survivors can then search the tree in any
  /// order, and do so in the order of its memory.
  HWY_NOINLINE void run_batch(BoxTree<Test>& tree) {
    const int64_t capacity = std::ssize(shapes_) / kBatches;
    Scratch scratch(context_);
    auto* batch = scratch.take<Shape>(capacity);
    auto* positions = scratch.take<uint32_t>(capacity);
    int64_t size = 0;
    for (; size < capacity && position_ < shapes_.size();
         position_ = tree.next_survivor(position_ + 1)) {
      batch[size] = shapes_[position_];
      positions[size++] = position_;
    }
    uint32_t* const survivors = kept_ + count_;
    const int64_t found =
        Suppression(context_, std::span(batch, size), test_, max_count_ - count_, survivors).run();
    count_ += found;

    auto* order = scratch.take<Keyed<uint32_t>>(2 * found);
    for (int64_t i = 0; i < found; ++i) {
      order[i] = {tree.slot_of(positions[survivors[i]]), survivors[i]};
      survivors[i] = positions[survivors[i]];
    }
    if (is_done()) return;
    const auto sorted = radix_sort(std::span(order, found), order + found);
    for (int64_t i = 0; i < found; ++i) {
      hwy::Prefetch(&batch[sorted[std::min(i + 2, found - 1)].index]);
      tree.suppress_around(batch[sorted[i].index]);
    }
  }

  const Context& context_;
  std::span<const Shape> shapes_;
  Test test_;
  int64_t max_count_;
  uint32_t* kept_;
  int64_t count_ = 0;
  uint32_t position_ = 0;  // The shapes before it are decided.
};

template <SimdOverlapTest Test>
int64_t suppress(const Context& context, const backend::Nms& call,
                 std::span<const ShapeOf<Test>> shapes, int64_t max_count, uint32_t* kept) {
  return Suppression<Test>(context, shapes, Test(call), max_count, kept).run();
}

/// The whole kernel. The boxes must be float64 if the test is, and else of a narrower float type.
template <SimdOverlapTest Test>
void greedy_nms(const Context& context, const backend::Nms& call) {
  SelectUnsorted select_unsorted = nullptr;
  if constexpr (std::is_same_v<ShapeOf<Test>, Box>) select_unsorted = unsorted::select<Test>;
  nms_of_kind<typename Test::Kind>(context, call, suppress<Test>, select_unsorted);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
