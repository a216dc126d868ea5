#include "backends/gpu/common/chunks.h"
#include "backends/gpu/executor.h"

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

}  // namespace

void Executor::scan(Array<i32> values) {
  const Chunks chunks(values.size);
  if (VendorPrimitives* vendor = driver_.vendor_primitives();
      vendor != nullptr && chunks.count > 1) {
    launch(kKernel<clear_last>, Blocks{1}, values, values.size);
    return with_scratch(*this, [&](void* scratch, size_t bytes) {
      return vendor->scan(stream_, scratch, bytes, values.buffer, static_cast<int>(values.size));
    });
  }
  const auto totals = take<i32>(chunks.count - 1);
  launch(kKernel<sum_chunks>, Blocks{totals.size}, values, chunks.size, totals);
  launch(kKernel<scan_chunks>, Blocks{chunks.count}, values, values.size, chunks.size, totals);
}

int64_t Executor::scan_to_total(Array<i32> values) {
  scan(values);
  return read(values, values.size - 1);
}

Sorted Executor::sort(Array<u64> keys) {
  const int64_t count = keys.size;
  const int64_t tiles = ceil_div(count, SORT_TILE);
  if (VendorPrimitives* vendor = driver_.vendor_primitives(); vendor != nullptr && tiles > 1) {
    const auto indices = take<i32>(count);
    launch(kKernel<write_indices>, Threads{count}, indices, count);
    const Sorted sorted{take<u64>(count), take<i32>(count)};
    with_scratch(*this, [&](void* scratch, size_t bytes) {
      return vendor->sort(stream_, scratch, bytes, keys.buffer, indices.buffer, sorted.keys.buffer,
                          sorted.origins.buffer, static_cast<int>(count));
    });
    return sorted;
  }
  Sorted sorted{keys, take<i32>(count)};
  launch(kKernel<sort_tiles>, Blocks{tiles}, sorted.keys, sorted.origins, count);
  if (tiles <= 1) return sorted;
  Sorted merged{take<u64>(count), take<i32>(count)};
  for (int64_t width = SORT_TILE; width < count; width *= MERGE_WAYS) {
    launch(kKernel<merge_runs>, Threads{count}, sorted.keys, sorted.origins, count, width,
           merged.keys, merged.origins);
    std::swap(sorted, merged);
  }
  return sorted;
}

}  // namespace foveal::gpu
