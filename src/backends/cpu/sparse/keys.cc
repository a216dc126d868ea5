#include "backends/cpu/sparse/keys.h"

#include "backends/cpu/radix_sort.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

template <class Key>
void sort_as(const Context& context, std::span<int64_t> keys, int32_t* rows) {
  Scratch scratch(context);
  const auto items = scratch.take_span<Keyed<Key>>(std::ssize(keys));
  for (size_t i = 0; i < keys.size(); ++i) {
    items[i] = {static_cast<Key>(keys[i]), static_cast<uint32_t>(rows[i])};
  }
  const auto sorted = radix_sort(items, scratch.take<Keyed<Key>>(std::ssize(keys)));
  for (size_t i = 0; i < keys.size(); ++i) {
    keys[i] = static_cast<int64_t>(sorted[i].key);
    rows[i] = static_cast<int32_t>(sorted[i].index);
  }
}

template <class Index, int kColumns>
void collect_keys(const Index* coords, int64_t count, const Site grid, const Site key_grid,
                  SortedSites& sites) {
  int64_t* const keys = sites.keys.data();
  int32_t* const rows = sites.rows;
  int64_t kept = 0;
  int64_t previous = -1;
  bool is_ascending = true;
  for (int32_t row = 0; row < count; ++row, coords += kColumns) {
    const Site site{coords[0], kColumns == 4 ? coords[1] : 0, coords[kColumns - 2],
                    coords[kColumns - 1]};
    if (!host::is_inside(site, grid)) [[unlikely]] {
      if (!sites.fault) sites.fault = {row, std::nullopt};
      continue;
    }
    const int64_t key = key_of(site, key_grid);
    is_ascending &= key > std::exchange(previous, key);
    keys[kept] = key;
    rows[kept++] = row;
  }
  sites.keys = sites.keys.first(kept);
  sites.is_canonical = is_ascending && kept == count;
}

void end_with_sentinels(std::span<int64_t> keys) {
  std::fill_n(keys.data() + keys.size(), SortedSites::kSentinels, kHuge);
}

/// Sorted keys mostly stay on one line of the grid, where they need no division.
template <class Index, int kColumns>
void write_coords(std::span<const int64_t> keys, const Site grid, Index* coords) {
  Site line{};
  int64_t line_start = 0;
  for (const int64_t key : keys) {
    if (key - line_start >= grid[3]) {
      const int64_t number = key / grid[3];
      line = {number / grid[2] / grid[1], number / grid[2] % grid[1], number % grid[2], 0};
      line_start = number * grid[3];
    }
    *coords++ = static_cast<Index>(line[0]);
    if constexpr (kColumns == 4) *coords++ = static_cast<Index>(line[1]);
    *coords++ = static_cast<Index>(line[2]);
    *coords++ = static_cast<Index>(key - line_start);
  }
}

}  // namespace

void sort_keys(const Context& context, std::span<int64_t> keys, int32_t* rows, int64_t limit) {
  if (std::is_sorted(keys.begin(), keys.end())) return;
  if (limit > kMaxCellsFor32BitKeys) return sort_as<uint64_t>(context, keys, rows);
  sort_as<uint32_t>(context, keys, rows);
}

SortedSites sort_sites(const Context& context, const backend::SiteList& sites, const Site& key_grid,
                       Scratch& scratch) {
  const int64_t count = sites.coords.shape[0];
  SortedSites sorted{scratch.take_span<int64_t>(count + SortedSites::kSentinels),
                     scratch.take<int32_t>(count), false, std::nullopt};
  const ConstView coords = dense_input(context, sites.coords, scratch);
  visit_index(coords.dtype, [&]<class Index>(Index) {
    const auto collect = coords.shape[1] == 4 ? collect_keys<Index, 4> : collect_keys<Index, 3>;
    collect(address_of<Index>(coords), count, sites.grid, key_grid, sorted);
  });
  if (!sorted.is_canonical) sort_keys(context, sorted.keys, sorted.rows, cells_in(key_grid));
  end_with_sentinels(sorted.keys);
  return sorted;
}

SortedSites distinct_sites(const Context& context, const backend::SiteList& sites,
                           const Site& key_grid, Scratch& scratch) {
  SortedSites sorted = sort_sites(context, sites, key_grid, scratch);
  if (sorted.is_canonical) return sorted;
  std::optional<backend::SiteFault> duplicate;
  size_t kept = 0;
  for (size_t i = 0; i < sorted.keys.size(); ++i) {
    if (kept == 0 || sorted.keys[i] != sorted.keys[kept - 1]) {
      sorted.keys[kept] = sorted.keys[i];
      sorted.rows[kept++] = sorted.rows[i];
    } else if (!duplicate || sorted.rows[i] < duplicate->row) {
      duplicate = {sorted.rows[i], sorted.rows[kept - 1]};
    }
  }
  sorted.keys = sorted.keys.first(kept);
  end_with_sentinels(sorted.keys);
  if (!sorted.fault) sorted.fault = duplicate;
  return sorted;
}

std::span<const int32_t> group_duplicates(SortedSites& sites, Scratch& scratch) {
  const std::span<int64_t> keys = sites.keys;
  if (sites.is_canonical || std::adjacent_find(keys.begin(), keys.end()) == keys.end()) return {};
  const std::span<int32_t> starts = scratch.take_span<int32_t>(std::ssize(keys) + 1);
  size_t kept = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (kept > 0 && keys[i] == keys[kept - 1]) continue;
    keys[kept] = keys[i];
    starts[kept++] = static_cast<int32_t>(i);
  }
  starts[kept] = static_cast<int32_t>(keys.size());
  sites.keys = keys.first(kept);
  end_with_sentinels(sites.keys);
  return starts.first(kept + 1);
}

Tensor coords_of(const Context& context, std::span<const int64_t> keys, const Site& grid,
                 int64_t columns, DType dtype) {
  constexpr int64_t kTaskRows = 8192;  // A rough estimate: overhead against load balance.
  const int64_t count = std::ssize(keys);
  host::check_site_count(count);
  Tensor coords(context, {count, columns}, dtype);
  visit_index(dtype, [&]<class Index>(Index) {
    const auto write = columns == 4 ? write_coords<Index, 4> : write_coords<Index, 3>;
    Index* const rows = coords.elements<Index>().data();
    parallel_for_ranges(context, count, kTaskRows, 48 * count, [&](int64_t first, int64_t size) {
      write(keys.subspan(first, size), grid, rows + first * columns);
    });
  });
  return coords;
}

}  // namespace foveal::cpu
