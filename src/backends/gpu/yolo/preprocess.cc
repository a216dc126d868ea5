#include "backends/gpu/executor.h"
#include "foveal/backend/yolo_preprocess.h"

namespace foveal::gpu {

#include "backends/gpu/yolo/preprocess.cl"

namespace {

static_assert(BLOCK_THREADS == 256, "letterbox_images has a thread per grey level");

/// As [N, H, W, 3], the first image and those after it that continue a stack: they have its size
/// and place in the output, and lie at equal distances in its buffer.
ConstView leading_stack(std::span<const backend::YoloPreprocess::Image> images) {
  const auto& [pixels, resized, left, top] = images.front();
  const int64_t step = images.size() > 1 ? images[1].pixels.byte_offset - pixels.byte_offset : 0;
  int64_t count = 1;
  for (const auto& next : images.subspan(1)) {
    if (next.pixels.buffer != pixels.buffer ||
        next.pixels.byte_offset != pixels.byte_offset + count * step ||
        next.pixels.shape != pixels.shape || next.pixels.strides != pixels.strides ||
        next.resized != resized || next.left != left || next.top != top) {
      break;
    }
    ++count;
  }
  ConstView stack = pixels;
  stack.shape = {count, pixels.shape[0], pixels.shape[1], 3};
  stack.strides = {step, pixels.strides[0], pixels.strides[1], pixels.strides[2]};
  return stack;
}

}  // namespace

template <>
void kernel(const Context& context, const backend::YoloPreprocess& call) {
  Executor exec(context, call.out.device);
  const View out = exec.output(call.out);
  const int64_t tiles =
      ceil_div(out.shape[2], LETTERBOX_ROWS) * ceil_div(out.shape[3], LETTERBOX_COLUMNS);
  const bool is_bicubic = call.interpolation == yolo::Interpolation::Bicubic;
  for (int64_t n = 0; n < std::ssize(call.images);) {
    const auto& image = call.images[n];
    const Letterboxing options{
        {static_cast<i32>(image.resized.height), static_cast<i32>(image.resized.width)},
        {static_cast<i32>(image.top), static_cast<i32>(image.left)},
        call.pad_value,
        {call.mean[0], call.mean[1], call.mean[2]},
        {call.std[0], call.std[1], call.std[2]}};
    const ConstView stack = leading_stack(call.images.subspan(n));
    const int64_t count = stack.shape[0];
    exec.launch(kKernel<letterbox_images>, Blocks{count * tiles, out.dtype, is_bicubic ? 1 : 0},
                stack, options, out.sliced(0, n, n + count));
    n += count;
  }
  exec.finish();
}

}  // namespace foveal::gpu
