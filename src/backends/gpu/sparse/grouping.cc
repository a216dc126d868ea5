// The operators that merge the rows of a site: coalesce and voxelize.

#include "backends/gpu/sparse/sites.h"
#include "foveal/backend/sparse/coalesce.h"
#include "foveal/backend/sparse/voxelize.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/grouping.cl"

template <>
backend::Coalesce::Result kernel(const Context& context, const backend::Coalesce& call) {
  Executor exec(context, call.values.device);
  const ConstView coords = exec.input(call.sites.coords);
  const ConstView values = exec.input(call.values);
  const int64_t count = coords.shape[0];
  const SiteGrid grid = site_grid(call.sites.grid);
  const auto unsorted = exec.take<u64>(count);
  const auto first_outside = exec.take_filled<u32>(1, NO_ROW);
  exec.launch(kKernel<key_rows>, Threads{count}, coords, grid, unsorted, first_outside);
  const auto [keys, sorted] = exec.sort(unsorted);
  const auto positions = exec.take<i32>(count + 1);
  exec.launch(kKernel<flag_kept_runs>, Threads{count}, keys, sorted, count, count, Array<i32>{},
              Array<i64>{}, 0, positions);
  const int64_t runs = exec.scan_to_total(positions);
  const u32 outside = context.check_values ? exec.read(first_outside) : NO_ROW;
  if (outside != NO_ROW) return {{}, {}, backend::SiteFault{outside, std::nullopt}};

  backend::Coalesce::Result merged{exec.allocate({runs, coords.shape[1]}, coords.dtype),
                                   exec.allocate({runs, values.shape[1]}, values.dtype),
                                   std::nullopt};
  const auto heads = exec.take<i32>(runs);
  const auto counts = exec.take<i32>(runs);
  exec.launch(kKernel<list_runs>, Threads{count}, keys, sorted, count, positions, count, grid,
              exec.take<i32>(count), heads, counts, merged.coords);
  exec.launch(kKernel<reduce_runs>, Threads{merged.values.size(), values.dtype}, values, sorted,
              heads, counts, call.reduce == sparse::Reduce::Mean,
              call.reduce == sparse::Reduce::Max, merged.values);
  return merged;
}

template <>
sparse::Voxels kernel(const Context& context, const backend::Voxelize& call) {
  if (!call.sorted) throw Error(ErrorKind::Unsupported, "sorted=false runs only on the host");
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
  exec.launch(kKernel<flag_kept_runs>, Threads{count}, keys, sorted, count, call.max_voxels, firsts,
              offsets, call.grid[0], positions);
  const int64_t kept = exec.scan_to_total(positions);

  sparse::Voxels voxels{{exec.allocate({kept, call.columns}, DType::Int32),
                         exec.allocate({kept, points.shape[1]}, points.dtype),
                         {}},
                        exec.allocate({kept}, DType::Int32),
                        exec.allocate({count}, DType::Int32),
                        std::nullopt};
  const auto heads = exec.take<i32>(kept);
  const auto counts = array_of<i32>(voxels.counts);
  exec.launch(kKernel<list_runs>, Threads{count}, keys, sorted, count, positions,
              call.max_points.value_or(kHuge), grid, array_of<i32>(voxels.point_voxel), heads,
              counts, voxels.tensor.coords);
  exec.launch(kKernel<reduce_runs>, Threads{voxels.tensor.values.size(), points.dtype}, points,
              sorted, heads, counts, true, false, voxels.tensor.values);
  if (call.max_points) {
    Tensor padded = exec.allocate({kept, *call.max_points, points.shape[1]}, points.dtype);
    exec.launch(kKernel<pad_points>, Threads{padded.size(), points.dtype}, points, sorted, heads,
                counts, padded);
    voxels.points = padded;
  }
  return voxels;
}

}  // namespace foveal::gpu
