// Pools the features of the points in each box.

#include "core/strides.h"
#include "foveal/points_in_boxes.h"
#include "ops/points/in_boxes.h"

namespace foveal {
namespace ops {
namespace {

using boxes3d::PoolMode;
using boxes3d::RoiAwarePoolOptions;
using points::Reduce;

constexpr std::string_view kPoolModes[]{"max", "avg"};

backend::HeldPoints find_held_points(Call& call, const backend::Scene& scene) {
  const View offsets = call.take_array({scene.point_offsets.back() + 1}, DType::Int64);
  View holders;
  const auto allocate = [&](int64_t pairs) {
    return holders = call.scratch().take_array({pairs}, DType::Int64, call.device());
  };
  call.run(backend::PointsInBoxesAll{scene, offsets, allocate});
  return {scene, offsets, holders};
}

/// What a forward call and its backward share.
struct PoolPlan {
  backend::Scene scene;
  Dims result_shape;
  View out{};
  View counts{};
};

}  // namespace

struct PointPooling {
  MaybeRagged values;
  MaybeRagged points;
  MaybeRagged boxes;

  /// Each box gets rows of the shape `per_box`.
  PoolPlan check(Call& call, const Dims& per_box) const {
    const RowBatch table = check_rows(call, "values", values, kFloatTypes, "P, C");
    const backend::Scene scene = check_scene(call, points, boxes);
    if (without_last(table.view.shape) != without_last(scene.points.shape)) {
      call.refuse("values must have a row for each point, got ", table.view.shape,
                  " and points of ", points.values().shape);
    }
    if (values.ragged() && !std::ranges::equal(table.offsets, scene.point_offsets)) {
      call.refuse("values must have the offsets of points");
    }
    const Dims rows = joined(call, without_last(scene.boxes.shape), per_box);
    checked_count(call, "the rows of the result", rows);
    return {scene, joined(call, rows, {table.columns()})};
  }
};

template <class Pooling>
struct PoolingBackward : Pooling {
  MaybeRagged grad;

  void parameters(const Bind& bind) { this->bind_after(bind, Parameter{"grad", &grad}); }

  PoolPlan plan(Call& call) const {
    PoolPlan plan = this->check(call);
    plan.out = values_gradient(call, grad.values(), plan.result_shape, this->values.values());
    return plan;
  }

  void run(Call& call, const PoolPlan& plan) const {
    call.run(backend::ReduceRowsBackward{grad.values(), this->values.values(),
                                         this->links(call, plan.scene), this->reduce(), plan.out});
  }
};

struct VoxelPooling : PointPooling {
  RoiAwarePoolOptions options;

  void bind_after(const Bind& bind, const auto&... first) {
    bind({first...,
          {"values", &values},
          {"points", &points, 3},
          {"boxes", &boxes, 7},
          required({"output_size", &options.output_size, 3}),
          {"mode", Choice(&options.mode, kPoolModes)},
          {"max_points", &options.max_points}});
  }

  PoolPlan check(Call& call) const {
    if (options.output_size.size() != 3) {
      call.refuse("output_size must be 3 integers, got ", options.output_size);
    }
    for (const int64_t voxels : options.output_size)
      call.check_range("output_size", voxels, 1, kMaxExtent);
    checked_count(call, "the voxels of output_size", options.output_size);
    call.check_enum("mode", options.mode, PoolMode::Avg);
    call.check_range("max_points", options.max_points.value_or(0), 0, kHuge);
    return PointPooling::check(call, options.output_size);
  }

  Reduce reduce() const { return options.mode == PoolMode::Max ? Reduce::Max : Reduce::Mean; }

  backend::Links links(Call& call, const backend::Scene& scene) const {
    const backend::HeldPoints held = find_held_points(call, scene);
    const View sources = call.take_array(held.holders.shape, DType::Int32);
    const View targets = call.take_array(held.holders.shape, DType::Int32);
    const int64_t count = call.run(backend::LinkVoxels{
        held, options.output_size, options.max_points.value_or(kHuge), sources, targets});
    return {count, sources.sliced(0, 0, count), targets.sliced(0, 0, count)};
  }
};

struct Boxes3dRoiAwarePool : VoxelPooling {
  static constexpr Traits kTraits{.name = "boxes3d.roi_aware_pool",
                                  .adjoint = "boxes3d.roi_aware_pool_backward"};

  void parameters(const Bind& bind) { bind_after(bind); }

  PoolPlan plan(Call& call) const {
    PoolPlan plan = check(call);
    plan.out = call.output({plan.result_shape, values.values().dtype});
    return plan;
  }

  void run(Call& call, const PoolPlan& plan) const {
    call.run(backend::ReduceRows{values.values(), links(call, plan.scene), reduce(), plan.out});
  }
};
template Description describe<Boxes3dRoiAwarePool>();

struct Boxes3dRoiAwarePoolBackward : PoolingBackward<VoxelPooling> {
  static constexpr Traits kTraits{.name = "boxes3d.roi_aware_pool_backward"};
};
template Description describe<Boxes3dRoiAwarePoolBackward>();

struct SampledPooling : PointPooling {
  int64_t count = 0;

