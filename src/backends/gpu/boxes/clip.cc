#include "backends/kernels.h"
#include "foveal/backend/box_clip.h"

#include "backends/gpu/job.h"

namespace foveal::gpu {
namespace {

void box_clip(const Context& context, const backend::BoxClip& call) {
  const int64_t count = call.boxes.size() / 4;
  std::vector<int64_t> offsets(call.offsets.begin(), call.offsets.end());
  for (int64_t& offset : offsets) offset *= count / call.boxes.shape[0];
  std::vector<Number> limits;
  for (const auto& [x, y] : call.limits) limits.insert(limits.end(), {number_of(x), number_of(y)});

  Job job(context, call.boxes.device);
  const ConstView boxes = job.input(call.boxes);
  const View out = job.output(call.out);
  const int last = boxes.rank() - 1;
  job.launch({"clip_boxes", boxes.dtype}, count, job.walk(boxes), job.walk(out), job.table(offsets),
             job.table(limits), call.limits.size(), count,
             has_quads(boxes, last) && has_quads(out, last));
  job.finish();
}

}  // namespace

template <>
backend::Kernel<backend::BoxClip> kernel() {
  return {box_clip};
}

}  // namespace foveal::gpu
