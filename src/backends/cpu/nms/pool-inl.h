// The candidates of NMS that are still undecided. They stay in row order, and only the best few are
// ever sorted.

#if defined(FOVEAL_NMS_POOL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_NMS_POOL_INL_H
#undef FOVEAL_NMS_POOL_INL_H
#else
#define FOVEAL_NMS_POOL_INL_H
#endif

#include <limits>

#include "backends/cpu/boxes/blocks.h"
#include "backends/cpu/nms/batch.h"
#include "backends/cpu/nms/overlap-inl.h"
#include "core/buffer.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE::unsorted {

using D = BlockTag<float>;
using DI = BlockTag<int32_t>;
using V = hn::Vec<D>;

inline constexpr int kStep = kLanes<D>;
/// Candidates that are decided together, at most: one for each bit of a word.
inline constexpr int kRoundSize = 64;

/// The first four are the planar bounds. The area is NaN if a box can overlap nothing. A key grows
/// with the score.
enum Plane { kBounds = 0, kArea = 4, kRow, kKey, kLabel, kMaxPlanes };
/// The key of a candidate that is decided.
inline constexpr int32_t kGone = std::numeric_limits<int32_t>::min();

/// Candidates, as one array per field.
struct Candidates {
  int32_t* ints(int plane) const { return data + plane * pitch; }
  float* floats(int plane) const { return reinterpret_cast<float*>(ints(plane)); }
  Candidates from(int64_t first) const { return {data + first, pitch, planes}; }
  bool has_labels() const { return planes > kLabel; }

  /// Copies the chosen lanes of the vector at `first` to the start of `to`, which may be these
  /// planes up to `first`. Returns their number.
  HWY_INLINE int pack(int64_t first, hn::Mask<DI> chosen, const Candidates to) const {
    const DI di;
    const auto pack_plane = [&, source = from(first)](int plane) HWY_ATTR {
      StoreU(compress(di, Load(di, source.ints(plane)), chosen), di, to.ints(plane));
    };
    if (has_labels()) pack_plane(kLabel);
    for (int plane = 0; plane < kLabel; ++plane) pack_plane(plane);
    return static_cast<int>(CountTrue(di, chosen));
  }

  HWY_INLINE void copy(int64_t i, const Candidates to) const {
    for (int plane = 0; plane < kKey; ++plane) *to.ints(plane) = ints(plane)[i];
    if (has_labels()) *to.ints(kLabel) = ints(kLabel)[i];
  }

  int32_t* data;
  int64_t pitch;
  int planes;
};

class CandidatePool {
 public:
  /// It starts empty.
  CandidatePool(int64_t capacity, int planes, Scratch& scratch) {
    // A store may run a vector past the end. The odd cache line keeps planes in different sets.
    const int64_t pitch = round_up(capacity, 32) + 16;
    all_ = {scratch.take<int32_t>(planes * pitch), pitch, planes};
  }

  /// Takes an image's candidates. Returns whether all classes fit a lane.
  bool read(const NmsImage& image) {
    size_ = round_up(image.count, kStep);
    if (all_.has_labels()) {
      std::fill(all_.ints(kLabel) + image.count, all_.ints(kLabel) + size_, 0);
      if (!read_classes(image, reinterpret_cast<uint32_t*>(all_.ints(kLabel)))) return false;
    }
    read_scores(image, all_.floats(kKey));
    std::fill(all_.floats(kKey) + image.count, all_.floats(kKey) + size_,
              std::numeric_limits<float>::quiet_NaN());
    read_boxes(image);
    compact();
    return true;
  }

  /// Takes the best of another pool, at most `max_count`. Returns false, and takes none, if ties
  /// leave less than half as many.
  HWY_NOINLINE bool take_from(CandidatePool& other, int64_t max_count) {
    const DI di;
    const auto [cutoff, count] = other.find_cutoff(max_count * 3 / 4, max_count);
    if (count < max_count / 2) return false;
    const Candidates source = other.all_;
    const Candidates all = all_;
    for (int64_t i = 0, to = 0, size = other.size_; i < size; i += kStep) {
      const auto keys = Load(di, source.ints(kKey) + i);
      const auto is_above = Gt(keys, Set(di, cutoff));
      to += source.pack(i, is_above, all.from(to));
      Store(IfThenElse(is_above, Set(di, kGone), keys), di, source.ints(kKey) + i);
    }
    other.left_ -= count;
    ceiling_ = std::exchange(other.ceiling_, cutoff);
    step_per_key_ = other.step_per_key_;
    left_ = count;
    pad();
    return true;
  }