  void bind_after(const Bind& bind, const auto&... first) {
    bind({first...,
          {"values", &values},
          {"points", &points, 3},
          {"boxes", &boxes, 7},
          required({"count", &count})});
  }

  PoolPlan check(Call& call) const {
    call.check_range("count", count, 1, kMaxExtent);
    return PointPooling::check(call, {count});
  }

  /// The links, and each box's number of points.
  std::pair<backend::Links, View> sample(Call& call, const backend::Scene& scene) const {
    const View sources = call.take_array({scene.box_offsets.back(), count}, DType::Int32);
    const View counts = call.take_array(without_last(scene.boxes.shape), DType::Int64);
    call.run(backend::SamplePoints{find_held_points(call, scene), sources, counts});
    return {{sources.size(), sources}, counts};
  }

  static Reduce reduce() { return Reduce::Sum; }

  backend::Links links(Call& call, const backend::Scene& scene) const {
    return sample(call, scene).first;
  }
};

struct Boxes3dRoiPointPool : SampledPooling {
  static constexpr Traits kTraits{.name = "boxes3d.roi_point_pool",
                                  .outputs = 2,
                                  .out_arrays = 2,
                                  .is_exact = true,
                                  .adjoint = "boxes3d.roi_point_pool_backward",
                                  .output_names = "values counts"};

  void parameters(const Bind& bind) { bind_after(bind); }

  PoolPlan plan(Call& call) const {
    PoolPlan plan = check(call);
    plan.out = call.output({plan.result_shape, values.values().dtype});
    plan.counts = call.output(
        {without_last(plan.scene.boxes.shape), DType::Int64, Layout::Contiguous, "counts"});
    return plan;
  }

  void run(Call& call, const PoolPlan& plan) const {
    const auto [links, counts] = sample(call, plan.scene);
    call.run(backend::ReduceRows{values.values(), links, reduce(), plan.out});
    copy_elements(counts, plan.counts);  // Last, since that kernel may run out of memory.
  }
};
template Description describe<Boxes3dRoiPointPool>();

struct Boxes3dRoiPointPoolBackward : PoolingBackward<SampledPooling> {
  static constexpr Traits kTraits{.name = "boxes3d.roi_point_pool_backward"};
};
template Description describe<Boxes3dRoiPointPoolBackward>();

}  // namespace ops

namespace boxes3d {

Tensor roi_aware_pool(const Context& context, const MaybeRagged& values, const MaybeRagged& points,
                      const MaybeRagged& boxes, const RoiAwarePoolOptions& options) {
  return ops::run(context, ops::Boxes3dRoiAwarePool{{{values, points, boxes}, options}}).take();
}

void roi_aware_pool(const Context& context, const MaybeRagged& values, const MaybeRagged& points,
                    const MaybeRagged& boxes, const RoiAwarePoolOptions& options, const View& out) {
  ops::run(context, ops::Boxes3dRoiAwarePool{{{values, points, boxes}, options}}, {out});
}

Tensor roi_aware_pool_backward(const Context& context, const ConstView& grad,
                               const MaybeRagged& values, const MaybeRagged& points,
                               const MaybeRagged& boxes, const RoiAwarePoolOptions& options) {
  const ops::Boxes3dRoiAwarePoolBackward op{{{{values, points, boxes}, options}, grad}};
  return ops::run(context, op).take();
}

void roi_aware_pool_backward(const Context& context, const ConstView& grad,
                             const MaybeRagged& values, const MaybeRagged& points,
                             const MaybeRagged& boxes, const RoiAwarePoolOptions& options,
                             const View& out) {
  const ops::Boxes3dRoiAwarePoolBackward op{{{{values, points, boxes}, options}, grad}};
  ops::run(context, op, {out});
}

PooledPoints roi_point_pool(const Context& context, const MaybeRagged& values,
                            const MaybeRagged& points, const MaybeRagged& boxes, int64_t count) {
  const ops::Boxes3dRoiPointPool op{{{values, points, boxes}, count}};
  return ops::run(context, op).take_pair<PooledPoints>();
}

void roi_point_pool(const Context& context, const MaybeRagged& values, const MaybeRagged& points,
                    const MaybeRagged& boxes, int64_t count, const View& out, const View& counts) {
  ops::run(context, ops::Boxes3dRoiPointPool{{{values, points, boxes}, count}}, {out, counts});
}

Tensor roi_point_pool_backward(const Context& context, const ConstView& grad,
                               const MaybeRagged& values, const MaybeRagged& points,
                               const MaybeRagged& boxes, int64_t count) {
  const ops::Boxes3dRoiPointPoolBackward op{{{{values, points, boxes}, count}, grad}};
  return ops::run(context, op).take();
}

void roi_point_pool_backward(const Context& context, const ConstView& grad,
                             const MaybeRagged& values, const MaybeRagged& points,
                             const MaybeRagged& boxes, int64_t count, const View& out) {
  const ops::Boxes3dRoiPointPoolBackward op{{{{values, points, boxes}, count}, grad}};
  ops::run(context, op, {out});
}

}  // namespace boxes3d
}  // namespace foveal
