#include "ops/yolo/letterbox.h"

#include <cmath>

#include "ops/integer_geometry.h"

namespace foveal::yolo {
namespace {

/// An axis's scale: resized over original size, if `given` differs from that only by the rounding
/// to whole pixels.
template <class Real>
Real real_scale(const Call& call, double given, int64_t side, int64_t resized) {
  if (!std::isnormal(static_cast<float>(given)) || given < 0) {
    call.refuse("letterbox must have positive, finite scales, got ", given);
  }
  const auto rounded = static_cast<Real>(given);
  const auto from = static_cast<Real>(side);
  const auto to = static_cast<Real>(resized);
  if (resized < 1 || std::abs(from * rounded - to) > 1) return rounded;
  // The far edge must not fall short, so that clipping puts it exactly on the image's.
  const Real scale = to / from;
  return to / scale < from ? std::nextafter(scale, Real{0}) : scale;
}

/// Along x and y.
template <class Real>
std::array<Real, 2> real_scales(const Call& call, const Letterbox& letterbox) {
  const Size2d image = letterbox.image_size;
  call.check_range("letterbox.image_size", image, 1, kMaxExtent);
  return {real_scale<Real>(call, letterbox.scale_x, image.width, letterbox.resized_size.width),
          real_scale<Real>(call, letterbox.scale_y, image.height, letterbox.resized_size.height)};
}

enum class Towards { Image, Input };

template <class Real>
Tensor map_points_as(const Call& call, const ConstView& points, const Letterbox& letterbox,
                     Towards target) {
  const std::array<Real, 2> scale = real_scales<Real>(call, letterbox);
  const std::array padding{static_cast<Real>(letterbox.left), static_cast<Real>(letterbox.top)};
  Tensor result = call.allocate(points.shape, dtype_of<Real>());
  if (result.size() == 0) return result;
  convert_elements(points, result);
  const std::span<Real> values = result.elements<Real>();
  for (size_t point = 0; point < values.size(); point += 2) {
    for (size_t axis = 0; axis < 2; ++axis) {
      Real& value = values[point + axis];
      value = target == Towards::Image ? (value - padding[axis]) / scale[axis]
                                       : value * scale[axis] + padding[axis];
    }
  }
  return result;
}

Tensor map_points(const Context& context, const ConstView& points, const Letterbox& letterbox,
                  Towards target) {
  Call call(context,
            target == Towards::Image ? "yolo.Letterbox.to_image" : "yolo.Letterbox.to_input");
  call.check_input("points", points, kAllTypes);
  if (points.rank() == 0 || points.shape.back() != 2) {
    call.refuse("points must have shape [..., 2], got ", points.shape);
  }
  if (!points.device.is_host()) {
    call.fail(ErrorKind::Unsupported, text("points must be on the host, got ", points.device));
  }
  return float_type_of(points) == DType::Float64
             ? map_points_as<double>(call, points, letterbox, target)
             : map_points_as<float>(call, points, letterbox, target);
}

}  // namespace

backend::YoloPostprocess::Mapping mapping_of(const Call& call, const Letterbox& letterbox) {
  const auto [scale_x, scale_y] = real_scales<float>(call, letterbox);
  return {static_cast<float>(letterbox.left),
          static_cast<float>(letterbox.top),
          scale_x,
          scale_y,
          static_cast<float>(letterbox.image_size.width),
          static_cast<float>(letterbox.image_size.height)};
}

Tensor Letterbox::to_image(const Context& context, const ConstView& points) const {
  return map_points(context, points, *this, Towards::Image);
}

Tensor Letterbox::to_input(const Context& context, const ConstView& points) const {
  return map_points(context, points, *this, Towards::Input);
}

}  // namespace foveal::yolo
