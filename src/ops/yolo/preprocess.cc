#include "foveal/backend/yolo_preprocess.h"

#include <algorithm>
#include <cmath>

#include "foveal/yolo.h"
#include "ops/images.h"
#include "ops/yolo/preset.h"

namespace foveal {
namespace ops {
namespace {

using namespace yolo;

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

}  // namespace

struct YoloPreprocess {
  static constexpr Traits kTraits{
      .name = "yolo.preprocess", .is_exact = true, .output_names = "batch"};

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
    check_batch_type(call, options.dtype);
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

Preprocessed preprocess(const Context& context, std::span<const ConstView> images,
                        const Preset& preset, const PreprocessOptions& options) {
  return ops::make_batch<ops::YoloPreprocess>(context, {images, false, preset, options});
}

std::vector<Letterbox> preprocess(const Context& context, std::span<const ConstView> images,
                                  const Preset& preset, const PreprocessOptions& options,
                                  const View& out) {
  return ops::make_batch<ops::YoloPreprocess>(context, {images, false, preset, options}, out)
      .letterboxes;
}

Preprocessed preprocess(const Context& context, const ConstView& images, const Preset& preset,
                        const PreprocessOptions& options) {
  return ops::make_batch<ops::YoloPreprocess>(context,
                                              {{&images, 1}, images.rank() == 4, preset, options});
}

std::vector<Letterbox> preprocess(const Context& context, const ConstView& images,
                                  const Preset& preset, const PreprocessOptions& options,
                                  const View& out) {
  return ops::make_batch<ops::YoloPreprocess>(
             context, {{&images, 1}, images.rank() == 4, preset, options}, out)
      .letterboxes;
}

}  // namespace yolo
}  // namespace foveal
