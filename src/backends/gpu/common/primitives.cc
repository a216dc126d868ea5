#include "backends/gpu/common/primitives.h"

namespace foveal::gpu {

#include "backends/gpu/common/scan.cl"
#include "backends/gpu/common/sort.cl"

namespace {

/// Calls step(scratch, bytes) to learn how much scratch it needs, and again to do the work.
template <class Step>
void with_scratch(Executor& exec, const Step& step) {
  const size_t bytes = step(nullptr, 0);
  step(exec.take<u8>(static_cast<int64_t>(bytes)).buffer, bytes);
}

Sorted sort_with(VendorPrimitives& vendor, Executor& exec, Array<u64> keys) {
  const auto indices = exec.take<i32>(keys.size);
  exec.launch(kKernel<write_indices>, Threads{keys.size}, indices, keys.size);
  const Sorted sorted{exec.take<u64>(keys.size), exec.take<i32>(keys.size)};
  with_scratch(exec, [&](void* scratch, size_t bytes) {
    return vendor.sort(exec.stream(), scratch, bytes, keys.buffer, indices.buffer,
                       sorted.keys.buffer, sorted.origins.buffer, static_cast<int>(keys.size));
  });
  return sorted;
}

}  // namespace

void scan(Executor& exec, Array<i32> values) {
  const int64_t tiles = ceil_div(values.size, int64_t{SCAN_TILE});
  if (VendorPrimitives* vendor = exec.vendor_primitives(); vendor != nullptr && tiles > 1) {
    return with_scratch(exec, [&](void* scratch, size_t bytes) {
      return vendor->scan(exec.stream(), scratch, bytes, values.buffer,
                          static_cast<int>(values.size));
    });
  }
  const auto totals = exec.take<i32>(tiles);
  exec.launch(kKernel<scan_tiles>, Blocks{tiles}, values, values.size, totals);
  if (tiles <= 1) return;
  scan(exec, totals);
  exec.launch(kKernel<add_tile_starts>, Threads{values.size}, values, values.size, totals);
}

Sorted sort(Executor& exec, Array<u64> keys) {
  const int64_t count = keys.size;
  const int64_t tiles = ceil_div(count, SORT_TILE);
  if (VendorPrimitives* vendor = exec.vendor_primitives(); vendor != nullptr && tiles > 1) {
    return sort_with(*vendor, exec, keys);
  }
  Sorted sorted{keys, exec.take<i32>(count)};
  exec.launch(kKernel<sort_tiles>, Blocks{tiles}, sorted.keys, sorted.origins, count);
  if (tiles <= 1) return sorted;
  Sorted merged{exec.take<u64>(count), exec.take<i32>(count)};
  for (int64_t width = SORT_TILE; width < count; width *= MERGE_WAYS) {
    exec.launch(kKernel<merge_runs>, Threads{count}, sorted.keys, sorted.origins, count, width,
                merged.keys, merged.origins);
    std::swap(sorted, merged);
  }
  return sorted;
}

}  // namespace foveal::gpu
