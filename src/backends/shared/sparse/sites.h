#pragma once

// Sites and pairs in host memory.

#include <span>

#include "core/elements.h"
#include "core/text.h"
#include "foveal/backend/registry.h"
#include "foveal/backend/sparse/rulebook.h"

namespace foveal::host {

using backend::Site;

/// The axis of (n, z, y, x) that a column of coordinates holds.
constexpr int axis_of_column(int64_t column, int64_t columns) {
  return static_cast<int>(column == 0 ? 0 : column + 4 - columns);
}

inline Site site_at(const ConstView& coords, int64_t row) {
  Site site{};
  for (int64_t column = 0; column < coords.shape[1]; ++column) {
    const int64_t at = offset_of(coords, row, column);
    site[axis_of_column(column, coords.shape[1])] =
        coords.dtype == DType::Int32 ? load<int32_t>(coords, at) : load<int64_t>(coords, at);
  }
  return site;
}

inline void store_site(const View& coords, int64_t row, const Site& site) {
  visit_index(coords.dtype, [&](auto tag) {
    for (int64_t column = 0; column < coords.shape[1]; ++column) {
      store(coords, offset_of(coords, row, column),
            static_cast<decltype(tag)>(site[axis_of_column(column, coords.shape[1])]));
    }
  });
}

inline bool is_inside(const Site& site, const Site& grid) {
  bool inside = true;
  for (size_t axis = 0; axis < site.size(); ++axis) {
    inside &= static_cast<uint64_t>(site[axis]) < static_cast<uint64_t>(grid[axis]);
  }
  return inside;
}

/// The position of a tap along (z, y, x).
inline std::array<int64_t, 3> position_of_tap(const std::array<backend::WindowAxis, 3>& window,
                                              int64_t tap) {
  return {tap / window[2].size / window[1].size, tap / window[2].size % window[1].size,
          tap % window[2].size};
}

inline void check_site_count(int64_t count) {
  if (count <= backend::kMaxSites) return;
  throw Error(ErrorKind::OutOfMemory,
              text("the result would have ", count, " sites, more than ", backend::kMaxSites));
}

struct Pair {
  int32_t input;
  int32_t output;
};

/// Sets both lists of a rulebook from pairs that are grouped by tap, and reorders them.
void set_pairs(const Context& context, const Tensor& tap_offsets, std::span<Pair> pairs,
               backend::RulebookTensors& rulebook);

}  // namespace foveal::host
