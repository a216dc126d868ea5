// Farthest-point sampling on the tree. Each child of a node knows its farthest point, so the root
// knows the next sample. A sample changes only the children whose box is nearer to it than that
// point is to an earlier sample, and those are a few leaves once the cloud is covered.

#if defined(FOVEAL_POINTS_FARTHEST_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_POINTS_FARTHEST_INL_H
#undef FOVEAL_POINTS_FARTHEST_INL_H
#else
#define FOVEAL_POINTS_FARTHEST_INL_H
#endif

#include "backends/cpu/points/distances-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::points::HWY_NAMESPACE {

template <class T>
class Sampler {
 public:
  explicit Sampler(const Sampling<T>& state)
      : state_(state),
        planes_(state.forest.planes()),
        columns_(state.forest.columns()),
        nodes_(state.forest.nodes().data()) {}

  int64_t run(std::span<int64_t> picks) const {
    for (int64_t count = 1; count < std::ssize(picks); ++count) {
      const Candidate next = update_node(state_.cloud, count == 1);
      if (next.distance == 0) return count;
      picks[count] = planes_.ids()[next.position];
      for (int64_t column = 0; column < columns_; ++column)
        state_.sample[column] = planes_.column(column)[next.position];
    }
    return std::ssize(picks);
  }

 private:
  struct Candidate {
    T distance;
    uint32_t position;
  };

  uint32_t lower_id(uint32_t a, uint32_t b) const {
    return planes_.ids()[a] < planes_.ids()[b] ? a : b;
  }

  /// The first sample visits every leaf, even at an infinite distance, to find its candidate.
  Candidate update_node(uint32_t index, bool is_first) const {
    using D = NodeTag<T>;
    const D d;
    const Node<T>& node = nodes_[index];
    Farthest<T>& farthest = state_.farthest[index];
    Vectors<D, kFanOut> distances;
    uint64_t changed = 0;
    for (int i = 0; i < distances.kSize; ++i) {
      const int lane = i * kLanes<D>;
      distances.at[i] = Load(d, &farthest.distance[lane]);
      const auto reach = is_first ? Zero(d) : box_distances(node, lane, state_.sample);
      changed |= bits_of(d, Lt(reach, distances.at[i])) << lane;
    }
    for (; changed != 0; changed &= changed - 1) {
      const int child = std::countr_zero(changed);
      const Candidate best = node.count[child] > 0
                                 ? update_leaf(node.first[child], node.count[child])
                                 : update_node(node.first[child], is_first);
      farthest.position[child] = best.position;
      // A scalar store could not be forwarded to the vector loads that follow.
      for (int i = 0; i < distances.kSize; ++i) {
        const auto is_child = Eq(Iota(d, i * kLanes<D>), Set(d, static_cast<T>(child)));
        distances.at[i] = IfThenElse(is_child, Set(d, best.distance), distances.at[i]);
      }
    }
    auto max = distances.at[0];
    for (int i = 1; i < distances.kSize; ++i) max = Max(max, distances.at[i]);
    max = MaxOfLanes(d, max);
    uint64_t tied = 0;
    for (int i = 0; i < distances.kSize; ++i) {
      Store(distances.at[i], d, &farthest.distance[i * kLanes<D>]);
      tied |= bits_of(d, Eq(distances.at[i], max)) << i * kLanes<D>;
    }
    uint32_t position = farthest.position[std::countr_zero(tied)];
    while ((tied &= tied - 1) != 0)
      position = lower_id(position, farthest.position[std::countr_zero(tied)]);
    return {GetLane(max), position};
  }

  /// It also lowers the distances of some points after the leaf, which is true of them too.
  HWY_INLINE Candidate update_leaf(uint32_t first, uint32_t count) const {
    using D = Tag<T>;
    const D d;
    const hn::RebindToSigned<D> di;
    const Planes<T> planes = planes_;
    T* const nearest = state_.nearest;
    const auto end = Set(di, first + count);
    // Each lane's farthest point, and the distance of its second.
    auto max = Zero(d);
    auto second = Zero(d);
    auto positions = Iota(di, first);
    auto best = positions;
    for (uint32_t block = first; block < first + count; block += kBlock) {
      const auto distances = block_distances(planes, columns_, block, state_.sample);
      for (int i = 0; i < distances.kSize; ++i) {
        T* const place = nearest + block + i * kLanes<D>;
        const auto lowered = Min(distances.at[i], LoadU(d, place));
        StoreU(lowered, d, place);
        const auto own = IfThenElseZero(RebindMask(d, Lt(positions, end)), lowered);
        best = IfThenElse(RebindMask(di, Gt(own, max)), positions, best);
        second = Max(second, Min(own, max));
        max = Max(max, own);
        positions = Add(positions, Set(di, kLanes<D>));
      }
    }
    const auto top = MaxOfLanes(d, max);
    const uint64_t lanes = bits_of(d, Eq(max, top));
    HWY_ALIGN Id<T> best_of_lane[kLanes<D>];
    Store(best, di, best_of_lane);
    Candidate found{GetLane(top), static_cast<uint32_t>(best_of_lane[std::countr_zero(lanes)])};
    if (((lanes & (lanes - 1)) | bits_of(d, Eq(second, top))) != 0 && found.distance > 0) {
      for (uint32_t i = first; i < first + count; ++i) {
        if (nearest[i] == found.distance) found.position = lower_id(found.position, i);
      }
    }
    return found;
  }

  const Sampling<T> state_;
  const Planes<T> planes_;
  const int64_t columns_;
  const Node<T>* const nodes_;
};

template <class T>
int64_t sample_farthest(const Sampling<T>& state, std::span<int64_t> picks) {
  return Sampler<T>(state).run(picks);
}

template <class T>
int64_t lower_to_row(const T* row, std::span<T> nearest) {
  using D = Tag<T>;
  const D d;
  const int64_t size = std::ssize(nearest);
  auto max = Zero(d);
  for (int64_t i = 0; i < size; i += kLanes<D>) {
    const int64_t count = std::min(kLanes<D>, size - i);
    const auto distance = load_up_to(d, row + i, count);
    const auto old = load_up_to(d, &nearest[i], count);
    const auto lowered = IfThenElse(Lt(distance, old), distance, old);
    store_first(lowered, d, &nearest[i], count);
    max = Max(max, lowered);
  }
  max = MaxOfLanes(d, max);
  if (GetLane(max) == 0) return -1;
  for (int64_t i = 0;; i += kLanes<D>) {
    const auto values = load_up_to(d, &nearest[i], std::min(kLanes<D>, size - i));
    if (const uint64_t bits = bits_of(d, Eq(values, max))) return i + std::countr_zero(bits);
  }
}

}  // namespace foveal::cpu::points::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
