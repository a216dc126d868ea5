// Both neighbour searches want the k points of lowest rank. For the nearest, the rank's key is the
// bits of the squared distance, which are ordered like it. In a ball, the key is the index. A child
// of a node knows a rank that none of its points is below, so the search takes the children in that
// order, and stops at the rank of the k-th point so far.

#if defined(FOVEAL_POINTS_NEIGHBOURS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_POINTS_NEIGHBOURS_INL_H
#undef FOVEAL_POINTS_NEIGHBOURS_INL_H
#else
#define FOVEAL_POINTS_NEIGHBOURS_INL_H
#endif

#include <cmath>

#include "backends/cpu/points/distances-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::points::HWY_NAMESPACE {

/// Rank::operator<, lane by lane.
template <class D>
HWY_INLINE hn::Mask<D> is_below(D d, hn::Vec<D> key, hn::Vec<D> id, hn::Vec<D> other_key,
                                hn::Vec<D> other_id) {
  return Lt(Add(key, VecFromMask(d, Lt(id, other_id))), other_key);
}

template <class D, class T>
HWY_INLINE hn::Mask<D> is_in_ball(D d, hn::Vec<D> distance, T inner, T outer) {
  return And(Lt(distance, Set(d, outer)), Or(Ge(distance, Set(d, inner)), Eq(distance, Zero(d))));
}

/// The k points of lowest rank, for a small k, sorted by insertion without branches. Consecutive
/// ranks are in the same lane of consecutive vectors, so only the last vector moves across lanes.
template <class T, bool kKeyIsId>
class SortedList {
  using D = Tag<Id<T>>;
  /// Measured: with more, a Pool is faster.
  static constexpr int kMaxVectors = 24;

 public:
  static constexpr int64_t kMaxSize = kMaxVectors * kLanes<D>;

  void reset(uint32_t k, Rank<T> empty) {
    const D d;
    vectors_ = (k + kLanes<D> - 1) / kLanes<D>;
    last_ = (k - 1) % vectors_ * kLanes<D> + (k - 1) / vectors_;
    for (uint32_t i = 0; i < vectors_; ++i) {
      Store(Set(d, empty.key), d, keys_ + i * kLanes<D>);
      if constexpr (!kKeyIsId) Store(Set(d, empty.id), d, ids_ + i * kLanes<D>);
    }
  }

  /// Adds the points whose bits are set in `chosen`, and returns the rank of the k-th.
  HWY_INLINE Rank<T> add(const Id<T>* keys, const Id<T>* ids, uint32_t chosen) {
    switch (kIsFallbackTarget ? 0 : vectors_) {
      case 1:
        add_in_registers<1>(keys, ids, chosen);
        break;
      case 2:
        add_in_registers<2>(keys, ids, chosen);
        break;
      case 4:
        add_in_registers<4>(keys, ids, chosen);
        break;
      default:
        insert(keys, ids, chosen, vectors_, keys_, ids_);
    }
    return {keys_[last_], kKeyIsId ? keys_[last_] : ids_[last_]};
  }

  /// Calls visit(i, rank) for the first `count` ranks.
  template <class Visit>
  HWY_INLINE void for_each(int64_t count, const Visit& visit) const {
    const uint32_t end = vectors_ * kLanes<D>;
    for (uint32_t i = 0, slot = 0; i < count; ++i) {
      visit(i, Rank<T>{keys_[slot], kKeyIsId ? keys_[slot] : ids_[slot]});
      slot += kLanes<D>;
      slot = slot < end ? slot : slot - end + 1;
    }
  }

 private:
  template <int kVectors>
  HWY_INLINE void add_in_registers(const Id<T>* keys, const Id<T>* ids, uint32_t chosen) {
    const D d;
    HWY_ALIGN Id<T> own_keys[kVectors * kLanes<D>];
    HWY_ALIGN Id<T> own_ids[kVectors * kLanes<D>];
    for (int i = 0; i < kVectors * kLanes<D>; i += kLanes<D>) {
      Store(Load(d, keys_ + i), d, own_keys + i);
      if constexpr (!kKeyIsId) Store(Load(d, ids_ + i), d, own_ids + i);
    }
    insert(keys, ids, chosen, kVectors, own_keys, own_ids);
    for (int i = 0; i < kVectors * kLanes<D>; i += kLanes<D>) {
      Store(Load(d, own_keys + i), d, keys_ + i);
      if constexpr (!kKeyIsId) Store(Load(d, own_ids + i), d, ids_ + i);
    }
  }

