#include "foveal/backend/rotated_points.h"

#include "foveal/rotated.h"
#include "ops/integer_geometry.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {
namespace {

/// `shape`, with `tail` in place of its last `dropped` axes.
Dims with_tail(const Dims& shape, int dropped, const Dims& tail) {
  Dims result;
  for (int axis = 0; axis < shape.size() - dropped; ++axis) result.push_back(shape[axis]);
  for (const int64_t extent : tail) result.push_back(extent);
  return result;
}

}  // namespace

struct RotatedCorners {
  static constexpr Traits kTraits{.name = "rotated.corners", .is_exact = true};

  MaybeRagged boxes;

  void parameters(const Bind& bind) { bind({{"boxes", &boxes, 5}}); }

  backend::RotatedCorners plan(Call& call) const {
    const ConstView& values = boxes.values();
    call.check_input("boxes", values, geometry_types_on(values.device));
    if (values.rank() == 0 || values.shape[values.rank() - 1] != 5) {
      call.refuse("boxes must have shape [..., 5], got ", values.shape);
    }
    if (boxes.ragged() && values.rank() == 1) {
      call.refuse("a ragged batch of boxes must have shape [R, ..., 5], got ", values.shape);
    }
    call.check_range("the number of axes of boxes", values.rank(), 1, kMaxRank - 1);
    const View out = call.output({with_tail(values.shape, 1, {4, 2}), float_type_of(values)});
    return {as_floats(call, values), out};
  }
};
template Description describe<RotatedCorners>();

struct RotatedFromPoints {
  static constexpr Traits kTraits{.name = "rotated.from_points", .is_exact = true};

  MaybeRagged points;

  void parameters(const Bind& bind) { bind({{"points", &points, 2}}); }

  backend::RotatedFromPoints plan(Call& call) const {
    const ConstView& values = points.values();
    call.check_input("points", values, geometry_types_on(values.device));
    if (values.rank() < 2 || values.shape[values.rank() - 1] != 2) {
      call.refuse("points must have shape [..., P, 2], got ", values.shape);
    }
    std::span<const int64_t> offsets;
    int64_t max_points = values.shape[values.rank() - 2];
    Dims shape = with_tail(values.shape, 2, {5});
    if (points.ragged()) {
      call.check_shape("points", values, {kAnySize, 2}, "[R, 2]");
      offsets = call.offsets_of("points", points);
      shape = {std::ssize(offsets) - 1, 5};
      max_points = 0;
      for (int64_t set = 0; set < shape[0]; ++set)
        max_points = std::max(max_points, offsets[set + 1] - offsets[set]);
    }
    call.check_range("the number of points in a set", max_points, 0, kMaxExtent);
    const View out = call.output({shape, float_type_of(values)});
    return {as_floats(call, values), offsets, max_points, out};
  }
};
template Description describe<RotatedFromPoints>();

}  // namespace ops

Tensor rotated::corners(const Context& context, const ConstView& boxes) {
  return ops::run(context, ops::RotatedCorners{boxes}).take();
}

void rotated::corners(const Context& context, const ConstView& boxes, const View& out) {
  ops::run(context, ops::RotatedCorners{boxes}, {out});
}

Tensor rotated::from_points(const Context& context, const MaybeRagged& points) {
  return ops::run(context, ops::RotatedFromPoints{points}).take();
}

void rotated::from_points(const Context& context, const MaybeRagged& points, const View& out) {
  ops::run(context, ops::RotatedFromPoints{points}, {out});
}

}  // namespace foveal
