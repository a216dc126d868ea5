#include "backends/gpu/executor.h"
#include "foveal/backend/boxes.h"

namespace foveal::gpu {

#include "backends/gpu/boxes/iou.cl"

template <>
void kernel(const Context& context, const backend::BoxIou& call) {
  Executor exec(context, call.out.device);
  exec.launch(kKernel<pairwise_ious>, Threads{call.out.size(), call.arithmetic_type()},
              exec.input(call.boxes1), exec.input(call.boxes2), call.box_format,
              exec.output(call.out));
  exec.finish();
}

}  // namespace foveal::gpu
