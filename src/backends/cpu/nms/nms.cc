// NMS with the IoU of upright boxes as its overlap test.
//
// With k = t / (1 + t), IoU > t is equivalent to intersection > k * (sum of areas). That form needs
// no division, and decides all pairs but those within rounding error of the threshold.

#include <limits>

#include "backends/cpu/nms/ios_nms.h"
#include "backends/cpu/nms/select.h"
#include "backends/kernels.h"

#define HWY_TARGET_INCLUDE "backends/cpu/nms/nms.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/nms/suppress-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class T>
class SimdUprightIou : public UprightIou<T> {
  using D = BlockTag<T>;
  using V = hn::Vec<D>;
  using Limits = std::numeric_limits<T>;

 public:
  static constexpr Unit kSplitUnit = Unit::MeanSide;
  class SurvivorList;

  explicit SimdUprightIou(const backend::Nms& call) : UprightIou<T>(call) {
    // may_exceed() and iou() round some twenty times each, by half an epsilon at most.
    const T lowered = this->threshold * (1 - 32 * Limits::epsilon());
    low_k_ = lowered / (1 + lowered);
  }

  T min_iou() const { return this->threshold; }

  HWY_INLINE hn::Mask<D> exceeds_lanes(V intersection, V area_a, V area_b) const {
    return Gt(iou_of_areas(intersection, area_a, area_b), Set(D(), this->threshold));
  }

  HWY_INLINE hn::Mask<D> may_exceed(const BasicBox<T>& box, const BestCase<D>& best) const {
    const D d;
    const V max = Set(d, Limits::max());
    // The margin covers products that underflow.
    const V own_term = Set(d, low_k_ * box_area(box) - 8 * Limits::denorm_min());
    const auto may = Ge(best.intersection, MulAdd(Set(d, low_k_), Min(best.area, max), own_term));
    if (HWY_LIKELY(box_area(box) <= Limits::max() / 1024)) return may;
    // Where the sum of the areas overflows, the IoU is 0.
    return AndNot(Gt(Add(Set(d, box_area(box)), best.min_area), max), may);
  }

 private:
  T low_k_;
};

template <class T>
class SimdUprightIou<T>::SurvivorList {
  /// The capacity: testing a box against so many blocks costs about as much as adding it to a tree.
  static constexpr int64_t kBlocks = std::max<int64_t>(kLanes<D>, 2);

 public:
  explicit SurvivorList(const SimdUprightIou& test)
      : test_(test), k_(test.threshold / (1 + test.threshold)) {}

  bool is_full() const { return size_ == kBlocks * kBlockSize; }

  /// Whether a box is not inverted, and of a size at which nothing underflows or overflows, not
  /// even its ratio to another such.
  static bool accepts(const BasicBox<T>& box) {
    return box.x2 > box.x1 && box_area(box) > 1e-15F && box_area(box) < 1e15F;
  }

  void add(const BasicBox<T>& box) {
    Block& block = blocks_[size_ / kBlockSize];
    const int64_t lane = size_++ % kBlockSize;
    if (lane == 0) block = {};  // An empty box overlaps nothing.
    int plane = 0;
    for (const T corner : {box.x1, box.y1, box.x2, box.y2})
      block.boxes[plane++ * kBlockSize + lane] = corner;
    block.k_areas[lane] = k_ * box_area(box);
  }

  HWY_INLINE bool suppresses(const BasicBox<T>& box) const {
    constexpr T kMargin = 1e-5F;  // Of k: 84 float32 epsilons, well above the rounding error.
    const D d;
    const auto possibly = Set(d, (k_ - kMargin) * box_area(box));
    const auto surely = Set(d, (k_ + kMargin) * box_area(box));
    const auto lanes = BoxLanes<D>::broadcast(box);
    const Block* block = blocks_.data();
    for (int64_t left = size_; left > 0; left -= kBlockSize, ++block) {
      for (int i = 0; i < kBlockSize; i += kLanes<D>) {
        const auto common =
            intersect(BoxLanes<D>::load_planar(block->boxes + i, kBlockSize), lanes);
        const auto excess = MulSub(common.width, common.height, Load(d, block->k_areas + i));
        if (AllFalse(d, Gt(excess, possibly))) continue;
        if (!AllFalse(d, Gt(excess, surely)) ||
            suppressed_among(test_, box, block->boxes, kBlockSize, kBlockSize) != 0)
          return true;
      }
    }
    return false;
  }

 private:
  struct alignas(kCacheLine) Block {
    T boxes[4 * kBlockSize];
    T k_areas[kBlockSize];
  };

  std::array<Block, kBlocks> blocks_;
  int64_t size_ = 0;
  SimdUprightIou test_;
  T k_;
};

}  // namespace

void upright_nms(const Context& context, const backend::Nms& call) {
  if (call.is_float64()) return greedy_nms<SimdUprightIou<double>>(context, call);
  greedy_nms<SimdUprightIou<float>>(context, call);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(upright_nms);

template <>
void kernel(const Context& context, const backend::Nms& call) {
  if (call.overlap == Overlap::Ios) return ios_nms(context, call);
  HWY_DYNAMIC_DISPATCH(upright_nms)(context, call);
}

}  // namespace foveal::cpu
#endif
