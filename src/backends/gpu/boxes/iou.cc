#include "backends/gpu/executor.h"
#include "foveal/backend/boxes.h"

namespace foveal::gpu {

#include "backends/gpu/boxes/iou.cl"

template <>
void kernel(const Context& context, const backend::BoxIou& call) {
  Executor exec(context, call.out.device);
  const ConstView boxes1 = exec.input(call.boxes1);
  const ConstView boxes2 = exec.input(call.boxes2);
  const View out = exec.output(call.out);
  if (call.is_paired()) {
    exec.launch(kKernel<paired_ious>, Threads{out.size(), call.arithmetic_type()}, boxes1, boxes2,
                call.box_format, call.overlap, out);
  } else {
    // Sixteen pairs per thread: a rough estimate of what repays the reading of its boxes.
    constexpr int kTilePairs = 16 * BLOCK_THREADS;
    const Dims& shape = out.shape;
    const int column_bits = bits_for(std::min<int64_t>(shape[1], BLOCK_THREADS));
    const int tile_rows = std::min(kTilePairs >> column_bits, BLOCK_THREADS);
    const int64_t tiles = ceil_div(shape[0], tile_rows) * ceil_div(shape[1], 1 << column_bits);
    exec.launch(kKernel<pairwise_ious>, Blocks{tiles, call.arithmetic_type()}, boxes1, boxes2,
                call.box_format, call.overlap, out, tile_rows, column_bits);
  }
  exec.finish();
}

}  // namespace foveal::gpu
