#include <algorithm>
#include <cmath>

#include "foveal/backend/yolo_preprocess.h"
#include "ops/ocr/normalization.h"
#include "ops/operator.h"
#include "ops/yolo/preset.h"

namespace foveal {
namespace ops {
namespace {

/// A letterbox without the size of the input.
ocr::Letterbox resize(Size2d image, const ocr::PreprocessOptions& options) {
  const auto height = static_cast<double>(image.height);
  const auto width = static_cast<double>(image.width);
  const auto multiple = static_cast<double>(options.multiple);
  const int64_t longest = options.max_side / options.multiple * options.multiple;
  const double scale =
      std::min(std::max(1.0, static_cast<double>(options.min_side) / std::min(height, width)),
               static_cast<double>(options.max_side) / std::max(height, width));
  const auto side = [&](double pixels) {
    // A side under one multiple is padded: stretching it could distort the text without bound.
    const double unit = pixels * scale < multiple ? 1 : multiple;
    const double rounded = std::nearbyint(pixels * scale / unit) * unit;
    return std::clamp<int64_t>(static_cast<int64_t>(rounded), 1, longest);
  };
  const Size2d resized{side(height), side(width)};
  return {.image_size = image,
          .resized_size = resized,
          .input_size = {},
          .scale_x = static_cast<double>(resized.width) / width,
          .scale_y = static_cast<double>(resized.height) / height};
}

}  // namespace

struct OcrPreprocess {
  static constexpr Traits kTraits{
      .name = "ocr.preprocess", .is_exact = true, .output_names = "batch"};

  std::span<const ConstView> arrays;
  bool is_stack;  ///< Whether the one array holds all images.
  const ocr::PreprocessOptions& options;

  struct Plan {
    backend::YoloPreprocess arguments;
    std::vector<ocr::Letterbox> letterboxes;
  };

  Plan plan(Call& call) const {
    const auto given = is_stack ? unstacked(call, arrays[0]) : arrays;
    call.check_range("the number of images", std::ssize(given), 0, yolo::kMaxImages);
    call.check_range("multiple", options.multiple, 1, yolo::kMaxInputSide);
    call.check_range("min_side", options.min_side, 0, yolo::kMaxInputSide);
    call.check_range("max_side", options.max_side, options.multiple, yolo::kMaxInputSide);
    const Normalizer normalizer = checked_normalizer(call, options.normalization);

    const auto images = call.take<backend::YoloPreprocess::Image>(std::ssize(given));
    std::vector<ocr::Letterbox> letterboxes;
    Size2d input = options.multiple;
    for (size_t i = 0; i < given.size(); ++i) {
      const ConstView pixels =
          pixels_of(call, item_name("images", i), given[i], normalizer.is_reversed);
      const Size2d resized =
          letterboxes.emplace_back(resize({pixels.shape[0], pixels.shape[1]}, options))
              .resized_size;
      images[i] = {pixels, resized, 0, 0};
      input = {std::max(input.height, resized.height), std::max(input.width, resized.width)};
    }
    for (ocr::Letterbox& letterbox : letterboxes) letterbox.input_size = input;
    const View out = call.output(
        {{std::ssize(images), 3, input.height, input.width}, options.normalization.dtype});
    return {{images, yolo::Interpolation::Bilinear, 0, normalizer.mean, normalizer.std, out},
            std::move(letterboxes)};
  }

  static std::vector<ocr::Letterbox> run(const Call& call, Plan& plan) {
    if (call.has_elements_to_write()) call.run(plan.arguments);
    return std::move(plan.letterboxes);
  }
};
template Description describe<OcrPreprocess>();

}  // namespace ops

namespace ocr {

Preprocessed preprocess(const Context& context, std::span<const ConstView> images,
                        const PreprocessOptions& options) {
  return ops::make_batch(context, ops::OcrPreprocess{images, false, options});
}

Preprocessed preprocess(const Context& context, const ConstView& images,
                        const PreprocessOptions& options) {
  return ops::make_batch(context, ops::OcrPreprocess{{&images, 1}, images.rank() == 4, options});
}

std::vector<Letterbox> preprocess(const Context& context, std::span<const ConstView> images,
                                  const PreprocessOptions& options, const View& out) {
  return ops::make_batch(context, ops::OcrPreprocess{images, false, options}, out).letterboxes;
}

std::vector<Letterbox> preprocess(const Context& context, const ConstView& images,
                                  const PreprocessOptions& options, const View& out) {
  const ops::OcrPreprocess op{{&images, 1}, images.rank() == 4, options};
  return ops::make_batch(context, op, out).letterboxes;
}

}  // namespace ocr
}  // namespace foveal
