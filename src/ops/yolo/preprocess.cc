#include "foveal/backend/yolo_preprocess.h"

#include <algorithm>
#include <cmath>

#include "foveal/yolo.h"
#include "ops/operator.h"
#include "ops/yolo/preset.h"

namespace foveal {
namespace ops {
namespace {

using namespace yolo;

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
  const auto side = [&](int64_t pixels, int64_t limit) {
    const double exact = static_cast<double>(pixels) * scale;
    const double whole = preset.rounding == Rounding::Down ? exact : std::nearbyint(exact);
    return std::clamp<int64_t>(static_cast<int64_t>(whole), 1, limit);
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

/// The images of a stack [N, H, W, C].
std::span<const ConstView> unstacked(Call& call, const ConstView& stack) {
  call.check_input("images", stack, {DType::UInt8});
  call.check_range("the number of images", stack.shape[0], 0, kMaxImages);
  const std::span<ConstView> each = call.take<ConstView>(stack.shape[0]);
  for (int64_t i = 0; i < stack.shape[0]; ++i) {
    each[i] = stack.sliced(0, i, i + 1);
    each[i].shape = {stack.shape[1], stack.shape[2], stack.shape[3]};
    each[i].strides = {stack.strides[1], stack.strides[2], stack.strides[3]};
  }
  return each;
}

}  // namespace

struct YoloPreprocess {
  static constexpr Traits kTraits{.name = "yolo.preprocess", .is_exact = true};

  std::span<const ConstView> arrays;
  bool is_stack;  ///< Whether the one array holds all images.
  const Preset& preset;
  PreprocessOptions options;

  struct Plan {
    std::vector<backend::YoloPreprocess::Image> images;
    std::vector<Letterbox> letterboxes;
    View out;
  };

  Plan plan(Call& call) const {
    const std::span<const ConstView> images = is_stack ? unstacked(call, arrays[0]) : arrays;
    check_preset(call, preset);
    call.check_enum("channel_order", options.channel_order, ChannelOrder::Bgr);
    if (!kFloatTypes.contains(options.dtype)) {
      call.fail(ErrorKind::InvalidType,
                text("dtype must be ", kFloatTypes, ", got ", options.dtype));
    }
    call.check_range("the number of images", std::ssize(images), 0, kMaxImages);
    const bool reversed = options.channel_order != preset.channel_order;
    Plan plan;
    for (size_t i = 0; i < images.size(); ++i) {
      const ConstView pixels = pixels_of(call, item_name("images", i), images[i], reversed);
      plan.letterboxes.push_back(scaled(preset, {pixels.shape[0], pixels.shape[1]}));
      plan.images.push_back({pixels, plan.letterboxes.back().resized_size, 0, 0});
    }
    const Size2d input = input_size_for(preset, plan.letterboxes);
    for (size_t i = 0; i < images.size(); ++i) {
      Letterbox& letterbox = plan.letterboxes[i];
      letterbox.input_size = input;
      if (preset.resize != Resize::Center) continue;
      plan.images[i].left = letterbox.left = (input.width - letterbox.resized_size.width) / 2;
      plan.images[i].top = letterbox.top = (input.height - letterbox.resized_size.height) / 2;
    }
    plan.out = call.output({{std::ssize(images), 3, input.height, input.width}, options.dtype});
    return plan;
  }

  std::vector<Letterbox> run(const Call& call, Plan& plan) const {
    if (call.has_elements_to_write()) {
      call.run(backend::YoloPreprocess{plan.images, preset.interpolation,
                                       static_cast<uint8_t>(preset.pad_value), preset.mean,
                                       preset.std, plan.out});
    }
    return std::move(plan.letterboxes);
  }
};
template Description describe<YoloPreprocess>();

}  // namespace ops

namespace yolo {
namespace {

/// The batch is empty if there is an `out`.
Preprocessed evaluate(const Context& context, const ops::YoloPreprocess& op,
                      const std::optional<View>& out = {}) {
  ops::Outputs outputs;
  if (out) outputs.given = std::span(&out, 1);
  std::vector<Letterbox> letterboxes = ops::evaluate(context, op, outputs);
  return {out ? Tensor() : outputs.take(), std::move(letterboxes)};
}

}  // namespace

Preprocessed preprocess(const Context& context, std::span<const ConstView> images,
                        const Preset& preset, const PreprocessOptions& options) {
  return evaluate(context, {images, false, preset, options});
}

std::vector<Letterbox> preprocess(const Context& context, std::span<const ConstView> images,
                                  const Preset& preset, const PreprocessOptions& options,
                                  const View& out) {
  return evaluate(context, {images, false, preset, options}, out).letterboxes;
}

Preprocessed preprocess(const Context& context, const ConstView& images, const Preset& preset,
                        const PreprocessOptions& options) {
  return evaluate(context, {{&images, 1}, images.rank() == 4, preset, options});
}

std::vector<Letterbox> preprocess(const Context& context, const ConstView& images,
                                  const Preset& preset, const PreprocessOptions& options,
                                  const View& out) {
  return evaluate(context, {{&images, 1}, images.rank() == 4, preset, options}, out).letterboxes;
}

}  // namespace yolo
}  // namespace foveal
