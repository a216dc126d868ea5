#include "backends/gpu/executor.h"
#include "foveal/backend/box_clip.h"

namespace foveal::gpu {

#include "backends/gpu/boxes/clip.cl"

template <>
void kernel(const Context& context, const backend::BoxClip& call) {
  const int64_t count = call.boxes.size() / 4;
  const int64_t boxes_per_row = count / call.boxes.shape[0];
  std::vector<ClipImage> images(call.limits.size());
  for (size_t n = 0; n < images.size(); ++n) {
    const auto [x, y] = call.limits[n];
    images[n] = {call.offsets[n] * boxes_per_row, {scalar_of(x), scalar_of(y)}};
  }
  const auto others = std::span(images).first(images.size() - 1);

  Executor exec(context, call.boxes.device);
  const ConstView boxes = exec.input(call.boxes);
  const View out = exec.output(call.out);
  const int last = boxes.rank() - 1;
  exec.launch(kKernel<clip_boxes>, Threads{count, boxes.dtype}, boxes, out, images.back(),
              exec.upload(others), others.size(), count,
              has_quads(boxes, last) && has_quads(out, last));
  exec.finish();
}

}  // namespace foveal::gpu
