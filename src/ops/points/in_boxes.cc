#include "ops/points/in_boxes.h"

#include "foveal/points_in_boxes.h"
#include "ops/integer_geometry.h"

namespace foveal {
namespace ops {

backend::Scene check_scene(Call& call, const MaybeRagged& points, const MaybeRagged& boxes) {
  const DTypeSet types = geometry_types_on(points.values().device);
  const RowBatch cloud = check_rows(call, "points", points, types, "P, 3 or more");
  if (cloud.columns() < 3)
    call.refuse("points must have at least 3 columns, got ", cloud.view.shape);
  const RowBatch rois = check_rows(call, "boxes", boxes, types, "M, 7");
  if (rois.columns() != 7) call.refuse("boxes must have 7 columns, got ", rois.view.shape);
  if (rois.items() != cloud.items()) {
    call.refuse("boxes must have as many items as points, got ", rois.items(), " and ",
                cloud.items());
  }
  const ConstView xyz = cloud.view.sliced(cloud.view.rank() - 1, 0, 3);
  return {as_floats(call, xyz), as_floats(call, rois.view), cloud.offsets, rois.offsets};
}

struct Boxes3dPointsInBoxes {
  static constexpr Traits kTraits{.name = "boxes3d.points_in_boxes", .is_exact = true};

  MaybeRagged points;
  MaybeRagged boxes;

  void parameters(const Bind& bind) { bind({{"points", &points, 3}, {"boxes", &boxes, 7}}); }

  backend::PointsInBoxes plan(Call& call) const {
    const backend::Scene scene = check_scene(call, points, boxes);
    return {scene, call.output({without_last(scene.points.shape), DType::Int64})};
  }
};
template Description describe<Boxes3dPointsInBoxes>();

struct Boxes3dPointsInBoxesAll : Boxes3dPointsInBoxes {
  static constexpr Traits kTraits{.name = "boxes3d.points_in_boxes_all",
                                  .outputs = 2,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "indices offsets"};

  backend::Scene plan(Call& call) const {
    const backend::Scene scene = check_scene(call, points, boxes);
    call.deferred_output({kAnySize}, DType::Int64);
    call.deferred_output({scene.point_offsets.back() + 1}, DType::Int64, Output::Kind::Offsets);
    return scene;
  }

  static void run(Call& call, const backend::Scene& scene) {
    Tensor offsets = call.allocate({scene.point_offsets.back() + 1}, DType::Int64);
    Tensor holders;
    const auto allocate = [&](int64_t pairs) -> View {
      return holders = Tensor(call.context(), {pairs}, DType::Int64, call.device());
    };
    call.run(backend::PointsInBoxesAll{scene, offsets, allocate});
    call.set_output(0, std::move(holders));
    call.set_output(1, std::move(offsets));
  }
};
template Description describe<Boxes3dPointsInBoxesAll>();

}  // namespace ops

namespace boxes3d {

Tensor points_in_boxes(const Context& context, const MaybeRagged& points,
                       const MaybeRagged& boxes) {
  return ops::run(context, ops::Boxes3dPointsInBoxes{points, boxes}).take();
}

void points_in_boxes(const Context& context, const MaybeRagged& points, const MaybeRagged& boxes,
                     const View& out) {
  ops::run(context, ops::Boxes3dPointsInBoxes{points, boxes}, {out});
}

RaggedTensor points_in_boxes_all(const Context& context, const MaybeRagged& points,
                                 const MaybeRagged& boxes) {
  return ops::run(context, ops::Boxes3dPointsInBoxesAll{{points, boxes}}).take_pair<RaggedTensor>();
}

}  // namespace boxes3d
}  // namespace foveal
