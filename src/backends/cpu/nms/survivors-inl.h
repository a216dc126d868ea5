// The overlap tests of NMS in rounds. See unsorted-inl.h.

#if defined(FOVEAL_NMS_SURVIVORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_NMS_SURVIVORS_INL_H
#undef FOVEAL_NMS_SURVIVORS_INL_H
#else
#define FOVEAL_NMS_SURVIVORS_INL_H
#endif

#include "backends/cpu/nms/sieve-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE::unsorted {

/// Up to kRoundSize kept boxes, best first.
template <SimdOverlapTest Test, bool kByClass>
class Survivors {
 public:
  int size() const { return count_; }
  void clear() { count_ = 0; }
  int32_t row(int i) { return planes().ints(kRow)[i]; }
  void append(Survivors& other, int i) { other.planes().copy(i, planes().from(count_++)); }

  /// Takes the best candidates out of the pool, and becomes their survivors.
  HWY_NOINLINE void decide_best(const Test test, CandidatePool& pool) {
    const D d;
    const Candidates best = planes();
    const int taken = pool.take_best(best);
    int kept = 0;
    for (int i = 0; i < taken; i += kStep) {
      const Lanes lanes = Lanes::load(best, i);
      uint64_t live = low_bits(std::min(kStep, taken - i));
      live &= ~bits_of(d, any_hits(test, best, kept, lanes));
      for (int lane = 0; lane < kStep - 1; ++lane) {
        const uint64_t victims = bits_of(d, hits(test, Lanes::of(best, i + lane), lanes));
        live &= ~((victims & ~low_bits(lane + 1)) * (live >> lane & 1));
      }
      kept += best.pack(i, mask_of(live), best.from(kept));
    }
    count_ = kept;
  }

  /// Removes from the pool what they suppress, and returns roughly how many cycles that took.
  int64_t suppress(const Test& test, Sieve& sieve, CandidatePool& pool) {
    constexpr int64_t kVectorTestCost = 5;
    constexpr int64_t kSieveCost = 1000;
    constexpr int64_t kSiftCost = 8;
    constexpr int64_t kRetestCost = 25;
    int64_t cost = kVectorTestCost * count_ * pool.size() / kStep;
    if (const int64_t sifting = kSieveCost + kSiftCost * pool.size(); sifting < cost) {
      cost = sifting + kRetestCost * suppress_through(test, sieve, pool);
    } else {
      suppress_directly(test, pool);
    }
    pool.compact();
    return cost;
  }

  /// Whether the pool's best box suppresses enough of a sample to deserve a pass of its own.
  static HWY_NOINLINE bool best_tops_a_pile(const Test test, const CandidatePool& pool) {
    constexpr int64_t kSample = 128;
    constexpr size_t kMinHits = kSample / 12;
    const DI di;
    const Candidates all = pool.all();
    const Lanes best = Lanes::of(all, pool.find_best());
    size_t count = 0;
    for (int64_t i = 0, step = ceil_div(pool.size(), kSample) * kStep; i < pool.size(); i += step) {
      const auto is_left = Gt(Load(di, all.ints(kKey) + i), Set(di, kGone));
      count += CountTrue(di, And(is_left, RebindMask(di, hits(test, best, Lanes::load(all, i)))));
    }
    return count >= kMinHits;
  }

  /// Keeps the pool's best box, and suppresses around it in a pass that also finds the next best.
  static HWY_INLINE int32_t keep_best(const Test& test, CandidatePool& pool) {
    const DI di;
    const Candidates all = pool.all();
    int32_t* const keys = all.ints(kKey);
    const int64_t best = pool.find_best();
    const Lanes survivor = Lanes::of(all, best);
    keys[best] = kGone;
    auto next = Set(di, kGone);
    for (int64_t i = 0, size = pool.size(); i < size; i += kStep) {
      remove(all, i, hits(test, survivor, Lanes::load(all, i)));
      next = Max(next, Load(di, keys + i));
    }
    pool.lower_ceiling(GetLane(MaxOfLanes(di, next)));
    return all.ints(kRow)[best];
  }

 private:
  struct Lanes {
    static HWY_INLINE Lanes load(const Candidates& from, int64_t first) {
      return {BoxLanes<D>::load_planar(from.floats(kBounds) + first, from.pitch),
              Load(D(), from.floats(kArea) + first),
              kByClass ? Load(DI(), from.ints(kLabel) + first) : Zero(DI())};
    }

    /// One candidate in every lane.
    static HWY_INLINE Lanes of(const Candidates& from, int64_t i) {
      return {BoxLanes<D>::broadcast(load_planar_box(from.floats(kBounds) + i, from.pitch)),
              Set(D(), from.floats(kArea)[i]), Set(DI(), kByClass ? from.ints(kLabel)[i] : 0)};
    }

    BoxLanes<D> box;
    hn::Vec<D> area;
    hn::Vec<DI> label;
  };

  static HWY_INLINE hn::Mask<DI> mask_of(uint64_t bits) {
    return LoadMaskBits(DI(), reinterpret_cast<const uint8_t*>(&bits));
  }

