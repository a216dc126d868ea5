#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "foveal/view.h"

namespace foveal::backend {

/// (n, z, y, x), or the extents of those axes.
using Site = std::array<int64_t, 4>;

/// The maximum number of rows in a sparse tensor, so that kernels can use 32-bit row indices.
inline constexpr int64_t kMaxSites = (int64_t{1} << 30) - 1;

/// Sites whose values may be unchecked. Unless a kernel says otherwise, it skips a row that
/// is outside the grid or repeats an earlier row.
struct SiteList {
  ConstView coords;  ///< int32 or int64 [nnz, 4], or [nnz, 3] without z, which is then 0.
  Site grid;         ///< Extents below 2^30, of at most 2^59 cells.
};

/// The first row outside the grid, or, if there is none, the first that repeats an earlier one.
struct SiteFault {
  int64_t row;
  std::optional<int64_t> earlier_row;  ///< The first with the same site.
};

/// Whose sites a check is of. Under `Context::defer_checks`, a GPU's kernel returns nothing, and
/// reports a fault later under these names.
struct ArgumentName {
  std::string_view operator_name;
  std::string_view argument;
};

struct CheckSites {
  static constexpr std::string_view kName = "sparse.check_sites";
  using Result = std::optional<SiteFault>;

  SiteList sites;
  ArgumentName name{};

  const ConstView& subject() const { return sites.coords; }
};

/// Finds the first row in which two arrays of coordinates differ.
struct CompareSites {
  static constexpr std::string_view kName = "sparse.compare_sites";
  using Result = std::optional<int64_t>;

  ConstView coords;
  ConstView expected;  ///< Of the same shape; the index type may differ.
  ArgumentName name{};

  const ConstView& subject() const { return coords; }
};

}  // namespace foveal::backend
