#include "foveal/sparse/voxelize.h"

#include <cmath>
#include <limits>

#include "foveal/backend/sparse/voxelize.h"
#include "ops/integer_geometry.h"
#include "ops/sparse/checks.h"

namespace foveal {
namespace ops {
namespace {

using namespace sparse;

/// Beyond this, float32 no longer tells neighbouring cells apart.
constexpr int64_t kMaxCellsAlongAxis = int64_t{1} << 24;

bool is_float32(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

ConstView checked_points(Call& call, const ConstView& points) {
  call.check_input("points", points, geometry_types_on(points.device));
  if (points.rank() != 2 || points.shape[1] < 3) {
    call.refuse("points must have shape [P, F] with x, y and z first, got ", points.shape);
  }
  call.check_range("the number of points", points.shape[0], 0, backend::kMaxSites);
  call.check_range("the number of columns of points", points.shape[1], 3, kMaxExtent);
  return as_floats(call, points);
}

/// Fills in the geometry along x, y or z, and returns the number of cells.
int64_t plan_axis(const Call& call, const VoxelizeOptions& options, size_t axis,
                  backend::Voxelize& plan) {
  const char name = "xyz"[axis];
  const double low = options.point_range[axis];
  const double high = options.point_range[axis + 3];
  if (!(is_float32(low) && is_float32(high - low) && low < high)) {
    call.refuse("point_range must be (xmin, ymin, zmin, xmax, ymax, zmax), all finite, got ", low,
                " to ", high, " for ", name);
  }
  const double size = axis < options.voxel_size.size() ? options.voxel_size[axis] : high - low;
  if (!(is_float32(size) && size >= std::numeric_limits<float>::min())) {
    call.refuse("voxel_size must be positive and finite, got ", size, " for ", name);
  }
  const double cells = std::round((high - low) / size);
  if (cells < 1 || cells > kMaxCellsAlongAxis) {
    call.refuse("voxel_size must cut point_range into 1 to ", kMaxCellsAlongAxis, " cells, got ",
                cells, " for ", name);
  }
  plan.origin[axis] = low;
  plan.voxel_size[axis] = size;
  return static_cast<int64_t>(cells);
}

Voxels take_voxels(Outputs outputs) {
  return {sparse_result(outputs), outputs.take(3), outputs.take(4), outputs.list[5].tensor};
}

}  // namespace

struct SparseVoxelize {
  static constexpr Traits kTraits{.name = "sparse.voxelize",
                                  .outputs = 6,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "coords values shape counts point_voxel points"};

  MaybeRagged batch;
  VoxelizeOptions options;

  void parameters(const Bind& bind) {
    bind({{"points", &batch, 3},
          {"voxel_size", &options.voxel_size},
          required({"point_range", options.point_range}),
          {"max_points", &options.max_points},
          {"max_voxels", &options.max_voxels},
          {"sorted", &options.sorted}});
  }

  backend::Voxelize plan(Call& call) const {
    const ConstView points = checked_points(call, batch.values());
    const auto offsets = call.offsets_of("points", batch);
    const int64_t axes = std::ssize(options.voxel_size);
    if (axes != 2 && axes != 3) {
      call.refuse("voxel_size must be (x, y, z), or (x, y) for pillars, got ", axes, " numbers");
    }
    if (options.max_points) call.check_range("max_points", *options.max_points, 1, kMaxExtent);
    const int64_t max_voxels = options.max_voxels.value_or(kHuge);
    call.check_range("max_voxels", max_voxels, 0, kHuge);

    backend::Voxelize plan{points, offsets, {}, {}, {}, axes + 1, options.max_points, max_voxels};
    plan.sorted = options.sorted;
    const int64_t width = plan_axis(call, options, 0, plan);
    const int64_t height = plan_axis(call, options, 1, plan);
    const int64_t depth = plan_axis(call, options, 2, plan);
    const int64_t sweeps = std::ssize(offsets) - 1;
    const Dims shape = axes == 3 ? Dims{sweeps, depth, height, width} : Dims{sweeps, height, width};
    plan.grid = checked_grid(call, "the grid of voxel_size and point_range", shape);

    sparse_output(call, shape, DType::Int32, points.shape[1], points.dtype);
    call.deferred_output({kAnySize}, DType::Int32);
    call.deferred_output({points.shape[0]}, DType::Int32);
    if (options.max_points) {
      call.deferred_output({kAnySize, *options.max_points, points.shape[1]}, points.dtype);
    } else {
      call.absent_output();
    }
    return plan;
  }

  static void run(Call& call, const backend::Voxelize& plan) {
    const Voxels voxels = call.run(plan);
    call.set_output(0, voxels.tensor.coords);
    call.set_output(1, voxels.tensor.values);
    call.set_output(3, voxels.counts);
    call.set_output(4, voxels.point_voxel);
    if (voxels.points) call.set_output(5, *voxels.points);
  }
};
template Description describe<SparseVoxelize>();

}  // namespace ops

namespace sparse {

Voxels voxelize(const Context& context, const ConstView& points, const VoxelizeOptions& options) {
  return ops::take_voxels(ops::run(context, ops::SparseVoxelize{points, options}));
}

Voxels voxelize(const Context& context, const RaggedView& points, const VoxelizeOptions& options) {
  return ops::take_voxels(ops::run(context, ops::SparseVoxelize{points, options}));
}

}  // namespace sparse
}  // namespace foveal
