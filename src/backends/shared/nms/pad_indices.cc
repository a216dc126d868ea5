#include "foveal/backend/pad_indices.h"
#include "backends/kernels.h"
#include "core/elements.h"

namespace foveal::host {

template <>
void kernel(const Context& /*context*/, const backend::PadIndices& call) {
  for (int64_t item = 0; item < call.out.shape[0]; ++item) {
    const auto first = load<int64_t>(call.offsets, item);
    const int64_t count = load<int64_t>(call.offsets, item + 1) - first;
    store(call.counts, offset_of(call.counts, item), count);
    for (int64_t i = 0; i < call.out.shape[1]; ++i) {
      store(call.out, offset_of(call.out, item, i),
            i < count ? load<int64_t>(call.values, first + i) : -1);
    }
  }
}

}  // namespace foveal::host