  static HWY_INLINE void insert(const Id<T>* keys, const Id<T>* ids, uint32_t chosen, int vectors,
                                Id<T>* own_keys, Id<T>* own_ids) {
    const D d;
    const auto lane_before = IndicesFromVec(d, Max(Iota(d, -1), Zero(d)));
    // A key of -1 is before every point.
    const auto first_lane = VecFromMask(d, FirstN(d, 1));
    const int64_t last = (vectors - 1) * kLanes<D>;
    for (; chosen != 0; chosen &= chosen - 1) {
      const auto id = Set(d, ids[std::countr_zero(chosen)]);
      const auto key = kKeyIsId ? id : Set(d, keys[std::countr_zero(chosen)]);
      auto key_before = Or(TableLookupLanes(Load(d, own_keys + last), lane_before), first_lane);
      auto arriving_id = id;
      if constexpr (!kKeyIsId) {
        const auto id_before = TableLookupLanes(Load(d, own_ids + last), lane_before);
        arriving_id = IfThenElse(is_below(d, key, id, key_before, id_before), id_before, id);
      }
      for (int64_t i = 0; i <= last; i += kLanes<D>) {
        const auto own_key = Load(d, own_keys + i);
        Store(Min(own_key, Max(key_before, key)), d, own_keys + i);
        key_before = own_key;
        if constexpr (!kKeyIsId) {
          const auto own_id = Load(d, own_ids + i);
          const auto moves_on = is_below(d, key, id, own_key, own_id);
          Store(IfThenElse(moves_on, arriving_id, own_id), d, own_ids + i);
          arriving_id = IfThenElse(moves_on, own_id, id);
        }
      }
    }
  }

  HWY_ALIGN Id<T> keys_[kMaxSize];
  HWY_ALIGN Id<T> ids_[kKeyIsId ? 1 : kMaxSize];
  uint32_t vectors_;
  uint32_t last_;
};

template <class T, bool kIsBall>
class Search {
 public:
  /// A ball's radii are squared.
  explicit Search(const Query<T>& query, T inner = 0, T outer = 0)
      : query_(query),
        planes_(query.forest->planes()),
        columns_(query.forest->columns()),
        nodes_(query.forest->nodes().data()),
        inner_(inner),
        outer_(outer),
        uses_list_(query.k <= list_.kMaxSize) {
    uses_list_ ? list_.reset(query.k, bound_) : query.pool.reset(query.k);
  }

  /// Calls visit(i, rank) for the points found, in order, and returns their number.
  template <class Visit>
  HWY_INLINE int64_t run(const Visit& visit) {
    search_node(nodes_[query_.cloud]);
    const int64_t count = std::min(added_, query_.k);
    if (uses_list_) {
      list_.for_each(count, visit);
    } else {
      const auto sorted = query_.pool.sorted();
      for (int64_t i = 0; i < count; ++i)
        visit(i, Rank<T>{static_cast<Id<T>>(sorted[i].key), static_cast<Id<T>>(sorted[i].index)});
    }
    return count;
  }

 private:
  static constexpr Id<T> kNever = std::numeric_limits<Id<T>>::max();

  /// The lowest key in each child from `lane` on.
  HWY_INLINE auto child_keys(const Node<T>& node, int lane) const {
    const NodeTag<T> d;
    const NodeTag<Id<T>> di;
    const auto near = box_distances(node, lane, query_.point);
    if constexpr (!kIsBall) {
      return BitCast(di, near);
    } else {
      auto may_match = Lt(near, Set(d, outer_));
      if (inner_ > 0 && columns_ == kAxes) {
        auto far = Zero(d);
        for (int axis = 0; axis < kAxes; ++axis) {
          const auto own = Set(d, query_.point[axis]);
          const auto gap = Max(Abs(Sub(Load(d, &node.low[axis][lane]), own)),
                               Abs(Sub(Load(d, &node.high[axis][lane]), own)));
          far = Add(far, Mul(gap, gap));
        }
        may_match = And(may_match, Or(Ge(far, Set(d, inner_)), Eq(near, Zero(d))));
      }
      return IfThenElse(RebindMask(di, may_match), Load(di, &node.min_id[lane]), Set(di, kNever));
    }
  }