  static HWY_INLINE hn::Mask<D> hits(const Test& test, const Lanes& better, const Lanes& worse) {
    const auto common = intersect(better.box, worse.box).area();
    const auto exceeds = test.exceeds_lanes(common, better.area, worse.area);
    return kByClass ? And(exceeds, RebindMask(D(), Eq(better.label, worse.label))) : exceeds;
  }

  static HWY_INLINE hn::Mask<D> any_hits(const Test& test, const Candidates& better, int count,
                                         const Lanes& worse) {
    auto any = FirstN(D(), 0);
    for (int i = 0; i < count; ++i) any = Or(any, hits(test, Lanes::of(better, i), worse));
    return any;
  }

  static HWY_INLINE void remove(const Candidates& from, int64_t first, hn::Mask<D> which) {
    const DI di;
    int32_t* const keys = from.ints(kKey) + first;
    Store(IfThenElse(RebindMask(di, which), Set(di, kGone), Load(di, keys)), di, keys);
  }

  HWY_NOINLINE void suppress_directly(const Test test, const CandidatePool& pool) {
    const Candidates kept = planes();
    const Candidates all = pool.all();
    const int count = count_;
    for (int64_t i = 0, size = pool.size(); i < size; i += kStep)
      remove(all, i, any_hits(test, kept, count, Lanes::load(all, i)));
  }

  /// Returns how often a candidate had to be tested again.
  HWY_NOINLINE int64_t suppress_through(const Test test, Sieve& sieve, const CandidatePool& pool) {
    const Candidates kept = planes();
    // The last vector is filled with boxes that overlap nothing.
    for (int i = count_; i % kStep != 0; ++i) {
      kept.copy(0, kept.from(i));
      kept.floats(kArea)[i] = std::numeric_limits<float>::quiet_NaN();
    }
    sieve.set_survivors(kept, count_, pool);
    alignas(kCacheLine) uint64_t words[Sieve::kBatch];
    int64_t retests = 0;
    for (int64_t first = 0; first < pool.size(); first += Sieve::kBatch) {
      const int64_t count = std::min<int64_t>(Sieve::kBatch, pool.size() - first);
      const Candidates batch = pool.all().from(first);
      sieve.sift<kByClass>(batch, count, words);
      for (int64_t i = 0; i < count; i += kStep) {
        const BoxLanes<D> box = sieve.first_boxes(words + i);
        alignas(kCacheLine) int32_t labels[kStep] = {};
        for (int lane = 0; kByClass && lane < kStep; ++lane)
          labels[lane] = sieve.first_label(words[i + lane]);
        remove(batch, i, hits(test, {box, box.area(), Load(DI(), labels)}, Lanes::load(batch, i)));
      }
      retests += test_others(test, batch, count, words);
    }
    return retests;
  }

  /// Tests the remaining candidates against all but the first of the survivors in their words. Few
  /// have any. Returns the number of tests.
  HWY_NOINLINE int64_t test_others(const Test test, const Candidates batch, int64_t count,
                                   uint64_t* others) {
    const DI di;
    const BlockTag<uint64_t> dw;
    const Candidates kept = planes();
    int32_t* const keys = batch.ints(kKey);
    int32_t positions[Sieve::kBatch + kStep];
    int64_t left = 0;
    auto position = Iota(di, 0);
    for (int64_t i = 0; i < count; i += kStep) {
      uint64_t open = bits_of(di, Gt(Load(di, keys + i), Set(di, kGone)));
      for (int lane = 0; lane < kStep; lane += kLanes<BlockTag<uint64_t>>) {
        const auto words = Load(dw, others + i + lane);
        const auto rest = And(words, Sub(words, Set(dw, 1)));
        Store(rest, dw, others + i + lane);
        open &= ~(bits_of(dw, Eq(rest, Zero(dw))) << lane);
      }
      const auto is_open = mask_of(open);
      StoreU(compress(di, position, is_open), di, positions + left);
      left += static_cast<int64_t>(CountTrue(di, is_open));
      position = Add(position, Set(di, kStep));
    }
    // A pass tests each against one vector of survivors. No branch depends on a test, and what
    // does waits for a loop of its own, so that many tests are in flight.
    int64_t tests = 0;
    while (left > 0) {
      const int64_t suspects = std::exchange(left, 0);
      bool stays[Sieve::kBatch];
      for (int64_t k = 0; k < suspects; ++k) {
        const int64_t i = positions[k];
        const int vector = std::countr_zero(others[i]) & -kStep;
        others[i] &= ~low_bits(kStep) << vector;
        stays[k] = AllFalse(D(), hits(test, Lanes::load(kept, vector), Lanes::of(batch, i)));
      }
      for (int64_t k = 0; k < suspects; ++k) {
        const int32_t i = positions[k];
        keys[i] = std::min(keys[i], kGone ^ -int32_t{stays[k]});  // ~kGone is the largest key.
        positions[left] = i;
        left += int{stays[k]} & int{others[i] != 0};
      }
      tests += suspects;
    }
    return tests;
  }

  Candidates planes() { return {planes_, kRoundSize, kByClass ? kMaxPlanes : kLabel}; }

  alignas(kCacheLine) int32_t planes_[kMaxPlanes * kRoundSize];
  int count_;
};

}  // namespace foveal::cpu::HWY_NAMESPACE::unsorted
HWY_AFTER_NAMESPACE();

#endif
