#include "foveal/backend/rotated.h"
#include "foveal/boxes3d.h"
#include "foveal/rotated.h"
#include "ops/boxes/options.h"
#include "ops/integer_geometry.h"

namespace foveal {
namespace ops {
namespace {

backend::RotatedIou plan_iou(Call& call, const ConstView& a, const ConstView& b, int columns,
                             const rotated::IouOptions& options, bool is_flat) {
  call.check_input("a", a, geometry_types_on(a.device));
  call.check_shape("a", a, {kAnySize, columns}, columns == 5 ? "[M, 5]" : "[M, 7]");
  call.check_input("b", b, geometry_types_on(b.device));
  call.check_shape("b", b, {kAnySize, columns}, columns == 5 ? "[K, 5]" : "[K, 7]");
  call.check_enum("overlap", options.overlap, Overlap::Iof);
  if (options.paired && a.shape[0] != b.shape[0]) {
    call.refuse("paired needs as many boxes in b as in a, got ", b.shape[0], " and ", a.shape[0]);
  }
  const Dims shape = options.paired ? Dims{a.shape[0]} : Dims{a.shape[0], b.shape[0]};
  const View out = call.output({shape, float_type_of(a)});
  return {as_floats(call, a), as_floats(call, b), options.overlap, is_flat, out};
}

}  // namespace

struct RotatedIou {
  static constexpr Traits kTraits{.name = "rotated.iou", .is_exact = true};

  ConstView a;
  ConstView b;
  rotated::IouOptions options;

  void parameters(const Bind& bind) {
    bind({{"a", &a, 5},
          {"b", &b, 5},
          {"overlap", Choice(&options.overlap, kOverlaps)},
          {"paired", &options.paired}});
  }

  backend::RotatedIou plan(Call& call) const { return plan_iou(call, a, b, 5, options, true); }
};
template Description describe<RotatedIou>();

struct Boxes3dIou {
  static constexpr Traits kTraits{.name = "boxes3d.iou", .is_exact = true};

  ConstView a;
  ConstView b;
  boxes3d::IouOptions options;

  void parameters(const Bind& bind) {
    bind({{"a", &a, 7}, {"b", &b, 7}, {"bev", &options.bev}, {"paired", &options.paired}});
  }

  backend::RotatedIou plan(Call& call) const {
    return plan_iou(call, a, b, 7, {.paired = options.paired}, options.bev);
  }
};
template Description describe<Boxes3dIou>();

}  // namespace ops

Tensor rotated::iou(const Context& context, const ConstView& a, const ConstView& b,
                    const IouOptions& options) {
  return ops::run(context, ops::RotatedIou{a, b, options}).take();
}

void rotated::iou(const Context& context, const ConstView& a, const ConstView& b,
                  const IouOptions& options, const View& out) {
  ops::run(context, ops::RotatedIou{a, b, options}, {out});
}

Tensor boxes3d::iou(const Context& context, const ConstView& a, const ConstView& b,
                    const IouOptions& options) {
  return ops::run(context, ops::Boxes3dIou{a, b, options}).take();
}

void boxes3d::iou(const Context& context, const ConstView& a, const ConstView& b,
                  const IouOptions& options, const View& out) {
  ops::run(context, ops::Boxes3dIou{a, b, options}, {out});
}

}  // namespace foveal
