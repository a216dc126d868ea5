#include "foveal/backend/sparse/voxelize.h"
#include "backends/gpu/sparse/rulebook.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/voxelize.cl"

template <>
sparse::Voxels kernel(const Context& context, const backend::Voxelize& call) {
  Executor exec(context, call.points.device);
  const ConstView points = exec.input(call.points);
  const int64_t count = points.shape[0];
  const SiteGrid grid = site_grid(call.grid);
  const auto offsets = exec.upload(call.offsets);
  const auto unsorted = exec.take<u64>(count);
  exec.launch(kKernel<key_points>, Threads{count, points.dtype}, points, offsets, grid,
              call.origin[0], call.origin[1], call.origin[2], call.voxel_size[0],
              call.voxel_size[1], call.voxel_size[2], unsorted);
  const auto [keys, sorted] = exec.sort(unsorted);

  Array<i32> firsts{};
  if (call.max_voxels < count) {
    firsts = exec.take<i32>(count);
    exec.launch(kKernel<flag_first_points>, Threads{count}, keys, sorted, count, firsts);
    exec.scan(firsts);
  }
  const auto positions = exec.take<i32>(count + 1);
  exec.launch(kKernel<flag_kept_voxels>, Threads{count}, keys, sorted, count, call.max_voxels,
              firsts, offsets, call.grid[0], positions);
  const int64_t kept = exec.scan_to_total(positions);

  sparse::Voxels voxels{{exec.allocate({kept, call.columns}, DType::Int32),
                         exec.allocate({kept, points.shape[1]}, points.dtype),
                         {}},
                        exec.allocate({kept}, DType::Int32),
                        exec.allocate({count}, DType::Int32),
                        std::nullopt};
  const auto heads = exec.take<i32>(kept);
  const auto counts = array_of<i32>(voxels.counts);
  exec.launch(kKernel<assign_points>, Threads{count}, keys, sorted, count, positions,
              call.max_points.value_or(kHuge), grid, array_of<i32>(voxels.point_voxel), heads,
              counts, voxels.tensor.coords);
  exec.launch(kKernel<average_points>, Threads{voxels.tensor.values.size(), points.dtype}, points,
              sorted, heads, counts, voxels.tensor.values);
  if (call.max_points) {
    Tensor padded = exec.allocate({kept, *call.max_points, points.shape[1]}, points.dtype);
    exec.launch(kKernel<pad_points>, Threads{padded.size(), points.dtype}, points, sorted, heads,
                counts, padded);
    voxels.points = padded;
  }
  return voxels;
}

}  // namespace foveal::gpu