  void search_node(const Node<T>& node) {
    using D = NodeTag<Id<T>>;
    const D d;
    // The lane replaces a key's low bits, so that a minimum also tells whose it is.
    constexpr Id<T> kLaneBits = kFanOut - 1;
    alignas(Allocator::kAlignment) Id<T> keys[kFanOut];
    Vectors<D, kFanOut> waiting;
    for (int i = 0; i < waiting.kSize; ++i) {
      const auto key = child_keys(node, i * kLanes<D>);
      Store(key, d, keys + i * kLanes<D>);
      waiting.at[i] = Or(AndNot(Set(d, kLaneBits), key), Iota(d, i * kLanes<D>));
    }
    const auto take_lowest = [&]() HWY_ATTR {
      auto lowest = waiting.at[0];
      for (int i = 1; i < waiting.kSize; ++i) lowest = Min(lowest, waiting.at[i]);
      lowest = MinOfLanes(d, lowest);
      for (auto& each : waiting.at) each = IfThenElse(Eq(each, lowest), Set(d, kNever), each);
      return GetLane(lowest);
    };
    for (Id<T> next = take_lowest(); (next & ~kLaneBits) <= bound_.key;) {
      const Id<T> child = next & kLaneBits;
      next = take_lowest();
      if (!(Rank<T>{keys[child], node.min_id[child]} < bound_)) continue;
      const uint32_t count = node.count[child];
      if (count == 0) search_node(nodes_[node.first[child]]);
      for (uint32_t i = 0; i < count; i += kBlock) search_block(node.first[child] + i, count - i);
    }
  }

  HWY_INLINE void search_block(uint32_t first, uint32_t count) {
    using D = Tag<T>;
    const D d;
    const Tag<Id<T>> di;
    const Id<T>* const ids = planes_.ids() + first;
    const auto distances = block_distances(planes_, columns_, first, query_.point);
    HWY_ALIGN Id<T> keys[kBlock];
    uint32_t chosen = 0;
    for (int i = 0; i < distances.kSize; ++i) {
      const int lane = i * kLanes<D>;
      const auto distance = distances.at[i];
      const auto id = LoadU(di, ids + lane);
      if constexpr (kIsBall) {
        const auto matches = is_in_ball(d, distance, inner_, outer_);
        chosen |= bits_of(d, And(matches, RebindMask(d, Lt(id, Set(di, bound_.id))))) << lane;
      } else {
        const auto key = BitCast(di, distance);
        Store(key, di, keys + lane);
        chosen |= bits_of(di, is_below(di, key, id, Set(di, bound_.key), Set(di, bound_.id)))
                  << lane;
      }
    }
    chosen &= low_bits(count);
    if (chosen == 0 && count > kBlock) return;
    added_ += std::popcount(chosen);
    if (uses_list_) {
      bound_ = list_.add(keys, ids, chosen);
      return;
    }
    for (; chosen != 0; chosen &= chosen - 1) {
      const int i = std::countr_zero(chosen);
      query_.pool.add({kIsBall ? ids[i] : keys[i], ids[i]});
    }
    query_.pool.update(bound_);
  }

  SortedList<T, kIsBall> list_;
  const Query<T>& query_;
  const Planes<T> planes_;
  const int64_t columns_;
  const Node<T>* const nodes_;
  const T inner_;
  const T outer_;
  const bool uses_list_;
  Rank<T> bound_{kIsBall ? kNoId : std::bit_cast<Id<T>>(kInfinity<T>), kNoId};
  int64_t added_ = 0;
};

template <class T>
void find_nearest(const Query<T>& query, bool squared, T* distances) {
  int64_t* const indices = query.indices;
  Search<T, false>(query).run([=](int64_t i, Rank<T> rank) HWY_ATTR {
    indices[i] = rank.id;
    distances[i] = squared ? std::bit_cast<T>(rank.key) : std::sqrt(std::bit_cast<T>(rank.key));
  });
}

template <class T>
int64_t find_in_ball(const Query<T>& query, T inner, T outer) {
  int64_t* const indices = query.indices;
  return Search<T, true>(query, inner, outer).run([=](int64_t i, Rank<T> rank) HWY_ATTR {
    indices[i] = rank.id;
  });
}

template <class T>
int64_t scan_ball(const Query<T>& query, int64_t count, T inner, T outer) {
  using D = Tag<T>;
  const D d;
  const Planes<T> planes = query.forest->planes().from(query.forest->first(query.cloud));
  const int64_t columns = query.forest->columns();
  int64_t found = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    const auto distances = block_distances(planes, columns, first, query.point);
    uint64_t chosen = 0;
    for (int i = 0; i < distances.kSize; ++i)
      chosen |= bits_of(d, is_in_ball(d, distances.at[i], inner, outer)) << i * kLanes<D>;
    for (chosen &= low_bits(count - first); chosen != 0; chosen &= chosen - 1) {
      query.indices[found++] = planes.ids()[first + std::countr_zero(chosen)];
      if (found == query.k) return found;
    }
  }
  return found;
}

}  // namespace foveal::cpu::points::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
