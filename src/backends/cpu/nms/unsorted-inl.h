// NMS of upright float32 boxes in rounds, without a sort or a tree.
//
// A round takes the best 64 candidates, and decides them among themselves. Its survivors go into a
// Sieve, through which the other candidates pass in a few cycles each. A detector gives many boxes
// per object, so most are suppressed in the first rounds, and are never ranked.
//
// Of a large pool, the best eighth goes first, as the front. The rest then meets its survivors 64
// at a time, however few each round had, or never if they reach the limit on detections.
//
// While the pool is small or has only a few piles, a plain pass for each survivor is cheaper.
//
// With few boxes per object, the rounds take quadratic time. So each one's cost is compared with
// what it saves, and if it is too high, the remaining boxes are left to a sort and a tree.

#if defined(FOVEAL_NMS_UNSORTED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_NMS_UNSORTED_INL_H
#undef FOVEAL_NMS_UNSORTED_INL_H
#else
#define FOVEAL_NMS_UNSORTED_INL_H
#endif

#include "backends/cpu/nms/survivors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE::unsorted {

template <SimdOverlapTest Test, bool kByClass>
class Rounds {
  using Group = Survivors<Test, kByClass>;
  /// A pool up to this size starts with single survivors. It is near where that measured faster, as
  /// are the next two.
  static constexpr int64_t kSmallPool = 512;
  static constexpr int64_t kLargePool = 2048;
  static constexpr int64_t kFrontShare = 8;

  // Costs in CPU cycles, roughly. The last three are per box, for the sort and what follows it,
  // which is cheaper once classes have divided the boxes.
  static constexpr int64_t kDecideCost = 5000;
  static constexpr int64_t kSortCost = 25;
  static constexpr int64_t kSuppressedCost = kByClass ? 80 : 120;
  static constexpr int64_t kSurvivorCost = kByClass ? 110 : 350;

 public:
  Rounds(const NmsImage& image, int64_t* keep)
      : test_(image.call), sieve_(test_.min_iou()), max_kept_(image.max_kept), keep_(keep) {}

  HWY_NOINLINE PartialSelection run(CandidatePool& pool, Scratch& scratch, uint32_t* undecided) {
    while (pool.left() > kSmallPool && !is_full() && Group::best_tops_a_pile(test_, pool)) {
      keep_[kept_++] = Group::keep_best(test_, pool);
      pool.compact();
    }
    if (pool.left() <= kSmallPool) keep_singly(pool);
    settled_ = kept_;
    uint32_t* end = undecided;
    bool pays = true;
    if (pool.left() > kLargePool) {
      CandidatePool front(pool.left() / kFrontShare, pool.all().planes, scratch);
      groups_ = scratch.take<Group>(pool.left() / kFrontShare / kRoundSize + 1);
      while (pays && pool.left() > kLargePool && front.take_from(pool, pool.left() / kFrontShare)) {
        const int64_t taken = front.left();
        pays = decide(front, pool.left());
        // Survivors that thinned out the front will do so to the rest, even if the rounds end here.
        if (!is_full() && 4 * front.left() < 3 * taken) pays = catch_up(pool) && pays;
      }
      // The sort must see again the survivors that the rest has not met.
      if (!is_full()) {
        end = std::copy(keep_ + settled_, keep_ + kept_, end);
        kept_ = settled_;
        end = front.list_rows(end);
      }
    }
    if (pays) decide(pool, 0);
    return {kept_, is_full() ? 0 : pool.list_rows(end) - undecided};
  }

 private:
  bool is_full() const { return kept_ == max_kept_; }

  /// For a few objects, this is cheaper than ranking a round.
  void keep_singly(CandidatePool& pool) {
    constexpr int kPassesPerCheck = 4;
    constexpr int64_t kRankedCost = 40;  // Of a box in a round.
    while (pool.left() > 0 && !is_full()) {
      const int64_t before = pool.left();
      const int64_t cost = kPassesPerCheck * (5 * pool.size() / kStep + 50);
      for (int pass = 0; pass < kPassesPerCheck && pool.ceiling() != kGone && !is_full(); ++pass)
        keep_[kept_++] = Group::keep_best(test_, pool);
      pool.compact();
      if (pool.left() > 2 * kStep && cost > kRankedCost * (before - pool.left())) return;
    }
  }

  /// Runs rounds on a pool, behind which `waiting` worse candidates wait. Returns whether they
  /// emptied it, and more boxes are wanted.
  bool decide(CandidatePool& pool, int64_t waiting) {
    Group group;
    settled_ = kept_;
    while (pool.left() > 0 && !is_full()) {
      const int64_t before = pool.left();
      group.decide_best(test_, pool);
      for (int i = 0; i < group.size() && !is_full(); ++i) {
        if (waiting > 0) {
          Group& last = groups_[(kept_ - settled_) / kRoundSize];
          if ((kept_ - settled_) % kRoundSize == 0) last.clear();
          last.append(group, i);
        }
        keep_[kept_++] = group.row(i);
      }
      if (pool.left() == 0 || is_full()) break;
      const int64_t cost = group.suppress(test_, sieve_, pool);
      // The first round also speaks for those that wait.
      const int64_t share = kept_ - settled_ == group.size() ? 1 + waiting / before : 1;
      const int64_t suppressed = before - pool.left() - group.size();
      const int64_t min_rounds = (max_kept_ - kept_) / kRoundSize + 1;
      const bool ends_soon = min_rounds <= kSortCost * (before + waiting) / (cost + 1);
      if (!ends_soon && !is_worthwhile(share * cost, share * suppressed, group.size()))
        return false;
    }
    return !is_full();
  }

  /// Applies the front's survivors to the rest. Returns whether that stayed worthwhile.
  bool catch_up(CandidatePool& pool) {
    for (Group* group = groups_; settled_ < kept_; ++group) {
      const int64_t before = pool.left();
      const int64_t cost = group->suppress(test_, sieve_, pool);
      settled_ += group->size();
      // Giving up now would also waste the front's rounds.
      if (!is_worthwhile(cost / 2, before - pool.left(), kRoundSize)) return false;
    }
    return true;
  }

  /// Passes get cheaper as the pool shrinks: on average, by half.
  static bool is_worthwhile(int64_t cost, int64_t suppressed, int64_t survivors) {
    return kDecideCost + cost / 2 < kSuppressedCost * suppressed + kSurvivorCost * survivors;
  }

  Test test_;
  Sieve sieve_;
  int64_t max_kept_;
  int64_t* keep_;
  int64_t kept_ = 0;
  int64_t settled_ = 0;  // The survivors from here on are the front's, and are in groups_.
  Group* groups_ = nullptr;
};

template <SimdOverlapTest Test>
std::optional<PartialSelection> select(const Context& context, const NmsImage& image, int64_t* keep,
                                       uint32_t* undecided) {
  Scratch scratch(context);
  CandidatePool pool(image.count, image.call.classes ? kMaxPlanes : kLabel, scratch);
  if (!pool.read(image)) return std::nullopt;
  if (image.call.classes) return Rounds<Test, true>(image, keep).run(pool, scratch, undecided);
  return Rounds<Test, false>(image, keep).run(pool, scratch, undecided);
}

}  // namespace foveal::cpu::HWY_NAMESPACE::unsorted
HWY_AFTER_NAMESPACE();

#endif
