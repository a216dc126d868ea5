#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "foveal/backend/ocr.h"
#include "ops/ocr/normalization.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {
namespace {

using Line = backend::CropLines::Line;

/// Of the image and of the batch. Samples are placed in float32, to 1/16 of a pixel at this size.
constexpr int64_t kMaxSide = int64_t{1} << 20;
/// Per output pixel and axis. Text that shrinks more has strokes that span many samples.
constexpr double kMaxSamples = 8;
/// So far outside any image that only its edge is read, and far below float32's largest value.
constexpr double kMaxCoordinate = 1e18;

constexpr Line kNoLine{{}, {}, {}, 0, 1, 1};

/// For a finite box.
Line line_of(std::array<double, 5> box, const ocr::CropLinesOptions& options) {
  for (int i = 0; i < 4; ++i) box[i] = std::clamp(box[i], -kMaxCoordinate, kMaxCoordinate);
  const auto [x, y, w, h, angle] = box;
  if (w <= 0 || h <= 0) return kNoLine;
  const auto rows = static_cast<double>(options.height);
  const double columns =
      std::clamp(std::round(rows * w / h), 1.0, static_cast<double>(options.max_width));
  // About one sample per source pixel, so that shrinking averages pixels and skips none.
  const double samples_along = std::clamp(std::round(w / columns), 1.0, kMaxSamples);
  const double samples_down = std::clamp(std::round(h / rows), 1.0, kMaxSamples);
  const double step_along = w / (columns * samples_along);
  const double step_down = h / (rows * samples_down);
  const double left = (step_along - w) / 2;
  const double top = (step_down - h) / 2;
  const double cosine = std::cos(angle);
  const double sine = std::sin(angle);
  return {{x - 0.5 + left * cosine - top * sine, y - 0.5 + left * sine + top * cosine},
          {step_along * cosine, step_along * sine},
          {-step_down * sine, step_down * cosine},
          static_cast<int64_t>(columns),
          static_cast<int>(samples_along),
          static_cast<int>(samples_down)};
}

}  // namespace

struct OcrCropLines {
  static constexpr Traits kTraits{
      .name = "ocr.crop_lines", .outputs = 2, .is_exact = true, .output_names = "batch widths"};

  ConstView image;
  ConstView boxes;
  ocr::CropLinesOptions options;

  void parameters(const Bind& bind) {
    ocr::Normalization& normalization = options.normalization;
    bind({{"image", &image},
          {"boxes", &boxes, 5},
          {"height", &options.height},
          {"min_width", &options.min_width},
          {"max_width", &options.max_width},
          {"channel_order", Choice(&normalization.channel_order, kChannelOrders)},
          {"network_order", Choice(&normalization.network_order, kChannelOrders)},
          {"mean", std::span<double>(normalization.mean)},
          {"std", std::span<double>(normalization.std)},
          {"dtype", Choice(&normalization.dtype, kBatchTypes)}});
  }

  backend::CropLines plan(Call& call) const {
    const Normalizer normalizer = checked_normalizer(call, options.normalization);
    const ConstView pixels = pixels_of(call, "image", image, normalizer.is_reversed);
    call.check_range("the sides of image", {pixels.shape[0], pixels.shape[1]}, 1, kMaxSide);
    call.check_small_input("boxes", boxes, kAllTypes);
    call.check_shape("boxes", boxes, {kAnySize, 5}, "[K, 5]");
    call.check_range("the number of boxes", boxes.shape[0], 0, kMaxExtent);
    call.protect("boxes", boxes);
    call.check_range("height", options.height, 1, kMaxSide);
    call.check_range("min_width", options.min_width, 0, kMaxSide);
    call.check_range("max_width", options.max_width, 1, kMaxSide);

    const auto lines = call.take<Line>(boxes.shape[0]);
    const ConstView readable = call.on_host(boxes);
    int64_t width = std::clamp<int64_t>(options.min_width, 1, options.max_width);
    for (int64_t k = 0; k < std::ssize(lines); ++k) {
      std::array<double, 5> box;
      for (int i = 0; i < 5; ++i) box[i] = load_as<double>(readable, offset_of(readable, k, i));
      const bool is_finite = std::ranges::all_of(box, [](double x) { return std::isfinite(x); });
      if (!is_finite && call.context().check_values) {
        call.refuse("boxes must be finite, but row ", k, " is not");
      }
      lines[k] = is_finite ? line_of(box, options) : kNoLine;
      width = std::max(width, lines[k].width);
    }
    const View out =
        call.output({{std::ssize(lines), 3, options.height, width}, options.normalization.dtype});
    const View widths = call.output({{std::ssize(lines)}, DType::Int64});
    return {pixels, lines, normalizer.mean, normalizer.std, out, widths};
  }
};
template Description describe<OcrCropLines>();

}  // namespace ops

ocr::Crops ocr::crop_lines(const Context& context, const ConstView& image, const ConstView& boxes,
                           const CropLinesOptions& options) {
  return ops::run(context, ops::OcrCropLines{image, boxes, options}).take_pair<Crops>();
}

Tensor ocr::crop_lines(const Context& context, const ConstView& image, const ConstView& boxes,
                       const CropLinesOptions& options, const View& out) {
  return ops::run(context, ops::OcrCropLines{image, boxes, options}, {out}).take(1);
}

}  // namespace foveal
