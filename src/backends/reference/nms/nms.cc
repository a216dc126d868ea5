#include "backends/kernels.h"
#include "backends/reference/nms/greedy.h"

namespace foveal::reference {
namespace {

template <template <class> class Test, class Call>
void nms_by(const Call& call) {
  call.is_float64() ? greedy_nms<Test<double>>(call) : greedy_nms<Test<float>>(call);
}

}  // namespace

template <>
void kernel(const Context& /*context*/, const backend::Nms& call) {
  call.overlap == Overlap::Ios ? nms_by<UprightIos>(call) : nms_by<UprightIou>(call);
}

template <>
void kernel(const Context& /*context*/, const backend::RotatedNms& call) {
  nms_by<RotatedOverlap>(call);
}

}  // namespace foveal::reference
