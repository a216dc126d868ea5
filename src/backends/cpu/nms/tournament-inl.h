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
        factors_(scratch.take<T>(tree_.entries())) {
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
    // Short loops of equal length: more leaves are in flight, and the last branches are
    // predictable.
    measure(box, leaves);
    turn_into_factors(leaves.size() * kFanOut);
    for (size_t i = 0; i < leaves.size(); ++i) {
      lower_scores(leaves[i], factors_ + i * kFanOut);
      replay(leaves[i]);
    }
    for (size_t i = nodes.size() - leaves.size(); i-- > 0;) replay(nodes[i]);
  }

 private:
  /// Puts the IoUs with `box` in factors_, or zeros where they lower no score.
  HWY_INLINE void measure(const BoxLanes<D>& box, std::span<const uint32_t> leaves) {
    const D d;
    const auto area = box.area();
    const auto threshold = Set(d, decay_.threshold);
    T* ious = factors_;
    for (const uint32_t leaf : leaves) {
      for (uint32_t lane = 0; lane < kFanOut; lane += kLanes<D>, ious += kLanes<D>) {
        const BoxLanes<D> others = tree_.load(leaf, lane);
        const auto iou = iou_of_areas(intersect(box, others).area(), area, others.area());
        Store(IfThenElseZero(Gt(iou, threshold), iou), d, ious);
      }
    }
  }

  /// With the bits of SoftDecay::factor(). The compiler turns the inner loop back into one vector.
  HWY_INLINE void turn_into_factors(size_t count) {
    const D d;
    const SoftDecay<T> decay = decay_;  // A copy, which the stores below cannot alias.
    for (T *at = factors_, *const end = at + count; at < end; at += kLanes<D>) {
      const auto iou = Load(d, at);
      if (decay.is_gaussian) {
        Store(Max(Mul(Mul(iou, iou), Set(d, decay.rate)), Set(d, kLeastExponent<T>)), d, at);
#pragma GCC unroll 1
        for (int lane = 0; lane < kLanes<D>; ++lane) at[lane] = power_of_two(at[lane]);
      } else {
        Store(Sub(Set(d, 1), iou), d, at);
      }
    }
  }

  HWY_INLINE void lower_scores(uint32_t leaf, const T* factors) {
    const D d;
    const auto floor = Set(d, floor_);
    T* const scores = scores_ + leaf * kFanOut;
    for (uint32_t lane = 0; lane < kFanOut; lane += kLanes<D>) {
      const auto score = Load(d, scores + lane);
      const auto product = Mul(score, Load(d, factors + lane));
      const auto lowered = IfThenElse(Lt(product, score), product, score);
      Store(IfThenElse(Gt(lowered, floor), lowered, Set(d, kGone<T>)), d, scores + lane);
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
  T* factors_;         // For the leaves that a pick touches.
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
