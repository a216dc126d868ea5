#pragma once

#include "backends/gpu/job.h"
#include "foveal/backend/sparse/rulebook.h"

namespace foveal::gpu {

#include "backends/gpu/kernels/sites.h"

inline Lattice lattice_of(const backend::Site& grid) {
  return {{grid[0], grid[1], grid[2], grid[3]}};
}

/// A list as a table [taps][rows], with -1 where a target row has no pair in a tap.
inline Array<i32> table_of(Job& job, const backend::PairList& list, int64_t rows,
                           bool names_pairs) {
  const auto table = job.take_filled<i32>(list.taps() * rows, ~0U);
  job.launch("link_rows", list.targets.size(), array_of<i64>(list.tap_offsets), list.taps(),
             array_of<i32>(list.targets), array_of<i32>(list.sources), rows, names_pairs, table);
  return table;
}

inline Array<i32> sources_of_rows(Job& job, const backend::PairList& list, int64_t rows) {
  return table_of(job, list, rows, false);
}

inline Array<i32> pairs_of_rows(Job& job, const backend::PairList& list, int64_t rows) {
  return table_of(job, list, rows, true);
}

}  // namespace foveal::gpu
