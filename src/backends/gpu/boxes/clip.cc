#include "backends/gpu/executor.h"
#include "foveal/backend/box_clip.h"

namespace foveal::gpu {

#include "backends/gpu/boxes/clip.cl"

template <>
void kernel(const Context& context, const backend::BoxClip& call) {
  const int64_t count = call.boxes.size() / 4;
  std::vector<int64_t> offsets(call.offsets.begin(), call.offsets.end());
  for (int64_t& offset : offsets) offset *= count / call.boxes.shape[0];
  std::vector<Scalar> limits;
  for (const auto& [x, y] : call.limits) limits.insert(limits.end(), {scalar_of(x), scalar_of(y)});

  Executor exec(context, call.boxes.device);
  const ConstView boxes = exec.input(call.boxes);
  const View out = exec.output(call.out);
  const int last = boxes.rank() - 1;
  exec.launch(kKernel<clip_boxes>, Threads{count, boxes.dtype}, boxes, out, exec.upload(offsets),
              exec.upload(limits), call.limits.size(), count,
              has_quads(boxes, last) && has_quads(out, last));
  exec.finish();
}

}  // namespace foveal::gpu
