#pragma once

#include <map>
#include <vector>

#include "backends/shared/sparse/sites.h"

namespace foveal::reference {

using backend::Site;

/// The first row of each site inside the grid.
struct SiteIndex {
  std::map<Site, int32_t> rows;
  std::vector<int32_t> duplicates;  ///< The other rows inside it.
  std::optional<backend::SiteFault> fault;
};

inline SiteIndex index_sites(const backend::SiteList& sites) {
  SiteIndex index;
  std::optional<backend::SiteFault> duplicate;
  for (int32_t row = 0; row < sites.coords.shape[0]; ++row) {
    const Site site = host::site_at(sites.coords, row);
    if (!host::is_inside(site, sites.grid)) {
      if (!index.fault) index.fault = {row, std::nullopt};
    } else if (const auto [first, is_new] = index.rows.emplace(site, row); !is_new) {
      if (!duplicate) duplicate = {row, first->second};
      index.duplicates.push_back(row);
    }
  }
  if (!index.fault) index.fault = duplicate;
  return index;
}

struct Link {
  int64_t tap;
  int64_t source;
};

/// The pairs of each of `rows` targets, in ascending order of tap.
inline std::vector<std::vector<Link>> links_of(const backend::PairList& list, int64_t rows) {
  const auto offsets = list.tap_offsets.elements<int64_t>();
  const auto targets = list.targets.elements<int32_t>();
  const auto sources = list.sources.elements<int32_t>();
  std::vector<std::vector<Link>> links(rows);
  for (int64_t tap = 0; tap < list.taps(); ++tap) {
    for (int64_t i = offsets[tap]; i < offsets[tap + 1]; ++i) {
      links[targets[i]].push_back({tap, sources[i]});
    }
  }
  return links;
}

template <class... Index>
double value_at(const ConstView& view, Index... index) {
  return load_as<double>(view, offset_of(view, index...));
}

/// Sets each element of a matrix to formula(row, column).
template <class Formula>
void fill_matrix(const View& out, const Formula& formula) {
  for (int64_t row = 0; row < out.shape[0]; ++row) {
    for (int64_t column = 0; column < out.shape[1]; ++column) {
      store_float(out, offset_of(out, row, column), formula(row, column));
    }
  }
}

}  // namespace foveal::reference
