#pragma once

#include "foveal/backend/sparse/sites.h"
#include "foveal/sparse/coalesce.h"

namespace foveal::backend {

/// Sums are in float64, in row order.
struct Coalesce {
  static constexpr std::string_view kName = "sparse.coalesce";
  struct Result {
    Tensor coords;  ///< Of the input's index type and columns.
    Tensor values;
    std::optional<SiteFault> fault;  ///< Only for a row outside the grid.
  };

  SiteList sites;
  ConstView values;  ///< [nnz, C]
  sparse::Reduce reduce;

  const ConstView& subject() const { return values; }
};

}  // namespace foveal::backend
