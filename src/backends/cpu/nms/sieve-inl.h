// Finds, in four lookups, which of up to 64 survivors may suppress a box.
//
// For an IoU above t, each edge of the box must lie near the same edge of the survivor: inside it
// by less than 1 - t of the survivor's side, and outside by less than (1 - t) / t. So each of the
// four coordinates is cut into bins, and a bin's word has a bit for each survivor that allows it.

#if defined(FOVEAL_NMS_SIEVE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_NMS_SIEVE_INL_H
#undef FOVEAL_NMS_SIEVE_INL_H
#else
#define FOVEAL_NMS_SIEVE_INL_H
#endif

#include "backends/cpu/nms/pool-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE::unsorted {

class Sieve {
 public:
  /// Candidates per call of sift(), at most. Its arrays and theirs then stay in the L1 cache.
  static constexpr int kBatch = 256;

  /// A box is suppressed only at an IoU above `min_iou`.
  explicit Sieve(float min_iou) : min_iou_(min_iou) {}

  /// The first call also fits the bins to the pool.
  HWY_NOINLINE void set_survivors(const Candidates survivors, int count,
                                  const CandidatePool& pool) {
    const D d;
    const DI di;
    if (axes_[0].scale == 0) axes_ = {Axis::across(pool, 0), Axis::across(pool, 1)};
    // Of a side. The margin is far above the IoU's rounding error, unless something underflows.
    // Where it could, boxes only have to intersect.
    constexpr float kMargin = 1e-5F;
    const float inside = 1 - min_iou_ + kMargin;
    const V min_side = Set(d, min_iou_ > 1e-4F ? 1e-15F : kInfinity);
    const V outside = Set(d, inside / std::max(min_iou_, 1e-4F));
    alignas(kCacheLine) int32_t limits[4][2][kRoundSize];
    for (int i = 0; i < count; i += kStep) {
      const auto box = BoxLanes<D>::load_planar(survivors.floats(kBounds) + i, survivors.pitch);
      const auto is_precise = Gt(Min(Sub(box.x2, box.x1), Sub(box.y2, box.y1)), min_side);
      const auto set_limits = [&](int axis, V start, V end) HWY_ATTR {
        const V side = Sub(end, start);
        const V in = Mul(side, IfThenElse(is_precise, Set(d, inside), Set(d, 1 + kMargin)));
        const V out = IfThenElse(is_precise, Mul(side, outside), Set(d, kInfinity));
        Store(axes_[axis].bins(Sub(start, out)), di, limits[axis][0] + i);
        Store(axes_[axis].bins(Add(start, in)), di, limits[axis][1] + i);
        Store(axes_[axis].bins(Sub(end, in)), di, limits[axis + 2][0] + i);
        Store(axes_[axis].bins(Add(end, out)), di, limits[axis + 2][1] + i);
      };
      set_limits(0, box.x1, box.x2);
      set_limits(1, box.y1, box.y2);
      StoreInterleaved4(box.x1, box.y1, box.x2, box.y2, d, &boxes_[i].x1);
    }
    boxes_[kRoundSize] = {};
    // A bit is flipped where its range starts and after it ends. A running XOR then fills the
    // range.
    std::fill_n(words_, kWords, 0);
    for (int i = 0; i < count; ++i) {
      const uint64_t bit = uint64_t{!std::isnan(survivors.floats(kArea)[i])} << i;
      for (int edge = 0; edge < 4; ++edge) {
        words_[limits[edge][0][i] + edge] ^= bit;
        words_[limits[edge][1][i] + edge + 4] ^= bit;
      }
    }
    const hn::CappedTag<uint64_t, 4> dw;
    for (int edge = 0; edge < 4; edge += kLanes<decltype(dw)>) {
      auto running = Zero(dw);
      for (int i = edge; i < kWords; i += 4) {
        running = Xor(running, Load(dw, words_ + i));
        Store(running, dw, words_ + i);
      }
    }
    if (!survivors.has_labels()) return;
    std::fill_n(classes_, kClassBins, 0);
    labels_[kRoundSize] = 0;
    for (int i = 0; i < count; ++i) {
      labels_[i] = survivors.ints(kLabel)[i];
      classes_[labels_[i] & (kClassBins - 1)] |= uint64_t{1} << i;
    }
  }