  const Candidates& all() const { return all_; }
  /// A whole number of vectors, which includes candidates that are gone.
  int64_t size() const { return size_; }
  int64_t left() const { return left_; }
  /// No key is larger. At first it is the best one's.
  int32_t ceiling() const { return ceiling_; }
  void lower_ceiling(int32_t key) { ceiling_ = key; }

  /// The position of the best candidate. The ceiling must be its key.
  HWY_INLINE int64_t find_best() const {
    const DI di;
    const auto is_best = [&](int64_t i) HWY_ATTR {
      return Eq(Load(di, all_.ints(kKey) + i), Set(di, ceiling_));
    };
    int64_t first = 0;
    while (AllFalse(di, is_best(first))) first += kStep;
    return first + FindFirstTrue(di, is_best(first));
  }

  /// Moves the best candidates to `best`, in their order, and returns their number. That is at
  /// most kRoundSize, and not much less unless it is all of them.
  HWY_NOINLINE int take_best(const Candidates best) {
    const DI di;
    const Candidates all = all_;
    int32_t* const keys = all.ints(kKey);
    // A range this wide takes three or four tries to hit.
    constexpr int kMinCount = kRoundSize * 7 / 8;
    ceiling_ = left_ <= kRoundSize ? kGone : find_cutoff(kMinCount, kRoundSize).key;
    int32_t positions[kRoundSize + kStep];
    int count = 0;
    auto position = Iota(di, 0);
    for (int64_t i = 0, size = size_; i < size; i += kStep) {
      const auto is_above = Gt(Load(di, keys + i), Set(di, ceiling_));
      StoreU(compress(di, position, is_above), di, positions + count);
      count += static_cast<int>(CountTrue(di, is_above));
      position = Add(position, Set(di, kStep));
    }
    if (count < kMinCount && ceiling_ != kGone) {
      for (int64_t i = 0; i < size_ && count < kRoundSize; ++i) {
        positions[count] = static_cast<int32_t>(i);
        count += keys[i] == ceiling_ ? 1 : 0;
      }
    }
    alignas(kCacheLine) int32_t ranks[kRoundSize];
    std::fill_n(ranks, kRoundSize, kGone);
    for (int i = 0; i < count; ++i) ranks[i] = std::exchange(keys[positions[i]], kGone);
    rank(ranks, count);
    for (int plane = 0; plane < best.planes; ++plane)
      Store(Zero(di), di, best.ints(plane) + (count - 1) / kStep * kStep);
    for (int i = 0; i < count; ++i) all.copy(positions[i], best.from(ranks[i]));
    left_ -= count;
    return count;
  }

  /// Counts the candidates again, and packs them if a quarter are gone.
  HWY_NOINLINE void compact() {
    const DI di;
    left_ = count_above(kGone);
    if (left_ == 0) size_ = 0;
    if (4 * left_ > 3 * size_ || size_ < 4 * kStep) return;
    const Candidates all = all_;
    for (int64_t from = 0, to = 0, size = size_; from < size; from += kStep)
      to += all.pack(from, Gt(Load(di, all.ints(kKey) + from), Set(di, kGone)), all.from(to));
    pad();
  }

  /// Returns the end of the list.
  uint32_t* list_rows(uint32_t* rows) const {
    for (int64_t i = 0, count = 0; count < left_; ++i) {
      rows[count] = all_.ints(kRow)[i];
      count += all_.ints(kKey)[i] != kGone ? 1 : 0;
    }
    return rows + left_;
  }

 private:
  /// Fills the last vector after the candidates are packed.
  void pad() {
    size_ = round_up(left_, kStep);
    for (int plane = 0; plane < all_.planes; ++plane)
      StoreU(Set(DI(), plane == kKey ? kGone : 0), DI(), all_.ints(plane) + left_);
  }

