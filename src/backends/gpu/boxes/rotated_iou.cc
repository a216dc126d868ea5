#include "backends/gpu/executor.h"
#include "foveal/backend/rotated.h"

namespace foveal::gpu {

#include "backends/gpu/boxes/rotated_iou.cl"

template <>
void kernel(const Context& context, const backend::RotatedIou& call) {
  Executor exec(context, call.out.device);
  const ConstView a = exec.input(call.a);
  const ConstView b = exec.input(call.b);
  const View out = exec.output(call.out);
  if (call.is_paired()) {
    exec.launch(kKernel<rotated_overlap_pairs>, Threads{out.size(), call.arithmetic_type()}, a, b,
                call.overlap, call.is_flat, out);
  } else {
    const int64_t tiles =
        ceil_div(out.shape[0], ROTATED_TILE_ROWS) * ceil_div(out.shape[1], ROTATED_TILE_COLUMNS);
    exec.launch(kKernel<rotated_overlap_matrix>, Blocks{tiles, call.arithmetic_type()}, a, b,
                call.overlap, call.is_flat, out);
  }
  exec.finish();
}

}  // namespace foveal::gpu
