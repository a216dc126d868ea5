// Soft-NMS within one class. A pick lowers only the scores of boxes that it touches, which a
// HullTree finds. Each node also knows its best box, so after a pick only the nodes that were
// searched need a new one, and the root's is the next pick. The time is about linear in the pairs
// that intersect. A score takes its factors in the order of the picks, and so has the bits that the
// plain loop gives.

#if defined(FOVEAL_TOURNAMENT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_TOURNAMENT_INL_H
#undef FOVEAL_TOURNAMENT_INL_H
#else
#define FOVEAL_TOURNAMENT_INL_H
#endif

#include <numeric>

#include "backends/cpu/nms/decay.h"
#include "backends/cpu/nms/hull_tree-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// The current scores of the boxes that are neither picked nor dropped, and the best of them.
template <class T>
class Tournament {
  using D = NodeTag<T>;

 public:
  /// It reads the scores of `members` now, and later writes those of its picks.
  Tournament(Scratch& scratch, const backend::SoftNms& call, ScoredBoxes<T> group,
             std::span<const uint32_t> members)
      : tree_(scratch, group.boxes, members),
        decay_(call),
        floor_(static_cast<T>(*call.score_threshold)),
        group_(group),
        // The root's result goes before the first entry, as any node's goes to entry node - 1.
        scores_(scratch.take<T>(tree_.entries() + kFanOut) + kFanOut),
        winners_(scratch.take<uint32_t>(tree_.entries() + 1) + 1),
        ious_(scratch.take<T>(tree_.entries())),
        touched_(scratch.take<uint32_t>(tree_.entries() / kLanes<D>)) {
    std::fill_n(scores_, tree_.entries(), kGone<T>);
    std::iota(winners_, winners_ + tree_.entries(), 0);
    tree_.for_each_box(
        [&](uint32_t entry, uint32_t member) { scores_[entry] = group.scores[member]; });
    for (uint32_t node = tree_.nodes(); node-- > 0;) replay(node);
  }

  bool is_over() const { return scores_[-1] == kGone<T>; }

  /// Takes out the best box, and lowers the others' scores.
  HWY_INLINE void pick() {
    const uint32_t entry = winners_[-1];
    const uint32_t member = tree_.member(entry);
    group_.scores[member] = std::exchange(scores_[entry], kGone<T>);
    const auto box = BoxLanes<D>::broadcast(group_.boxes[member]);
    // No IoU exceeds the share of the box that is covered. The margin is far above any rounding.
    const auto min_area = Mul(box.area(), Set(D(), 0.99F * decay_.threshold));
    const auto [nodes, leaves] = tree_.search(box, min_area);
    lower_scores(measure(box, leaves));
    for (size_t i = nodes.size(); i-- > 0;) replay(nodes[i]);
  }

 private:
  /// Lists the vectors of entries in which `box` lowers a score, with their IoUs or zeros. Most
  /// lanes of a leaf are idle, so the costly factors wait for a loop of their own.
  HWY_INLINE int64_t measure(const BoxLanes<D>& box, std::span<const uint32_t> leaves) {
    const D d;
    const auto area = box.area();
    const auto threshold = Set(d, decay_.threshold);
    const T* const scores = scores_;
    T* const ious = ious_;
    uint32_t* const touched = touched_;
    int64_t count = 0;
    for (const uint32_t leaf : leaves) {
      for (uint32_t lane = 0; lane < kFanOut; lane += kLanes<D>) {
        const uint32_t entry = leaf * kFanOut + lane;
        const BoxLanes<D> others = tree_.load(leaf, lane);
        const auto common = intersect(box, others).area();
        const auto iou = iou_of_areas(common, area, others.area());
        const auto is_lowered =
            And(Gt(iou, threshold), Gt(Load(d, scores + entry), Set(d, kGone<T>)));
        Store(IfThenElseZero(is_lowered, iou), d, ious + count * kLanes<D>);
        touched[count] = entry;
        count += AllFalse(d, is_lowered) ? 0 : 1;
      }
    }
    return count;
  }

  /// With the bits of SoftDecay::factor(). The compiler turns the loop back into one vector.
  static HWY_INLINE hn::Vec<D> gaussian(hn::Vec<D> iou, T rate) {
    const D d;
    T lanes[kLanes<D>];
    StoreU(Max(Mul(Mul(iou, iou), Set(d, rate)), Set(d, kLeastExponent<T>)), d, lanes);
#pragma GCC unroll 1
    for (T& lane : lanes) lane = power_of_two(lane);
    return LoadU(d, lanes);
  }

  HWY_INLINE void lower_scores(int64_t vectors) {
    const D d;
    const SoftDecay<T> decay = decay_;
    const auto floor = Set(d, floor_);
    T* const scores = scores_;
    const T* const ious = ious_;
    const uint32_t* const touched = touched_;
    for (int64_t i = 0; i < vectors; ++i) {
      const auto iou = Load(d, ious + i * kLanes<D>);
      const auto factor = decay.is_gaussian ? gaussian(iou, decay.rate) : Sub(Set(d, 1), iou);
      const auto score = Load(d, scores + touched[i]);
      const auto product = Mul(score, factor);
      const auto lowered = IfThenElse(Lt(product, score), product, score);
      Store(IfThenElse(Gt(lowered, floor), lowered, Set(d, kGone<T>)), d, scores + touched[i]);
    }
  }

  /// Finds a node's best entry, and tells its parent.
  HWY_INLINE void replay(uint32_t node) {
    const D d;
    const T* const scores = scores_ + node * kFanOut;
    const uint32_t* const winners = winners_ + node * kFanOut;
    auto best = Load(d, scores);
    for (uint32_t lane = kLanes<D>; lane < kFanOut; lane += kLanes<D>)
      best = Max(best, Load(d, scores + lane));
    best = MaxOfLanes(d, best);
    uint64_t ties = 0;
    for (uint32_t lane = 0; lane < kFanOut; lane += kLanes<D>)
      ties |= bits_of(d, Eq(Load(d, scores + lane), best)) << lane;
    uint32_t winner = winners[std::countr_zero(ties)];
    if (HWY_UNLIKELY((ties & (ties - 1)) != 0)) {
      if (GetLane(best) == kGone<T>) {
        if (node > 0) tree_.remove(node);
      } else {
        for (; ties != 0; ties &= ties - 1) {
          const uint32_t rival = winners[std::countr_zero(ties)];
          winner = tree_.member(rival) < tree_.member(winner) ? rival : winner;
        }
      }
    }
    scores_[int64_t{node} - 1] = GetLane(best);
    winners_[int64_t{node} - 1] = winner;
  }

  HullTree<T> tree_;
  SoftDecay<T> decay_;
  T floor_;
  ScoredBoxes<T> group_;
  T* scores_;          // By entry: a box's score, or the best in a node.
  uint32_t* winners_;  // By entry: the leaf's entry that has this score.
  T* ious_;
  uint32_t* touched_;
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
