#include "backends/gpu/primitives.h"

#include <limits>

#include "core/text.h"

namespace foveal::gpu {
namespace {

/// Calls step(scratch, bytes) to learn its need, and again to do the work.
template <class Step>
void with_scratch(Job& job, const Step& step) {
  const size_t bytes = step(nullptr, 0);
  step(job.take<u8>(static_cast<int64_t>(bytes)).buffer, bytes);
}

Sorted sort_with(Library& library, Job& job, Array<u64> keys) {
  const auto positions = job.take<i32>(keys.size);
  job.launch("number_words", keys.size, positions, keys.size);
  const Sorted sorted{job.take<u64>(keys.size), job.take<i32>(keys.size)};
  with_scratch(job, [&](void* scratch, size_t bytes) {
    return library.sort(job.stream(), scratch, bytes, keys.buffer, positions.buffer,
                        sorted.keys.buffer, sorted.origins.buffer, static_cast<int>(keys.size));
  });
  return sorted;
}

}  // namespace

void check_countable(int64_t count, std::string_view what) {
  if (count < std::numeric_limits<i32>::max()) return;
  throw Error(ErrorKind::OutOfMemory,
              text("a GPU takes fewer than 2^31 ", what, " in a call, got ", count));
}

void scan(Job& job, Array<i32> values) {
  if (Library* library = job.library(); library != nullptr && values.size > SCAN_TILE) {
    return with_scratch(job, [&](void* scratch, size_t bytes) {
      return library->scan(job.stream(), scratch, bytes, values.buffer,
                           static_cast<int>(values.size));
    });
  }
  const auto totals = job.take<i32>(ceil_div(values.size, SCAN_TILE));
  job.launch_groups("scan_tiles", totals.size, values, values.size, totals);
  if (totals.size <= 1) return;
  scan(job, totals);
  job.launch("add_tile_starts", values.size, values, values.size, totals);
}

Sorted sort(Job& job, Array<u64> keys) {
  const int64_t count = keys.size;
  const int64_t tiles = ceil_div(count, SORT_TILE);
  if (job.library() != nullptr && tiles > 1) return sort_with(*job.library(), job, keys);
  Sorted sorted{keys, job.take<i32>(count)};
  job.launch_groups("sort_tiles", tiles, sorted.keys, sorted.origins, count);
  if (tiles <= 1) return sorted;
  Sorted merged{job.take<u64>(count), job.take<i32>(count)};
  for (int64_t width = SORT_TILE; width < count; width *= MERGE_WAYS) {
    job.launch("merge_runs", count, sorted.keys, sorted.origins, count, width, merged.keys,
               merged.origins);
    std::swap(sorted, merged);
  }
  return sorted;
}

}  // namespace foveal::gpu
