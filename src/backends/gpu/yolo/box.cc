#include "backends/gpu/executor.h"
#include "foveal/backend/yolo_box.h"

namespace foveal::gpu {

#include "backends/gpu/yolo/box.cl"

template <>
void kernel(const Context& context, const backend::YoloBox& call) {
  const BoxHead head{std::ssize(call.anchors),
                     call.downsample_ratio,
                     scalar_of(call.conf_thresh),
                     scalar_of(call.scale_x_y),
                     scalar_of(call.iou_aware_factor),
                     call.iou_aware,
                     call.clip_bbox};
  std::vector<Scalar> sizes;
  for (const auto extents : {call.anchors, call.images}) {
    for (const auto& [width, height] : extents) {
      sizes.insert(sizes.end(), {scalar_of(width), scalar_of(height)});
    }
  }
  // A rough estimate: up to 32 scores per thread, in a power of two of rows, for whole sectors.
  const int64_t tile_rows = std::clamp<int64_t>(
      int64_t{32} * BLOCK_THREADS >> bits_for(call.scores.shape[2]), 1, BLOCK_THREADS);

  Executor exec(context, call.x.device);
  const View boxes = exec.output(call.boxes);
  const View scores = exec.output(call.scores);
  exec.launch(kKernel<decode_boxes_and_scores>,
              Blocks{ceil_div(boxes.size() / 4, tile_rows), call.x.dtype}, exec.input(call.x), head,
              exec.upload(sizes), boxes, has_quads(boxes, 2), scores, has_quads(scores, 2),
              tile_rows);
  exec.finish();
}

}  // namespace foveal::gpu
