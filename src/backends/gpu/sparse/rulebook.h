#pragma once

// What the other sparse operators use of rulebook.cl.

#include "backends/gpu/executor.h"
#include "foveal/backend/sparse/rulebook.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/keys.cl"

inline SiteGrid site_grid(const backend::Site& grid) {
  return {{grid[0], grid[1], grid[2], grid[3]}};
}

/// Each site's key, or NO_KEY outside the grid. Lowers faults[0] to the first row that is outside.
Array<u64> keys_of(Executor& exec, const backend::SiteList& sites, Array<u32> faults);

enum class Links { SourceRows, PairIndices };

/// A list as a table [taps][target rows], with -1 where there is no pair.
Array<i32> link_table(Executor& exec, const backend::PairList& list, int64_t rows,
                      Links links = Links::SourceRows);

}  // namespace foveal::gpu
