#include "ops/images.h"

#include "ops/yolo/preset.h"

namespace foveal::ops {

ConstView pixels_of(Call& call, const std::string& name, const ConstView& image, bool reversed) {
  call.check_input(name, image, {DType::UInt8});
  const int64_t channels = image.rank() == 2 ? 1 : image.rank() == 3 ? image.shape[2] : 0;
  if (channels != 1 && channels != 3 && channels != 4) {
    call.refuse(name, " must have shape [H, W, 3], [H, W, 4], [H, W, 1] or [H, W], got ",
                image.shape);
  }
  if (image.size() == 0 || std::max(image.shape[0], image.shape[1]) > kMaxExtent) {
    call.refuse(name, " must have sides from 1 to ", kMaxExtent, ", got ", image.shape);
  }
  const int64_t step = channels == 1 ? 0 : image.strides[2];
  ConstView pixels = image;
  pixels.shape = {image.shape[0], image.shape[1], 3};
  pixels.strides = {image.strides[0], image.strides[1], reversed ? -step : step};
  if (reversed) pixels.byte_offset += 2 * step;
  return pixels;
}

std::span<const ConstView> unstacked(Call& call, const ConstView& stack) {
  call.check_input("images", stack, {DType::UInt8});
  call.check_range("the number of images", stack.shape[0], 0, yolo::kMaxImages);
  const std::span<ConstView> each = call.take<ConstView>(stack.shape[0]);
  for (int64_t i = 0; i < stack.shape[0]; ++i) {
    each[i] = stack.sliced(0, i, i + 1);
    each[i].shape = {stack.shape[1], stack.shape[2], stack.shape[3]};
    each[i].strides = {stack.strides[1], stack.strides[2], stack.strides[3]};
  }
  return each;
}

void check_batch_type(const Call& call, DType dtype) {
  if (!kFloatTypes.contains(dtype)) {
    call.fail(ErrorKind::InvalidType, text("dtype must be ", kFloatTypes, ", got ", dtype));
  }
}

}  // namespace foveal::ops
