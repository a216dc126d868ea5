#include "foveal/box_clip.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "foveal/backend/box_clip.h"
#include "ops/integer_geometry.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {
namespace {

using Limit = backend::BoxClip::Limit;

/// Up to here float64 holds every integer, so clipped integers fit their type again.
constexpr double kMaxIntegerLimit = 0x1p53;

std::span<const Limit> limits_of(Call& call, const ConstView& im_info, int64_t images,
                                 bool inclusive, DType dtype) {
  call.check_small_input("im_info", im_info, kAllTypes);
  const int64_t rows = im_info.rank() == 2 ? im_info.shape[0] : 1;
  const int64_t columns = im_info.rank() == 1 || im_info.rank() == 2 ? im_info.shape.back() : 0;
  if (rows != images || (columns != 2 && columns != 3)) {
    call.refuse("im_info must have shape [", images, ", 3] or [", images,
                ", 2], one row per image, got ", im_info.shape);
  }
  if (!call.has_values()) return {};
  const ConstView info = call.on_host(im_info);
  // Paddle divides in the type of im_info, which decides where a size is close to a half.
  const bool in_float32 = kFloatTypes.contains(info.dtype) && info.dtype != DType::Float64;

  const std::span<Limit> limits = call.take<Limit>(images);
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

}  // namespace

struct BoxClip {
  static constexpr Traits kTraits{.name = "box_clip", .is_exact = true};

  MaybeRagged boxes;
  ConstView im_info;
  BoxClipOptions options;
  bool returns_offsets = false;  ///< Only C++ needs them: a Python batch has checked ones already.

  void parameters(const Bind& bind) {
    bind({{"boxes", &boxes, 4}, {"im_info", &im_info}, {"inclusive", &options.inclusive}});
  }

  backend::BoxClip plan(Call& call) const {
    const ConstView& values = boxes.values();
    call.check_input("boxes", values, geometry_types_on(values.device));
    if (values.rank() < 2 || values.shape.back() % 4 != 0) {
      call.refuse("boxes must have shape [R, 4], [R, K, 4] or [R, 4K], got ", values.shape);
    }
    const auto offsets = call.offsets_of("boxes", boxes);
    const auto limits =
        limits_of(call, im_info, std::ssize(offsets) - 1, options.inclusive, values.dtype);
    const View out =
        call.output({.shape = values.shape, .dtype = values.dtype, .in_place = "boxes"});
    if (returns_offsets) call.offsets_output(offsets);
    return {values, offsets, limits, out};
  }

  /// Integers are clipped as float64, and keep their type.
  static void run(Call& call, const backend::BoxClip& plan) {
    if (!call.has_elements_to_write()) return;
    if (kFloatTypes.contains(plan.out.dtype)) return call.run(plan);
    const View floats = float64_copy(call, plan.boxes);
    call.run(backend::BoxClip{floats, plan.offsets, plan.limits, floats});
    convert_elements(floats, plan.out);
  }
};
template Description describe<BoxClip>();

}  // namespace ops

RaggedTensor box_clip(const Context& context, const RaggedView& boxes, const ConstView& im_info,
                      const BoxClipOptions& options) {
  return ops::run(context, ops::BoxClip{boxes, im_info, options, true}).take_pair<RaggedTensor>();
}

void box_clip(const Context& context, const RaggedView& boxes, const ConstView& im_info,
              const BoxClipOptions& options, const View& out) {
  ops::run(context, ops::BoxClip{boxes, im_info, options}, {out});
}

Tensor box_clip(const Context& context, const ConstView& boxes, const ConstView& im_info,
                const BoxClipOptions& options) {
  return ops::run(context, ops::BoxClip{boxes, im_info, options}).take();
}

void box_clip(const Context& context, const ConstView& boxes, const ConstView& im_info,
              const BoxClipOptions& options, const View& out) {
  ops::run(context, ops::BoxClip{boxes, im_info, options}, {out});
}

}  // namespace foveal
