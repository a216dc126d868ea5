#pragma once

#include <algorithm>

#include "backends/gpu/launch.h"

namespace foveal::gpu {

#include "backends/gpu/common/tile_scan.cl"

/// The chunks of whole tiles that tile_scan.cl cuts an array into. There is at least one.
struct Chunks {
  /// Enough blocks to fill a large GPU, and few enough that each can add up the others' totals.
  static constexpr int64_t kMaxCount = 1024;

  explicit Chunks(int64_t values)
      : size(std::max<int64_t>(ceil_div(values, kMaxCount * SCAN_TILE), 1) * SCAN_TILE),
        count(std::max<int64_t>(ceil_div(values, size), 1)) {}

  int64_t size;
  int64_t count;
};

}  // namespace foveal::gpu
