#pragma once

// A site's key is its cell's index in row-major order. Keys sort as sites do, and a step along an
// axis is an addition, so kernels work on sorted keys and never on the grid.

#include <span>

#include "backends/shared/sparse/sites.h"
#include "core/buffer.h"

namespace foveal::cpu {

using backend::Site;

constexpr int64_t key_of(const Site& site, const Site& grid) {
  return ((site[0] * grid[1] + site[1]) * grid[2] + site[2]) * grid[3] + site[3];
}

constexpr int64_t cells_in(const Site& grid) { return grid[0] * grid[1] * grid[2] * grid[3]; }

/// Keys of a grid of up to this many cells are sorted as 32 bits.
inline constexpr int64_t kMaxCellsFor32BitKeys = int64_t{1} << 32;

/// A stable sort of keys below `limit`, which permutes `rows` with them.
void sort_keys(const Context& context, std::span<int64_t> keys, int32_t* rows, int64_t limit);

/// The sites inside a grid, by key and then by row.
struct SortedSites {
  /// This many keys of kHuge follow the last. They end any search, and cover two vector loads.
  static constexpr int64_t kSentinels = 16;

  std::span<int64_t> keys;
  int32_t* rows;
  bool is_canonical;  ///< The input was sorted, inside the grid and free of duplicates.
  std::optional<backend::SiteFault> fault;
};

/// Keys count the cells of `key_grid`, which is the sites' grid or a larger one.
SortedSites sort_sites(const Context& context, const backend::SiteList& sites, const Site& key_grid,
                       Scratch& scratch);

/// The same with only the first row of each site.
SortedSites distinct_sites(const Context& context, const backend::SiteList& sites,
                           const Site& key_grid, Scratch& scratch);

/// Leaves each key once, and all the rows. Returns where the rows of each key start, and then
/// their number; or nothing, if no key repeats.
std::span<const int32_t> group_duplicates(SortedSites& sites, Scratch& scratch);

/// The coordinates [keys, columns] of sorted keys.
Tensor coords_of(const Context& context, std::span<const int64_t> keys, const Site& grid,
                 int64_t columns, DType dtype);

}  // namespace foveal::cpu