  /// Writes for each candidate a word, with a bit for each survivor that may suppress it. `count`
  /// is a whole number of vectors.
  template <bool kByClass>
  HWY_NOINLINE void sift(const Candidates batch, int64_t count,
                         uint64_t* HWY_RESTRICT words) const {
    const D d;
    const DI di;
    const std::array axes = axes_;
    alignas(kCacheLine) int32_t bins[4][kBatch];
    for (int64_t i = 0; i < count; i += kStep) {
      for (int edge = 0; edge < 4; ++edge)
        Store(axes[edge % 2].bins(Load(d, batch.floats(kBounds + edge) + i)), di, bins[edge] + i);
    }
    const int32_t* const labels = kByClass ? batch.ints(kLabel) : nullptr;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      uint64_t word = kByClass ? classes_[labels[i] & (kClassBins - 1)] : ~uint64_t{0};
      for (int edge = 0; edge < 4; ++edge) word &= (words_ + edge)[bins[edge][i]];
      words[i] = word;
    }
  }

  /// For each of a vector of words, the box of its first survivor, or else an empty one.
  template <class Tag = D>
  HWY_INLINE BoxLanes<Tag> first_boxes(const uint64_t* words) const {
    const Tag d;
    if constexpr (kLanes<Tag> < 4) {
      return BoxLanes<Tag>::broadcast(boxes_[std::countr_zero(*words)]);
    } else {
      // A transposition within each 128 bits.
      const auto a = every_fourth(d, words);
      const auto b = every_fourth(d, words + 1);
      const auto c = every_fourth(d, words + 2);
      const auto e = every_fourth(d, words + 3);
      const std::array starts{InterleaveLower(d, a, c), InterleaveLower(d, b, e)};
      const std::array ends{InterleaveUpper(d, a, c), InterleaveUpper(d, b, e)};
      return {InterleaveLower(d, starts[0], starts[1]), InterleaveUpper(d, starts[0], starts[1]),
              InterleaveLower(d, ends[0], ends[1]), InterleaveUpper(d, ends[0], ends[1])};
    }
  }

  int32_t first_label(uint64_t word) const { return labels_[std::countr_zero(word)]; }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  /// Per coordinate. With fewer, more boxes are suspects; with more, the table takes longer to
  /// fill.
  static constexpr int kBins = 128;
  /// The last bin is where ranges end.
  static constexpr int kWords = 4 * (kBins + 1);
  static constexpr int kClassBins = 128;

  /// Maps coordinates to bins. Any map that keeps their order gives the right result.
  struct Axis {
    /// Adding it leaves a float's whole part in its low bits.
    static constexpr float kShift = 0x1p23F;

    /// The bins span a sample of the pool, and the outer two take what lies beyond. Each lane finds
    /// a range, and their common part has no outliers.
    static HWY_NOINLINE Axis across(const CandidatePool& pool, int axis) {
      constexpr int64_t kSampleVectors = 32;
      const D d;
      const Candidates all = pool.all();
      V low = Set(d, kInfinity);
      V high = Set(d, -kInfinity);
      const int64_t step = ceil_div(pool.size(), kSampleVectors * kStep) * kStep;
      for (int64_t i = 0; i < pool.size(); i += step) {
        const auto is_inert = IsNaN(Load(d, all.floats(kArea) + i));
        low = IfThenElse(is_inert, low, Min(low, Load(d, all.floats(kBounds + axis) + i)));
        high = IfThenElse(is_inert, high, Max(high, Load(d, all.floats(kBounds + axis + 2) + i)));
      }
      const float start = GetLane(MaxOfLanes(d, low));
      const float length = GetLane(MinOfLanes(d, high)) - start;
      const float least = start - 0.125F * length;
      const float scale = 4 * kBins / (1.25F * length);
      const float offset = kShift - least * scale;
      return scale > 0 && std::isfinite(offset) ? Axis{scale, offset} : Axis{1, kShift};
    }

    /// Four times the bin, which is the index of its first word. Even NaN gets one.
    HWY_INLINE hn::Vec<DI> bins(V coordinates) const {
      const D d;
      const DI di;
      constexpr auto kFirst = std::bit_cast<int32_t>(kShift);
      const auto bits = BitCast(di, MulAdd(coordinates, Set(d, scale), Set(d, offset)));
      const auto clamped = Min(Max(bits, Set(di, kFirst)), Set(di, kFirst + 4 * kBins - 1));
      return And(clamped, Set(di, 4 * kBins - 4));
    }

    float scale;
    float offset;
  };

  template <class Tag>
  HWY_INLINE hn::Vec<Tag> every_fourth(Tag d, const uint64_t* words) const {
    if constexpr (kLanes<Tag> == 4) {
      return Load(d, &boxes_[static_cast<uint32_t>(std::countr_zero(*words))].x1);
    } else {
      const hn::Half<Tag> half;
      return Combine(d, every_fourth(half, words + kLanes<Tag> / 2), every_fourth(half, words));
    }
  }

  std::array<Axis, 2> axes_{};
  float min_iou_;
  alignas(kCacheLine) uint64_t words_[kWords];  // [bin][edge]
  alignas(kCacheLine) Box boxes_[kRoundSize + 1];
  int32_t labels_[kRoundSize + 1];
  uint64_t classes_[kClassBins];
};

}  // namespace foveal::cpu::HWY_NAMESPACE::unsorted
HWY_AFTER_NAMESPACE();

#endif