  /// Also turns the scores into keys.
  HWY_NOINLINE void read_boxes(const NmsImage& image) {
    const BoxFormat format = image.call.box_format;
    const D d;
    const DI di;
    const Candidates all = all_;
    const bool has_threshold = image.call.score_threshold.has_value();
    const auto threshold = Set(d, static_cast<float>(image.call.score_threshold.value_or(0)));
    auto best = Set(di, kGone);
    auto row = Iota(di, 0);
    Blocks<float> blocks(image.call.boxes);
    for (int64_t first = 0; first < image.count; first += kBlockBoxes) {
      const int64_t count = std::min(kBlockBoxes, image.count - first);
      const float* const block = blocks.read(image.begin + first, count);
      for (int64_t i = first; i < first + count; i += kStep) {
        const auto box = BoxLanes<D>::load_interleaved(block + 4 * (i - first), format);
        box.store_planar(all.floats(kBounds) + i, all.pitch);
        const auto is_usual = can_overlap(box);
        const auto is_finite = HWY_LIKELY(AllTrue(d, is_usual)) ? is_usual : box.is_finite();
        Store(IfThenElse(is_usual, box.area(), NaN(d)), d, all.floats(kArea) + i);
        Store(row, di, all.ints(kRow) + i);
        row = Add(row, Set(di, kStep));

        const auto score = Add(Load(d, all.floats(kKey) + i), Zero(d));  // Turns -0 into +0.
        const auto passes = has_threshold ? Gt(score, threshold) : Eq(score, score);
        const auto bits = BitCast(di, score);
        const auto key =
            IfThenElse(RebindMask(di, And(passes, is_finite)),
                       Xor(bits, AndNot(Set(di, kGone), BroadcastSignBit(bits))), Set(di, kGone));
        Store(key, di, all.ints(kKey) + i);
        best = Max(best, key);
      }
    }
    ceiling_ = GetLane(MaxOfLanes(di, best));
  }

  HWY_NOINLINE int64_t count_above(int32_t key) const {
    const DI di;
    const int32_t* const keys = all_.ints(kKey);
    auto counts = Zero(di);
#pragma GCC unroll 4
    for (int64_t i = 0; i < size_; i += kStep)
      counts = Sub(counts, VecFromMask(di, Gt(Load(di, keys + i), Set(di, key))));
    return GetLane(SumOfLanes(di, counts));
  }

  struct Cutoff {
    int32_t key;
    int64_t count;  ///< Of the larger keys.
  };

  /// Its count is in the given range, unless ties force it lower. The pool must have more. The
  /// search takes growing steps down from the last cutoff, and then bisects.
  HWY_NOINLINE Cutoff find_cutoff(int64_t min_count, int64_t max_count) {
    int64_t high = ceiling_;
    int64_t found = 0;
    for (int64_t low = kGone, step = step_per_key_ * max_count;
         found < min_count && high - low > 1;) {
      const int64_t middle = std::max(high - step, low + (high - low) / 2);
      step = 2 * (high - middle);
      const int64_t count = count_above(static_cast<int32_t>(middle));
      (count > max_count ? low : high) = middle;
      found = count > max_count ? found : count;
    }
    step_per_key_ = (ceiling_ - high) / max_count + 1;
    return {static_cast<int32_t>(high), found};
  }

  /// Replaces each key by the number of those that are larger, or equal and earlier. Comparing all
  /// pairs has no branches, and for so few is faster than a sort.
  static HWY_INLINE void rank(int32_t (&keys)[kRoundSize], int count) {
    const DI di;
    alignas(kCacheLine) int32_t rivals[kRoundSize];
    std::copy_n(keys, kRoundSize, rivals);
    for (int i = 0; i < count; i += kStep) {
      const auto own = Load(di, keys + i);
      auto ahead = Zero(di);
      for (int j = 0; j < count; j += kStep) {
        for (int lane = 0; lane < kStep; ++lane)
          ahead = Sub(ahead, VecFromMask(di, Gt(Set(di, rivals[j + lane]), own)));
      }
      for (int lane = 0; lane < kStep - 1; ++lane) {
        const auto ties = AndNot(FirstN(di, lane + 1), Eq(Set(di, rivals[i + lane]), own));
        ahead = Sub(ahead, VecFromMask(di, ties));
      }
      Store(ahead, di, keys + i);
      Store(Add(own, Set(di, 1)), di, rivals + i);  // They win their ties with all that follow.
    }
  }

  Candidates all_{};
  int64_t size_ = 0;
  int64_t left_ = 0;
  int32_t ceiling_ = kGone;
  int64_t step_per_key_ = 1 << 13;  // A guess, which starts at a thousandth of the best score.
};

}  // namespace foveal::cpu::HWY_NAMESPACE::unsorted
HWY_AFTER_NAMESPACE();

#endif
