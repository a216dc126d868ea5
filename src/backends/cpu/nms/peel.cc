// A detector gives many boxes for each object. Then it is cheaper not to sort them: take the best
// that is left, and strike out what it overlaps in one pass without branches, which also finds the
// next best.

#include "backends/cpu/nms/peel.h"

#include "core/buffer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/nms/peel.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/boxes/blocks-inl.h"
#include "backends/cpu/compress-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kRoundsBetweenCounts = 4;
/// Sorting a box and testing it against the survivors takes as long as so many vectors of a pass.
constexpr int64_t kStepsLikeOneBox = 12;

/// The boxes that are left, in the order of their rows, as one array a field.
class Field {
  using D = Tag<float>;
  using DU = Tag<uint32_t>;
  static constexpr int64_t kStep = kLanes<D>;
  /// A key rises with the score, and is 0 for a box that is out.
  enum Plane { kX1, kY1, kX2, kY2, kArea, kKey, kRow, kLabel, kPlanes };

 public:
  Field(const NmsImage& image, Scratch& scratch)
      : size_(round_up(image.count, kStep)),
        pitch_(round_up(size_, 32) + 16),  // The odd cache line keeps planes in different sets.
        planes_(image.call.classes ? kPlanes : kLabel),
        data_(scratch.take<uint32_t>(planes_ * pitch_)),
        threshold_(static_cast<float>(image.call.iou_threshold)) {
    read_scores(image);
    read_boxes(image);
  }

  /// Fails if a label does not fit a lane.
  template <class Label>
  bool read_labels(const ConstView classes, const NmsImage& image) {
    uint32_t* const labels = plane(kLabel);
    bool all_fit = true;
    for (int64_t i = 0; i < image.count; ++i) {
      const auto label = load<Label>(classes, (image.begin + i) * classes.strides[0]);
      labels[i] = static_cast<uint32_t>(label);
      all_fit &= label == static_cast<int32_t>(label);
    }
    std::fill(labels + image.count, labels + size_, 0);
    return all_fit;
  }

  bool is_empty() const { return best_key_ == 0; }
  int64_t steps_of_a_pass() const { return size_ / kStep; }

  /// Takes out the best box and all that it suppresses. Returns its row.
  uint32_t take_best() {
    const DU du;
    uint32_t* const keys = plane(kKey);
    int64_t best = 0;
    while (AllFalse(du, Eq(Load(du, keys + best), Set(du, best_key_)))) best += kStep;
    best += FindFirstTrue(du, Eq(Load(du, keys + best), Set(du, best_key_)));
    keys[best] = 0;
    planes_ == kPlanes ? strike_around<true>(best) : strike_around<false>(best);
    return plane(kRow)[best];
  }

  /// Counts the boxes that are left, and closes the gaps once that pays.
  int64_t tidy() {
    const DU du;
    int64_t left = 0;
    for (int64_t i = 0; i < size_; i += kStep)
      left += static_cast<int64_t>(CountTrue(du, is_in(i)));
    if (4 * round_up(left, kStep) > 3 * size_ || size_ < 4 * kStep) return left;
    for (int64_t from = 0, to = 0; from < size_; from += kStep) {
      const auto stays = is_in(from);
      for (int i = 0; i < planes_; ++i)
        StoreU(compress(du, Load(du, plane(i) + from), stays), du, plane(i) + to);
      to += static_cast<int64_t>(CountTrue(du, stays));
    }
    size_ = round_up(left, kStep);
    std::fill(plane(kKey) + left, plane(kKey) + size_, 0);
    return left;
  }

  int64_t list_rows(uint32_t* rows, int64_t room) const {
    int64_t count = 0;
    for (int64_t i = 0; i < size_ && count < room; ++i) {
      rows[count] = plane(kRow)[i];
      count += plane(kKey)[i] != 0 ? 1 : 0;
    }
    return count;
  }

 private:
  uint32_t* plane(int which) const { return data_ + which * pitch_; }
  float* floats(int which) const { return reinterpret_cast<float*>(plane(which)); }

  HWY_INLINE hn::Mask<DU> is_in(int64_t first) const {
    return Not(Eq(Load(DU(), plane(kKey) + first), Zero(DU())));
  }

  /// Leaves them where their keys will be.
  void read_scores(const NmsImage& image) {
    const ConstView scores = image.call.scores;
    const int64_t count = image.count;
    float* const to = floats(kKey);
    visit_float(scores.dtype, [&]<class T>(T) HWY_ATTR {
      if constexpr (!std::is_same_v<T, double>) {
        if (scores.strides[0] == 1 && is_aligned(scores))
          return copy_run(address_of<T>(scores) + image.begin, to, count);
      }
      for (int64_t i = 0; i < count; ++i)
        to[i] = convert<float>(load<T>(scores, (image.begin + i) * scores.strides[0]));
    });
    std::fill(to + count, to + size_, std::numeric_limits<float>::quiet_NaN());
  }

