#include "backends/reference/sparse/sites.h"

namespace foveal::reference {

SiteIndex index_sites(const backend::SiteList& sites) {
  SiteIndex index;
  std::optional<backend::SiteFault> duplicate;
  for (int32_t row = 0; row < sites.coords.shape[0]; ++row) {
    const Site site = host::site_at(sites.coords, row);
    if (!host::is_inside(site, sites.grid)) {
      if (!index.fault) index.fault = {row, std::nullopt};
    } else if (const auto [first, is_new] = index.rows.emplace(site, row); !is_new && !duplicate) {
      duplicate = {row, first->second};
    }
  }
  if (!index.fault) index.fault = duplicate;
  return index;
}

std::vector<std::vector<Link>> links_of(const backend::PairList& list, int64_t rows) {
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

}  // namespace foveal::reference
