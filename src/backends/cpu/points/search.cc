#include "backends/kernels.h"
#include "foveal/backend/points.h"

namespace foveal::reference {
template <>
void kernel(const Context& context, const backend::FarthestPoints& call);
template <>
void kernel(const Context& context, const backend::NearestPoints& call);
template <>
RaggedTensor kernel(const Context& context, const backend::BallQuery& call);
template <>
void kernel(const Context& context, const backend::BallQueryPadded& call);
}  // namespace foveal::reference

namespace foveal::cpu {

template <>
void kernel(const Context& context, const backend::FarthestPoints& call) {
  reference::kernel(context, call);
}

template <>
void kernel(const Context& context, const backend::NearestPoints& call) {
  reference::kernel(context, call);
}

template <>
RaggedTensor kernel(const Context& context, const backend::BallQuery& call) {
  return reference::kernel(context, call);
}

template <>
void kernel(const Context& context, const backend::BallQueryPadded& call) {
  reference::kernel(context, call);
}

}  // namespace foveal::cpu
