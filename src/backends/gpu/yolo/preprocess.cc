#include "backends/gpu/executor.h"
#include "foveal/backend/yolo_preprocess.h"

namespace foveal::gpu {

#include "backends/gpu/yolo/preprocess.cl"

template <>
void kernel(const Context& context, const backend::YoloPreprocess& call) {
  std::array<float, 3 * 256> levels{};
  for (size_t i = 0; i < levels.size(); ++i) {
    levels[i] = (static_cast<float>(i % 256) - call.mean[i / 256]) / call.std[i / 256];
  }
  Executor exec(context, call.out.device);
  const auto table = exec.upload(levels);
  const View out = exec.output(call.out);
  for (int64_t n = 0; n < std::ssize(call.images); ++n) {
    const auto& [pixels, resized, left, top] = call.images[n];
    exec.launch(kKernel<letterbox_image>, Threads{out.shape[2] * out.shape[3], out.dtype}, pixels,
                resized.height, resized.width, top, left,
                call.interpolation == yolo::Interpolation::Bicubic, call.pad_value, table, n, out);
  }
  exec.finish();
}

}  // namespace foveal::gpu
