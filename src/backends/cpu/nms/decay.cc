#include "backends/cpu/nms/decay.h"

#include <tuple>

#define HWY_TARGET_INCLUDE "backends/cpu/nms/decay.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/nms/tournament-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// The positions of the boxes that can have an IoU above zero. The others keep their scores.
template <class T>
HWY_NOINLINE std::span<uint32_t> members_of(ScoredBoxes<T> group, T margin, Scratch& scratch) {
  auto* const members = scratch.take<uint32_t>(std::ssize(group.scores));
  size_t count = 0;
  for (uint32_t i = 0; i < group.scores.size(); ++i) {
    const BasicBox<T> box = group.boxes[i];
    const T area = padded_area(box, margin);
    if (box.x2 >= box.x1 && box.y2 >= box.y1 && area > 0 && std::isfinite(area))
      members[count++] = i;
  }
  return {members, count};
}

template <class T>
void soft_nms(const Context& context, const backend::SoftNms& call, ScoredBoxes<T> group) {
  Scratch scratch(context);
  const std::span<const uint32_t> members = members_of(group, T{0}, scratch);
  if (members.size() < 2) return;
  Tournament<T> tournament(scratch, call, group, members);
  for (const uint32_t member : members) group.scores[member] = kGone<T>;
  for (int64_t picks = 0; picks < call.max_detections && !tournament.is_over(); ++picks) {
    tournament.pick();
  }
}

/// No matrix is stored. When a box's turn comes, all better ones have told it their IoUs, so its
/// largest IoU and least term are final, and it tells the boxes that it touches. What it tells the
/// better ones among them is never read.
template <class T>
void matrix_nms(const Context& context, const MatrixDecay<T>& given, ScoredBoxes<T> group) {
  using D = NodeTag<T>;
  const D d;
  const MatrixDecay<T> decay = given;  // A copy, which the stores below cannot alias.
  Scratch scratch(context);
  const std::span<const uint32_t> members = members_of(group, decay.margin, scratch);
  if (members.size() < 2) return;
  HullTree<T> tree(scratch, group.boxes, members);
  auto* const entries = scratch.take<uint32_t>(std::ssize(group.scores));
  tree.for_each_box([&](uint32_t entry, uint32_t member) { entries[member] = entry; });
  T* const max_ious = scratch.take<T>(2 * int64_t{tree.entries()});
  T* const least_terms = max_ious + tree.entries();
  std::fill_n(max_ious, tree.entries(), 0);
  std::fill_n(least_terms, tree.entries(), decay.neutral_term());

  const auto one = Set(d, 1);
  const auto margin = Set(d, decay.margin);
  for (const uint32_t member : members) {
    group.scores[member] *= decay.factor(least_terms[entries[member]]);
    const auto own_max = Set(d, max_ious[entries[member]]);
    const auto box = BoxLanes<D>::broadcast(group.boxes[member]);
    const auto area = Set(d, padded_area(group.boxes[member], decay.margin));
    for (const uint32_t leaf : tree.search(box, Zero(d)).leaves) {
      for (uint32_t lane = 0; lane < kFanOut; lane += kLanes<D>) {
        const auto iou = padded_iou(box, area, tree.load(leaf, lane), margin);
        const auto term = decay.is_gaussian ? Sub(Mul(own_max, own_max), Mul(iou, iou))
                                            : Div(Sub(one, iou), Sub(one, own_max));
        const uint32_t entry = leaf * kFanOut + lane;
        const auto least = Load(d, least_terms + entry);
        Store(IfThenElse(Lt(term, least), term, least), d, least_terms + entry);
        Store(Max(Load(d, max_ious + entry), iou), d, max_ious + entry);
      }
    }
  }
}

template <class T>
int64_t find_above(std::span<const T> scores, T threshold, uint32_t* positions) {
  using D = Tag<T>;
  const D d;
  constexpr size_t kStep = 32;  // Scores per branch.
  int64_t count = 0;
  size_t first = 0;
  for (; first + kStep <= scores.size(); first += kStep) {
    uint64_t bits = 0;
    for (size_t i = 0; i < kStep; i += kLanes<D>) {
      bits |= bits_of(d, Gt(LoadU(d, &scores[first + i]), Set(d, threshold))) << i;
    }
    for (; bits != 0; bits &= bits - 1) positions[count++] = first + std::countr_zero(bits);
  }
  for (; first < scores.size(); ++first) {
    if (scores[first] > threshold) positions[count++] = first;
  }
  return count;
}

template <class T>
constexpr DecayLoops<T> kLoops{soft_nms<T>, matrix_nms<T>, find_above<T>};

}  // namespace

const std::tuple<DecayLoops<float>, DecayLoops<double>>* decay_loops_of_target() {
  static constexpr std::tuple kBoth{kLoops<float>, kLoops<double>};
  return &kBoth;
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(decay_loops_of_target);

template <class T>
const DecayLoops<T>& decay_loops() {
  return std::get<DecayLoops<T>>(*HWY_DYNAMIC_DISPATCH(decay_loops_of_target)());
}
template const DecayLoops<float>& decay_loops();
template const DecayLoops<double>& decay_loops();

}  // namespace foveal::cpu
#endif
