#include "backends/cpu/nms/select.h"
#include "backends/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/nms/nms.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/nms/suppress-inl.h"
#include "backends/cpu/nms/upright_iou-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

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
  HWY_DYNAMIC_DISPATCH(upright_nms)(context, call);
}

}  // namespace foveal::cpu
#endif
