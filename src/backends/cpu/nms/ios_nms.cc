// NMS of upright boxes by their intersection over the smaller area.

#include "backends/cpu/nms/ios_nms.h"

#include <limits>

#include "backends/cpu/nms/select.h"

#define HWY_TARGET_INCLUDE "backends/cpu/nms/ios_nms.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/nms/suppress-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct SimdUprightIos : UprightIos<T> {
  using D = BlockTag<T>;
  using V = hn::Vec<D>;
  using Limits = std::numeric_limits<T>;
  using UprightIos<T>::UprightIos;
  static constexpr Unit kSplitUnit = Unit::ShortestSide;

  T min_iou() const { return 0; }

  HWY_INLINE hn::Mask<D> exceeds_lanes(V intersection, V area_a, V area_b) const {
    const D d;
    return AndNot(IsNaN(Add(area_a, area_b)),
                  Gt(Div(intersection, Min(area_a, area_b)), Set(d, this->threshold)));
  }

  /// The overlap is the larger of the shares that the intersection has of each box.
  HWY_INLINE hn::Mask<D> may_exceed(const BasicBox<T>& box, const BestCase<D>& best) const {
    const D d;
    // This and ios() round some twenty times each, by half an epsilon at most.
    const V lowered = Set(d, this->threshold * (1 - 32 * Limits::epsilon()));
    const V needed = Mul(lowered, Min(best.area, Set(d, box_area(box))));
    // Where an intersection of that share would underflow, rounding is coarser.
    const auto underflows =
        Lt(Mul(lowered, Min(best.min_area, Set(d, box_area(box)))), Set(d, Limits::min()));
    return Or(Ge(best.intersection, needed), underflows);
  }
};

}  // namespace

void upright_ios_nms(const Context& context, const backend::Nms& call) {
  if (call.is_float64()) return greedy_nms<SimdUprightIos<double>>(context, call);
  greedy_nms<SimdUprightIos<float>>(context, call);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(upright_ios_nms);

void ios_nms(const Context& context, const backend::Nms& call) {
  HWY_DYNAMIC_DISPATCH(upright_ios_nms)(context, call);
}

}  // namespace foveal::cpu
#endif
