// NMS with the IoU of rotated boxes as its overlap test. Vectors rule out pairs by their bounds and
// areas, and the few that remain are tested one at a time.

#include "backends/cpu/nms/select.h"
#include "backends/kernels.h"

#define HWY_TARGET_INCLUDE "backends/cpu/nms/rotated_nms.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/nms/suppress-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct SimdRotatedIou : RotatedIou<T> {
  using D = BlockTag<T>;
  using RotatedIou<T>::RotatedIou;

  /// An IoU is at most the footprints' intersection over the larger footprint, in 3D too. That
  /// intersection is at most the smaller footprint, and at most the intersection of the bounds.
  HWY_INLINE hn::Mask<D> may_exceed(const BasicRotatedBox<T>& box, const BestCase<D>& best) const {
    constexpr T kMargin = 1e-4F;  // Well above the rounding error of an IoU, even near underflow.
    const auto area = Set(D(), footprint_area(box));
    return Ge(Min(best.intersection, area),
              Mul(Set(D(), this->threshold - kMargin), Max(best.min_area, area)));
  }
};

}  // namespace

void rotated_nms(const Context& context, const backend::RotatedNms& call) {
  if (call.is_float64()) return greedy_nms<SimdRotatedIou<double>>(context, call);
  greedy_nms<SimdRotatedIou<float>>(context, call);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(rotated_nms);

template <>
void kernel(const Context& context, const backend::RotatedNms& call) {
  HWY_DYNAMIC_DISPATCH(rotated_nms)(context, call);
}

}  // namespace foveal::cpu
#endif
