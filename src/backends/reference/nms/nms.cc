#include "backends/reference/nms/nms.h"

#include "backends/kernels.h"
#include "backends/reference/nms/greedy.h"

namespace foveal::reference {

void nms(const Context& /*context*/, const backend::Nms& call) {
  call.is_float64() ? greedy_nms<UprightIou<double>>(call) : greedy_nms<UprightIou<float>>(call);
}

template <>
backend::Kernel<backend::Nms> kernel() {
  return {nms};
}

}  // namespace foveal::reference
