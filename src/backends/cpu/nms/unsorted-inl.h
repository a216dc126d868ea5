// NMS of upright float32 boxes without a sort. A detector gives many boxes per object. Then it is
// cheaper to take the best remaining box, and suppress what it overlaps in one branchless pass,
// which also finds the next best.

#if defined(FOVEAL_NMS_UNSORTED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_NMS_UNSORTED_INL_H
#undef FOVEAL_NMS_UNSORTED_INL_H
#else
#define FOVEAL_NMS_UNSORTED_INL_H
#endif

#include "backends/cpu/boxes/blocks.h"
#include "backends/cpu/nms/batch.h"
#include "backends/cpu/nms/overlap-inl.h"
#include "core/buffer.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// The remaining candidates, in row order, as one array per field.
template <SimdOverlapTest Test>
class Candidates {
  using D = BlockTag<float>;
  using DU = BlockTag<uint32_t>;
  static constexpr int64_t kStep = kLanes<D>;
  /// The first four are the planar bounds. A key grows with the score; a removed candidate's is 0.
  enum Plane { kBounds = 0, kArea = 4, kKey, kRow, kLabel, kPlanes };

 public:
  Candidates(const NmsImage& image, Scratch& scratch)
      : size_(round_up(image.count, kStep)),
        pitch_(round_up(size_, 32) + 16),  // The odd cache line keeps planes in different sets.
        planes_(image.call.classes ? kPlanes : kLabel),
        data_(scratch.take<uint32_t>(planes_ * pitch_)),
        test_(image.call) {
    read_scores(image, floats(kKey));
    std::fill(floats(kKey) + image.count, floats(kKey) + size_,
              std::numeric_limits<float>::quiet_NaN());
    read_boxes(image);
  }

  /// Returns whether all classes fit a lane.
  bool read_labels(const NmsImage& image) {
    std::fill(plane(kLabel) + image.count, plane(kLabel) + size_, 0);
    return read_classes(image, plane(kLabel));
  }

  bool is_empty() const { return best_key_ == 0; }
  int64_t vectors() const { return size_ / kStep; }

  /// Removes the best candidate and all that it suppresses. Returns its row.
  uint32_t take_best() {
    const DU du;
    uint32_t* const keys = plane(kKey);
    int64_t best = 0;
    while (AllFalse(du, Eq(Load(du, keys + best), Set(du, best_key_)))) best += kStep;
    best += FindFirstTrue(du, Eq(Load(du, keys + best), Set(du, best_key_)));
    keys[best] = 0;
    planes_ == kPlanes ? suppress_around<true>(best) : suppress_around<false>(best);
    return plane(kRow)[best];
  }

  /// Returns how many candidates remain, and packs them if that shortens a pass by a quarter.
  HWY_NOINLINE int64_t count_and_compact() {
    const DU du;
    int64_t left = 0;
    for (int64_t i = 0; i < size_; i += kStep)
      left += static_cast<int64_t>(CountTrue(du, remains(i)));
    if (4 * round_up(left, kStep) > 3 * size_ || size_ < 4 * kStep) return left;
    for (int64_t from = 0, to = 0; from < size_; from += kStep) {
      const auto stays = remains(from);
      for (int i = 0; i < planes_; ++i)
        StoreU(compress(du, Load(du, plane(i) + from), stays), du, plane(i) + to);
      to += static_cast<int64_t>(CountTrue(du, stays));
    }
    size_ = round_up(left, kStep);
    std::fill(plane(kKey) + left, plane(kKey) + size_, 0);
    return left;
  }

  int64_t list_rows(uint32_t* rows, int64_t capacity) const {
    int64_t count = 0;
    for (int64_t i = 0; i < size_ && count < capacity; ++i) {
      rows[count] = plane(kRow)[i];
      count += plane(kKey)[i] != 0 ? 1 : 0;
    }
    return count;
  }

 private:
  uint32_t* plane(int which) const { return data_ + which * pitch_; }
  float* floats(int which) const { return reinterpret_cast<float*>(plane(which)); }

  HWY_INLINE hn::Mask<DU> remains(int64_t first) const {
    return Not(Eq(Load(DU(), plane(kKey) + first), Zero(DU())));
  }

