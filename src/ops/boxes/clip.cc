#include "foveal/box_clip.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "foveal/backend/box_clip.h"
#include "ops/call.h"
#include "ops/integer_geometry.h"

namespace foveal {
namespace {

using backend::BoxClip;

/// Up to here float64 holds every integer, so clipped integers fit their type again.
constexpr double kMaxIntegerLimit = 0x1p53;

void check_boxes(Call& call, const ConstView& boxes) {
  call.check_input("boxes", boxes, geometry_types_on(boxes.device));
  if (boxes.rank() < 2 || boxes.shape.back() % 4 != 0) {
    call.refuse("boxes must have shape [R, 4], [R, K, 4] or [R, 4K], got ", boxes.shape);
  }
}

std::span<const BoxClip::Limit> limits_of(Call& call, const ConstView& im_info, int64_t images,
                                          bool inclusive, DType dtype) {
  call.check_small_input("im_info", im_info, kAllTypes);
  const int64_t rows = im_info.rank() == 2 ? im_info.shape[0] : 1;
  const int64_t columns = im_info.rank() == 1 || im_info.rank() == 2 ? im_info.shape.back() : 0;
  if (rows != images || (columns != 2 && columns != 3)) {
    call.refuse("im_info must have shape [", images, ", 3] or [", images,
                ", 2], one row an image, got ", im_info.shape);
  }
  const ConstView info = call.on_host(im_info);
  // Paddle divides in the type of im_info, which decides where a size is close to a half.
  const bool in_float32 = kFloatTypes.contains(info.dtype) && info.dtype != DType::Float64;

  const std::span<BoxClip::Limit> limits = call.take<BoxClip::Limit>(images);
  for (int64_t image = 0; image < images; ++image) {
    const auto field = [&](int64_t column) {
      return load_as<double>(info, image * info.strides[0] + column * info.strides.back());
    };
    const double scale = columns == 3 ? field(2) : 1.0;
    if (!(std::isfinite(scale) && scale > 0)) {
      call.refuse("im_info must have a positive, finite scale, got ", scale, " in row ", image);
    }
    const auto limit = [&](double side) {
      if (!(std::isfinite(side) && side >= 0)) {
        call.refuse("im_info must have finite sizes of at least 0, got ", side, " in row ", image);
      }
      const double size =
          in_float32 ? static_cast<float>(side) / static_cast<float>(scale) : side / scale;
      const double last = std::max(std::round(size) - (inclusive ? 1 : 0), 0.0);
      return kFloatTypes.contains(dtype) ? last : std::min(last, kMaxIntegerLimit);
    };
    limits[image].y = limit(field(0));
    limits[image].x = limit(field(1));
  }
  return limits;
}

BoxClip prepare(Call& call, const RaggedView& boxes, const ConstView& im_info,
                const BoxClipOptions& options) {
  check_boxes(call, boxes.values());
  const auto offsets = call.offsets_of("boxes", boxes);
  return {
      boxes.values(),
      offsets,
      limits_of(call, im_info, std::ssize(offsets) - 1, options.inclusive, boxes.values().dtype),
      {}};
}

BoxClip prepare(Call& call, const ConstView& boxes, const ConstView& im_info,
                const BoxClipOptions& options) {
  check_boxes(call, boxes);
  return {
      boxes, call.one_item(boxes), limits_of(call, im_info, 1, options.inclusive, boxes.dtype), {}};
}

/// Integers are clipped as float64, and keep their type.
void fill(Call& call, BoxClip& arguments, const View& out) {
  if (kFloatTypes.contains(out.dtype)) return call.fill(arguments, out);
  const View floats = float64_copy(call, arguments.boxes);
  arguments.boxes = floats;
  call.fill(arguments, floats);
  convert_elements(floats, out);
}

Tensor run(Call& call, BoxClip& arguments) {
  Tensor result = call.allocate(arguments.boxes.shape, arguments.boxes.dtype);
  fill(call, arguments, result);
  return result;
}

void run_into(Call& call, BoxClip arguments, const View& out) {
  call.check_output("out", out, arguments.boxes.shape, arguments.boxes.dtype, {});
  call.check_same_or_apart({"out", out}, {"boxes", arguments.boxes});
  fill(call, arguments, out);
}

}  // namespace

RaggedTensor box_clip(const Context& context, const RaggedView& boxes, const ConstView& im_info,
                      const BoxClipOptions& options) {
  Call call(context, "box_clip");
  BoxClip arguments = prepare(call, boxes, im_info, options);
  return {run(call, arguments), call.offsets_tensor(arguments.offsets)};
}

void box_clip(const Context& context, const RaggedView& boxes, const ConstView& im_info,
              const BoxClipOptions& options, const View& out) {
  Call call(context, "box_clip");
  run_into(call, prepare(call, boxes, im_info, options), out);
}

Tensor box_clip(const Context& context, const ConstView& boxes, const ConstView& im_info,
                const BoxClipOptions& options) {
  Call call(context, "box_clip");
  BoxClip arguments = prepare(call, boxes, im_info, options);
  return run(call, arguments);
}

void box_clip(const Context& context, const ConstView& boxes, const ConstView& im_info,
              const BoxClipOptions& options, const View& out) {
  Call call(context, "box_clip");
  run_into(call, prepare(call, boxes, im_info, options), out);
}

}  // namespace foveal
