#pragma once

// What the other sparse operators use of sites.cl.

#include "backends/gpu/executor.h"
#include "foveal/backend/sparse/sites.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/hash.cl"

inline SiteGrid site_grid(const backend::Site& grid) {
  return {{grid[0], grid[1], grid[2], grid[3]}};
}

/// Stands in for coordinates that a kernel need not write.
inline const View kNoCoords{.shape = {0}, .strides = {1}};

/// A hash table of a caller's sites. A key's index is its row.
struct SiteIndex {
  /// Keys the sites, and copies them to `copy`. The caller may then write `more_keys` after theirs.
  SiteIndex(Executor& exec, const backend::SiteList& sites, int64_t more_keys = 0,
            const View& copy = kNoCoords);

  /// Fills the table, and finds the bad rows.
  void insert(Executor& exec, Fault outside = {}, Fault repeated = {}) const;
  /// The same, and reports the bad rows if checks are deferred.
  void insert(Executor& exec, const backend::ArgumentName& name) const;

  /// Given the `findings`.
  std::optional<backend::SiteFault> fault_of(const Executor& exec, const Findings& found) const;

  int64_t rows;
  Array<u64> keys;
  Array<u32> slots;
  Array<u64> row_keys;    ///< NO_KEY for a row that is outside the grid or a repeat.
  Array<u32> first_rows;  ///< Of the same site. Written only for repeats.
  Array<Findings> findings;
};

}  // namespace foveal::gpu
