#include "foveal/backend/yolo_preprocess.h"

#include <algorithm>
#include <cmath>

#include "foveal/yolo.h"
#include "ops/yolo/preset.h"

namespace foveal::yolo {
namespace {

using backend::YoloPreprocess;

/// A checked image as [H, W, 3], with its channels in the network's order.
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

double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

/// In the float64 steps that the detectors were trained with.
Size2d resized_size(const Preset& preset, Size2d image) {
  if (preset.resize == Resize::Stretch) return preset.size;
  const double scale =
      std::min(ratio(preset.size.width, image.width), ratio(preset.size.height, image.height));
  const auto side = [&](int64_t pixels, int64_t most) {
    const double exact = static_cast<double>(pixels) * scale;
    const double whole = preset.rounding == Rounding::Down ? exact : std::nearbyint(exact);
    return std::clamp<int64_t>(static_cast<int64_t>(whole), 1, most);
  };
  return {side(image.height, preset.size.height), side(image.width, preset.size.width)};
}

/// A letterbox without its padding.
Letterbox scaled(const Preset& preset, Size2d image) {
  const Size2d resized = resized_size(preset, image);
  return {image, resized, preset.size, ratio(resized.width, image.width),
          ratio(resized.height, image.height)};
}

Size2d input_size_for(const Preset& preset, std::span<const Letterbox> letterboxes) {
  if (preset.pad_multiple == 0 || letterboxes.empty()) return preset.size;
  Size2d needed;
  for (const Letterbox& letterbox : letterboxes) {
    needed = {std::max(needed.height, letterbox.resized_size.height),
              std::max(needed.width, letterbox.resized_size.width)};
  }
  return {needed.height + (preset.size.height - needed.height) % preset.pad_multiple,
          needed.width + (preset.size.width - needed.width) % preset.pad_multiple};
}

/// A checked call, without its output.
class Plan {
 public:
  Plan(const Context& context, std::span<const ConstView> images, const Preset& preset,
       const PreprocessOptions& options)
      : call_(context, YoloPreprocess::kName), preset_(preset), dtype_(options.dtype) {
    check_preset(call_, preset);
    check_enum(call_, "channel_order", options.channel_order, ChannelOrder::Bgr);
    if (!kFloatTypes.contains(dtype_)) {
      call_.fail(ErrorKind::InvalidType, text("dtype must be ", kFloatTypes, ", got ", dtype_));
    }
    call_.check_range("the number of images", std::ssize(images), 0, kMaxImages);
    const bool reversed = options.channel_order != preset.channel_order;
    for (size_t i = 0; i < images.size(); ++i) {
      const ConstView pixels = pixels_of(call_, name_of_image(i), images[i], reversed);
      letterboxes_.push_back(scaled(preset, {pixels.shape[0], pixels.shape[1]}));
      images_.push_back({pixels, letterboxes_.back().resized_size, 0, 0});
    }
    const Size2d input = input_size_for(preset, letterboxes_);
    shape_ = {std::ssize(images), 3, input.height, input.width};
    for (size_t i = 0; i < images.size(); ++i) {
      letterboxes_[i].input_size = input;
      if (preset.resize != Resize::Center) continue;
      images_[i].left = letterboxes_[i].left = (input.width - images_[i].resized.width) / 2;
      images_[i].top = letterboxes_[i].top = (input.height - images_[i].resized.height) / 2;
    }
  }

  Tensor allocate() const { return call_.allocate(shape_, dtype_); }

  void check_output(const View& out) {
    call_.check_output("out", out, shape_, dtype_, {});
    for (size_t i = 0; i < images_.size(); ++i) {
      call_.check_output("out", out, shape_, dtype_, {{name_of_image(i), images_[i].pixels}});
    }
  }

  std::vector<Letterbox> run(const View& out) {
    if (!images_.empty()) {
      call_.run(YoloPreprocess{images_, preset_.interpolation,
                               static_cast<uint8_t>(preset_.pad_value), preset_.mean, preset_.std,
                               out});
    }
    return std::move(letterboxes_);
  }

 private:
  static std::string name_of_image(size_t index) { return "images[" + std::to_string(index) + "]"; }

  Call call_;
  const Preset& preset_;
  DType dtype_;
  Dims shape_;
  std::vector<YoloPreprocess::Image> images_;
  std::vector<Letterbox> letterboxes_;
};

/// The images of a stack, or else the one image.
std::span<const ConstView> unstacked(Call& call, const ConstView& images) {
  if (images.rank() != 4) return {&images, 1};
  call.check_input("images", images, {DType::UInt8});
  call.check_range("the number of images", images.shape[0], 0, kMaxImages);
  const std::span<ConstView> each = call.take<ConstView>(images.shape[0]);
  for (int64_t i = 0; i < images.shape[0]; ++i) {
    each[i] = images.sliced(0, i, i + 1);
    each[i].shape = {images.shape[1], images.shape[2], images.shape[3]};
    each[i].strides = {images.strides[1], images.strides[2], images.strides[3]};
  }
  return each;
}

}  // namespace

Preprocessed preprocess(const Context& context, std::span<const ConstView> images,
                        const Preset& preset, const PreprocessOptions& options) {
  Plan plan(context, images, preset, options);
  Tensor batch = plan.allocate();
  return {batch, plan.run(batch)};
}

std::vector<Letterbox> preprocess(const Context& context, std::span<const ConstView> images,
                                  const Preset& preset, const PreprocessOptions& options,
                                  const View& out) {
  Plan plan(context, images, preset, options);
  plan.check_output(out);
  return plan.run(out);
}

Preprocessed preprocess(const Context& context, const ConstView& images, const Preset& preset,
                        const PreprocessOptions& options) {
  Call call(context, YoloPreprocess::kName);
  return preprocess(context, unstacked(call, images), preset, options);
}

std::vector<Letterbox> preprocess(const Context& context, const ConstView& images,
                                  const Preset& preset, const PreprocessOptions& options,
                                  const View& out) {
  Call call(context, YoloPreprocess::kName);
  return preprocess(context, unstacked(call, images), preset, options, out);
}

}  // namespace foveal::yolo
