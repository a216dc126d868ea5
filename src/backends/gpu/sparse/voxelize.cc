#include "foveal/backend/sparse/voxelize.h"
#include "backends/kernels.h"

#include "backends/gpu/primitives.h"
#include "backends/gpu/sparse/links.h"

namespace foveal::gpu {
namespace {

sparse::Voxels voxelize(const Context& context, const backend::Voxelize& call) {
  Job job(context, call.points.device);
  const ConstView points = job.input(call.points);
  const int64_t count = points.shape[0];
  const Lattice lattice = lattice_of(call.grid);
  const auto offsets = job.table(call.offsets);
  const auto unsorted = job.take<u64>(count);
  job.launch({"key_points", points.dtype}, count, points, offsets, lattice, call.origin[0],
             call.origin[1], call.origin[2], call.voxel_size[0], call.voxel_size[1],
             call.voxel_size[2], unsorted);
  const auto [keys, sorted] = sort(job, unsorted);

  Array<i32> firsts{};
  if (call.max_voxels < count) {
    firsts = job.take<i32>(count);
    job.launch("flag_first_points", count, keys, sorted, count, firsts);
    scan(job, firsts);
  }
  const auto places = job.take<i32>(count + 1);
  job.launch("flag_kept_voxels", count, keys, sorted, count, call.max_voxels, firsts, offsets,
             call.grid[0], places);
  scan(job, places);
  const int64_t kept = job.read(places, count);

  sparse::Voxels voxels{{job.allocate({kept, call.columns}, DType::Int32),
                         job.allocate({kept, points.shape[1]}, points.dtype),
                         {}},
                        job.allocate({kept}, DType::Int32),
                        job.allocate({count}, DType::Int32),
                        std::nullopt};
  const auto heads = job.take<i32>(kept);
  const auto counts = array_of<i32>(voxels.counts);
  job.launch("assign_points", count, keys, sorted, count, places, call.max_points.value_or(kHuge),
             lattice, array_of<i32>(voxels.point_voxel), heads, counts, voxels.tensor.coords);
  job.launch({"average_points", points.dtype}, voxels.tensor.values.size(), points, sorted, heads,
             counts, voxels.tensor.values);
  if (call.max_points) {
    const Tensor padded = job.allocate({kept, *call.max_points, points.shape[1]}, points.dtype);
    job.launch({"pad_points", points.dtype}, padded.size(), points, sorted, heads, counts, padded);
    voxels.points = padded;
  }
  return voxels;
}

}  // namespace

template <>
backend::Kernel<backend::Voxelize> kernel() {
  return {voxelize};
}

}  // namespace foveal::gpu