  void read_boxes(const NmsImage& image) {
    const D d;
    const DU du;
    const backend::Nms& call = image.call;
    const auto least = Set(d, static_cast<float>(call.score_threshold.value_or(0)));
    auto best = Zero(du);
    Blocks<float> blocks(call.boxes);
    for (int64_t first = 0; first < image.count; first += kBlockBoxes) {
      const int64_t count = std::min(kBlockBoxes, image.count - first);
      const float* const block = blocks.read(image.begin + first, count);
      for (int64_t i = first; i < first + count; i += kStep) {
        const auto axes = load_axes(d, block + 4 * (i - first));
        const Axis<D> x = converted(d, call.box_format, BoxFormat::Xyxy, axes[0]);
        const Axis<D> y = converted(d, call.box_format, BoxFormat::Xyxy, axes[1]);
        const auto area = Mul(Sub(x.second, x.first), Sub(y.second, y.first));
        const auto is_upright = And(Gt(x.second, x.first), Gt(area, Zero(d)));
        Store(x.first, d, floats(kX1) + i);
        Store(y.first, d, floats(kY1) + i);
        Store(x.second, d, floats(kX2) + i);
        Store(y.second, d, floats(kY2) + i);
        // With NaN for an area, a box overlaps nothing.
        Store(IfThenElse(is_upright, area, NaN(d)), d, floats(kArea) + i);
        Store(Add(Iota(du, 0), Set(du, static_cast<uint32_t>(i))), du, plane(kRow) + i);

        const auto score = Add(Load(d, floats(kKey) + i), Zero(d));  // Both zeros tie.
        const auto passes = call.score_threshold ? Gt(score, least) : Eq(score, score);
        const auto flip = BroadcastSignBit(BitCast(hn::RebindToSigned<D>(), score));
        const auto key =
            IfThenElseZero(RebindMask(du, And(passes, are_finite(x, y))),
                           Xor(BitCast(du, score), Or(BitCast(du, flip), Set(du, 1U << 31))));
        Store(key, du, plane(kKey) + i);
        best = Max(best, key);
      }
    }
    best_key_ = GetLane(MaxOfLanes(du, best));
  }

  /// The steps of iou(), but that a negative height stays, and makes the result negative.
  template <bool kByClass>
  HWY_NOINLINE void strike_around(int64_t survivor) {
    const D d;
    const DU du;
    const float* const x1s = floats(kX1);
    const float* const y1s = floats(kY1);
    const float* const x2s = floats(kX2);
    const float* const y2s = floats(kY2);
    const float* const areas = floats(kArea);
    const uint32_t* const labels = plane(kLabel);
    uint32_t* const keys = plane(kKey);
    const auto x1 = Set(d, x1s[survivor]);
    const auto y1 = Set(d, y1s[survivor]);
    const auto x2 = Set(d, x2s[survivor]);
    const auto y2 = Set(d, y2s[survivor]);
    const auto area = Set(d, areas[survivor]);
    const auto label = Set(du, kByClass ? labels[survivor] : 0);
    const auto threshold = Set(d, threshold_);
    auto best = Zero(du);
    for (int64_t i = 0, size = size_; i < size; i += kStep) {
      const auto width = Sub(Min(x2, Load(d, x2s + i)), Max(x1, Load(d, x1s + i)));
      const auto height = Sub(Min(y2, Load(d, y2s + i)), Max(y1, Load(d, y1s + i)));
      const auto intersection = Mul(Max(width, Zero(d)), height);
      const auto both = Add(area, Load(d, areas + i));
      auto overlaps = RebindMask(du, Gt(Div(intersection, Sub(both, intersection)), threshold));
      if constexpr (kByClass) overlaps = And(overlaps, Eq(label, Load(du, labels + i)));
      const auto key = IfThenZeroElse(overlaps, Load(du, keys + i));
      Store(key, du, keys + i);
      best = Max(best, key);
    }
    best_key_ = GetLane(MaxOfLanes(du, best));
  }

  int64_t size_;  // Whole vectors, with the gaps.
  int64_t pitch_;
  int planes_;
  uint32_t* data_;
  float threshold_;
  uint32_t best_key_ = 0;
};

}  // namespace

std::optional<Peeled> peel_field(const Context& context, const NmsImage& image, int64_t* keep,
                                 uint32_t* undecided) {
  Scratch scratch(context);
  Field field(image, scratch);
  const auto& classes = image.call.classes;
  if (classes && !visit_index(classes->dtype, [&]<class Label>(Label) HWY_ATTR {
        return field.read_labels<Label>(*classes, image);
      })) {
    return std::nullopt;
  }
  int64_t kept = 0;
  for (int64_t left = field.tidy();;) {
    const int64_t steps = kRoundsBetweenCounts * field.steps_of_a_pass();
    for (int round = 0; round < kRoundsBetweenCounts; ++round) {
      if (field.is_empty() || kept == image.most) return Peeled{kept, 0};
      keep[kept++] = field.take_best();
    }
    const int64_t before = std::exchange(left, field.tidy());
    if ((before - left) * kStepsLikeOneBox < steps)
      return Peeled{kept, field.list_rows(undecided, left)};
  }
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(peel_field);

bool can_peel(const backend::Nms& call) {
  return call.scores.dtype != DType::Float64 && !call.is_float64() && call.iou_threshold < 1;
}

std::optional<Peeled> peel(const Context& context, const NmsImage& image, int64_t* keep,
                           uint32_t* undecided) {
  return HWY_DYNAMIC_DISPATCH(peel_field)(context, image, keep, undecided);
}

}  // namespace foveal::cpu
#endif
