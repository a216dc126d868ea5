#pragma once

#include <map>
#include <vector>

#include "backends/shared/sparse/sites.h"

namespace foveal::reference {

using backend::Site;

/// The first row of each site inside the grid.
struct SiteIndex {
  std::map<Site, int32_t> rows;
  std::optional<backend::SiteFault> fault;
};
SiteIndex index_sites(const backend::SiteList& sites);

struct Link {
  int64_t tap;
  int64_t source;
};

/// The pairs of each of `rows` targets, in ascending order of tap.
std::vector<std::vector<Link>> links_of(const backend::PairList& list, int64_t rows);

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
