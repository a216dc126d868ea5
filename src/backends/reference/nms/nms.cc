#include "backends/kernels.h"
#include "backends/reference/nms/greedy.h"

namespace foveal::reference {

template <>
void kernel(const Context& /*context*/, const backend::Nms& call) {
  call.is_float64() ? greedy_nms<UprightIou<double>>(call) : greedy_nms<UprightIou<float>>(call);
}

template <>
void kernel(const Context& /*context*/, const backend::RotatedNms& call) {
  call.is_float64() ? greedy_nms<RotatedIou<double>>(call) : greedy_nms<RotatedIou<float>>(call);
}

}  // namespace foveal::reference