  /// Also turns the scores into keys.
  void read_boxes(const NmsImage& image) {
    const BoxFormat format = image.call.box_format;
    const D d;
    const DU du;
    const bool has_threshold = image.call.score_threshold.has_value();
    const auto threshold = Set(d, static_cast<float>(image.call.score_threshold.value_or(0)));
    auto best = Zero(du);
    Blocks<float> blocks(image.call.boxes);
    for (int64_t first = 0; first < image.count; first += kBlockBoxes) {
      const int64_t count = std::min(kBlockBoxes, image.count - first);
      const float* const block = blocks.read(image.begin + first, count);
      for (int64_t i = first; i < first + count; i += kStep) {
        const auto box = BoxLanes<D>::load_interleaved(block + 4 * (i - first), format);
        box.store_planar(floats(kBounds) + i, pitch_);
        Store(IfThenElse(can_overlap(box), box.area(), NaN(d)), d, floats(kArea) + i);
        Store(Add(Iota(du, 0), Set(du, static_cast<uint32_t>(i))), du, plane(kRow) + i);

        const auto score = Add(Load(d, floats(kKey) + i), Zero(d));  // Turns -0 into +0.
        const auto passes = has_threshold ? Gt(score, threshold) : Eq(score, score);
        const auto flip = BroadcastSignBit(BitCast(hn::RebindToSigned<D>(), score));
        const auto key =
            IfThenElseZero(RebindMask(du, And(passes, box.is_finite())),
                           Xor(BitCast(du, score), Or(BitCast(du, flip), Set(du, 1U << 31))));
        Store(key, du, plane(kKey) + i);
        best = Max(best, key);
      }
    }
    best_key_ = GetLane(MaxOfLanes(du, best));
  }

  template <bool kByClass>
  HWY_NOINLINE void suppress_around(int64_t survivor) {
    const D d;
    const DU du;
    // Local copies, which the compiler need not reload after each store.
    const Test test = test_;
    const int64_t pitch = pitch_;
    const float* const bounds = floats(kBounds);
    const float* const areas = floats(kArea);
    const uint32_t* const labels = plane(kLabel);
    uint32_t* const keys = plane(kKey);
    const auto box = BoxLanes<D>::broadcast(load_planar_box(bounds + survivor, pitch));
    const auto area = Set(d, areas[survivor]);
    const auto label = Set(du, kByClass ? labels[survivor] : 0);
    auto best = Zero(du);
    for (int64_t i = 0, size = size_; i < size; i += kStep) {
      const auto others = BoxLanes<D>::load_planar(bounds + i, pitch);
      auto hits = RebindMask(
          du, test.exceeds_lanes(intersect(box, others).area(), area, Load(d, areas + i)));
      if constexpr (kByClass) hits = And(hits, Eq(label, Load(du, labels + i)));
      Store(IfThenZeroElse(hits, Load(du, keys + i)), du, keys + i);
      best = Max(best, Load(du, keys + i));
    }
    best_key_ = GetLane(MaxOfLanes(du, best));
  }

  int64_t size_;  // A whole number of vectors, which includes removed candidates.
  int64_t pitch_;
  int planes_;
  uint32_t* data_;
  Test test_;
  uint32_t best_key_ = 0;
};

template <SimdOverlapTest Test>
std::optional<PartialSelection> select_unsorted(const Context& context, const NmsImage& image,
                                                int64_t* keep, uint32_t* undecided) {
  // Passes between checks of their yield. A rough estimate: a check costs a pass over the keys.
  constexpr int64_t kPassesPerCheck = 4;
  // What it costs to sort a box and test it against the survivors, roughly, in vectors of a pass.
  constexpr int64_t kSortedBoxCost = 12;
  Scratch scratch(context);
  Candidates<Test> candidates(image, scratch);
  if (image.call.classes && !candidates.read_labels(image)) return std::nullopt;
  int64_t kept = 0;
  for (int64_t left = candidates.count_and_compact();;) {
    const int64_t cost = kPassesPerCheck * candidates.vectors();
    for (int pass = 0; pass < kPassesPerCheck; ++pass) {
      if (candidates.is_empty() || kept == image.max_kept) return PartialSelection{kept, 0};
      keep[kept++] = candidates.take_best();
    }
    const int64_t before = std::exchange(left, candidates.count_and_compact());
    if ((before - left) * kSortedBoxCost < cost)
      return PartialSelection{kept, candidates.list_rows(undecided, left)};
  }
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
